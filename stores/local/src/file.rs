//! `file:`: a record per key in a folder, for the processes of one host.

mod access;
mod folder;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lock_store::swap::{self, Page, Seen, Step, Table};
use lock_store::{
    Connecting, Context, Diagnosis, Fault, IoThreads, Store, StoreError, StoreResult, StoreUrl,
    refuse, report, unix_micros,
};

use self::folder::Folder;

/// How long the record of a killed process is kept.
const IDLE: Duration = Duration::from_secs(120);

#[derive(Clone)]
struct Files(Arc<Folder>, IoThreads);

/// Checks the URL. The future connects to the store that it names.
pub fn prepare(url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    let path = url.file_path()?;
    // Prisma and Diesel write a SQLite file so, and could not open a folder of that name.
    let is_database = [".db", ".sqlite", ".sqlite3"]
        .iter()
        .any(|end| path.ends_with(end));
    if is_database && !Path::new(&path).is_dir() {
        return refuse(
            "`file:` names a folder: for a SQLite database, write `sqlite:` in its place",
        );
    }
    url.finish()?;
    Ok(Box::pin(connect(path, context)))
}

async fn connect(path: String, context: Context) -> StoreResult<Arc<dyn Store>> {
    let threads = IoThreads::of(path.as_ref());
    let folder = blocking(&threads, move || Folder::open(&path)).await?;
    let files = Files(Arc::new(folder), threads);
    let swept = files.clone();
    tokio::spawn(async move {
        if let Err(error) = swap::sweep(&swept, None, IDLE).await {
            report!(debug, %error, "sweeping the lock folder failed");
        }
    });
    Ok(swap::store(files, context, IDLE))
}

impl Table for Files {
    async fn exchange(&self, step: Step, _: bool, _: Duration) -> StoreResult<Option<Seen>> {
        let folder = self.0.clone();
        blocking(&self.1, move || folder.exchange(step)).await
    }

    fn clock(&self) -> Option<i64> {
        Some(unix_micros() as i64)
    }

    async fn page(&self, _: &str, _: Option<String>) -> StoreResult<(Page, Option<String>)> {
        let folder = self.0.clone();
        let rows = blocking(&self.1, move || folder.list()).await?;
        Ok((
            Page {
                now: unix_micros() as i64,
                rows,
            },
            None,
        ))
    }

    async fn delete(&self, names: Vec<String>, before: i64) -> StoreResult<()> {
        let folder = self.0.clone();
        blocking(&self.1, move || {
            names
                .iter()
                .try_for_each(|name| folder.delete(name, before))
        })
        .await
    }

    async fn diagnose(&self) -> StoreResult<Diagnosis> {
        let mut found = Diagnosis::default();
        found.warn(
            "file: excludes only the processes of this host that see the same folder",
            "set LOCK_URL to a network store if replicas run on several hosts or in containers",
        );
        let temporary =
            "a reboot may empty the default folder: name one, as in file:///var/lib/app/locks";
        found.loses_results = self.0.is_default.then(|| temporary.into());
        Ok(found)
    }
}

async fn blocking<T: Send + 'static>(
    threads: &IoThreads,
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> StoreResult<T> {
    threads.run(work).await?.map_err(|error| {
        use ErrorKind::*;
        let fault = match error.kind() {
            PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists
            | InvalidInput | InvalidFilename => Fault::Refused,
            _ => Fault::Unknown,
        };
        StoreError::new(fault, error)
    })
}

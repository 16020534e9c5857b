//! `file:`: a record per key in a folder, for the processes of one host.

mod folder;

use std::io::ErrorKind;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::folder::{Folder, STRIPES, Stripe};
use lock_store::LockInfo;
use lock_store::{
    Context, Diagnosis, Fault, Op, Reply, Store, StoreError, StoreResult, StoreUrl, Warning, report,
};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

struct FileStore {
    folder: Arc<Folder>,
    turns: Vec<Turns>,
    context: Context,
}

/// This locker's callers take turns, so that only one of them polls a stripe's file lock.
#[derive(Default)]
struct Turns {
    /// Waiters pass here first, so that a renewal or a release is behind at most one of them.
    entering: tokio::sync::Mutex<()>,
    all: tokio::sync::Mutex<()>,
}

pub async fn connect(url: StoreUrl, context: Context) -> StoreResult<Arc<dyn Store>> {
    url.finish()?;
    let path = url.file_path()?;
    let folder = Arc::new(blocking(move || Folder::open(&path)).await?);
    let turns = (0..STRIPES).map(|_| Default::default()).collect();
    tokio::spawn(sweep(Arc::downgrade(&folder)));
    Ok(Arc::new(FileStore {
        folder,
        turns,
        context,
    }))
}

/// Removes the records that killed processes left.
async fn sweep(folder: Weak<Folder>) {
    while let Some(folder) = folder.upgrade() {
        if let Err(error) = blocking(move || folder.sweep()).await {
            report!(debug, %error, "sweeping the lock folder failed");
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

impl FileStore {
    async fn update(&self, op: Op) -> StoreResult<Reply> {
        let name = self.context.qualify(op.key());
        let file = folder::file_name(&name);
        let turns = &self.turns[usize::from(Stripe::index(&file).unwrap_or(0))];
        let _entering = match op {
            Op::Enter { .. } => Some(turns.entering.lock().await),
            _ => None,
        };
        let _turn = turns.all.lock().await;
        loop {
            let (folder, name, file, op) =
                (self.folder.clone(), name.clone(), file.clone(), op.clone());
            // A blocking wait would tie up a thread for as long as a stopped process has the stripe.
            let attempt = move || {
                folder
                    .try_lock(&file)?
                    .map(|stripe| stripe.update(&name, &op))
                    .transpose()
            };
            if let Some(outcome) = blocking(attempt).await? {
                outcome
                    .wake
                    .iter()
                    .for_each(|id| self.context.wakeups.wake(id));
                return Ok(outcome.reply);
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Store for FileStore {
    fn apply(&self, op: Op, _: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        self.update(op).boxed()
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        let (folder, context, prefix) =
            (self.folder.clone(), self.context.clone(), prefix.to_owned());
        blocking(move || {
            folder.list(|name| {
                context
                    .unqualify(name)
                    .filter(|key| key.starts_with(&prefix))
            })
        })
        .boxed()
    }

    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        let warning = Warning {
            problem: "file: excludes only the processes of this host that see the same folder"
                .into(),
            fix:
                "set LOCK_URL to a network store if replicas run on several hosts or in containers"
                    .into(),
        };
        async {
            Ok(Diagnosis {
                warnings: vec![warning],
                ..Diagnosis::default()
            })
        }
        .boxed()
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> StoreResult<T> {
    let done = tokio::task::spawn_blocking(work)
        .await
        .map_err(StoreError::unknown)?;
    done.map_err(|error| {
        use ErrorKind::*;
        let fault = match error.kind() {
            PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists
            | InvalidInput | InvalidFilename => Fault::Refused,
            _ => Fault::Unknown,
        };
        StoreError::new(fault, error)
    })
}

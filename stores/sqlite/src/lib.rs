//! SQLite, for the processes of one host. The clock is the host's.

mod file;

use std::sync::Arc;

use rusqlite::{
    Connection, Error, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior, params,
};
use tokio::runtime::Handle;

use self::file::{File, create_table};
use lock_store::sync::Mutex;
use lock_store::{
    Connecting, Context, Diagnosis, Fault, IoThreads, StoreError, StoreResult, StoreUrl,
    unix_micros,
};
use lock_store_sql::dialect::{Dialect, LISTED_RECORD, Listed, OURS, PAGE, Page, Row, Seen, Step};
use lock_store_sql::settings::Settings;

/// Checks the URL. The future connects to the store that it names.
pub fn prepare(mut url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    let settings = Settings::take(&mut url)?;
    let (path, mode) = (url.file_path()?, url.take("mode"));
    url.ignore("busy_timeout cache check_same_thread connection_limit foreign_keys");
    url.ignore("journal_mode socket_timeout synchronous timeout txlock");
    url.finish()?;
    if path.trim_matches('/').is_empty()
        || path.ends_with(":memory:")
        || mode.as_deref() == Some("memory")
    {
        return Err(StoreError::refused(
            "name a file, as in sqlite:///var/lib/app/locks.db, or use `memory:` for one process",
        ));
    }
    let create = match mode.as_deref() {
        None | Some("rwc") => OpenFlags::SQLITE_OPEN_CREATE,
        Some("rw") => OpenFlags::empty(),
        Some(_) => return Err(StoreError::refused("the option `mode` must be rw or rwc")),
    };
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | create;
    // SQLite would read a relative path that starts with `file:` as a URL of its own.
    let path = std::path::absolute(path).map_err(StoreError::refused)?;
    Ok(Box::pin(async move {
        let table: Arc<str> = settings.quoted_table('"').into();
        let sqlite = Sqlite {
            threads: IoThreads::of(&path),
            file: Some(Arc::new(Mutex::new(File::new(path, flags, &table)))),
            table,
            runtime: Handle::current(),
        };
        lock_store_sql::open(sqlite, settings, context).await
    }))
}

/// SQLite has one writer at a time, so the whole pool shares one connection.
struct Sqlite {
    /// `None` only while this is dropped.
    file: Option<Arc<Mutex<File>>>,
    table: Arc<str>,
    threads: IoThreads,
    runtime: Handle,
}

impl Drop for Sqlite {
    /// Closing may write a checkpoint, which must not hold up other lockers' renewals.
    fn drop(&mut self) {
        let file = self.file.take();
        self.runtime.spawn_blocking(move || drop(file));
    }
}

fn failure(error: Error) -> StoreError {
    use ErrorCode::{CannotOpen, NotADatabase, PermissionDenied, ReadOnly};
    let fault = match error.sqlite_error_code() {
        Some(CannotOpen | NotADatabase | PermissionDenied | ReadOnly) => Fault::Refused,
        Some(ErrorCode::DatabaseBusy) => Fault::NotApplied,
        _ if error.to_string().contains("no such column") => Fault::Refused,
        _ => Fault::Unknown,
    };
    StoreError::new(fault, error)
}

impl Sqlite {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection, &str) -> Result<T, Error> + Send + 'static,
    ) -> StoreResult<T> {
        let (file, table) = (self.file.clone(), self.table.clone());
        // If the caller gives up while the work still waits for the connection, it is left undone.
        let waiting = Arc::new(());
        let wanted = Arc::downgrade(&waiting);
        let done = self.threads.run(move || {
            let mut file = file.as_ref().ok_or(Error::InvalidQuery)?.lock();
            wanted.upgrade().ok_or(Error::InvalidQuery)?;
            work(file.connection()?, &table)
        });
        done.await?.map_err(failure)
    }
}

fn exchange(connection: &mut Connection, table: &str, steps: &[Step]) -> Result<Vec<Seen>, Error> {
    let behavior = match steps.iter().any(|step| step.write.is_some()) {
        true => TransactionBehavior::Immediate,
        false => TransactionBehavior::Deferred,
    };
    let transaction = connection.transaction_with_behavior(behavior)?;
    let mut read = transaction.prepare(&format!(
        "SELECT version, record, CASE WHEN record LIKE {OURS} THEN free_at ELSE 1 << 62 END \
         FROM {table} WHERE name = ?"
    ))?;
    let mut replace = transaction.prepare(&format!(
        "REPLACE INTO {table} (name, holders, held_until, record, version, free_at) \
         VALUES (?, ?, strftime('%Y-%m-%d %H:%M:%fZ', ? / 1e6, 'unixepoch'), ?, ?, ?)"
    ))?;
    let now = unix_micros() as i64;
    let mut seen = Vec::new();
    for Step { name, write, .. } in steps {
        let stored: Option<(i64, String, i64)> =
            read.query_row([name], |row| row.try_into()).optional()?;
        let (version, free_at) = stored.as_ref().map_or((0, 0), |row| (row.0, row.2));
        let write = write.as_ref().filter(|w| w.fits(now, version, || free_at));
        if let Some(w) = write {
            replace.execute(params![
                name,
                w.holders,
                w.held_until,
                w.record,
                w.version,
                w.free_at
            ])?;
        }
        seen.push(Seen {
            is_unsure: false,
            stamp: None,
            now,
            written: write.is_some(),
            row: stored
                .filter(|_| write.is_none())
                .map(|(version, record, ..)| Row::new(version, record)),
        });
    }
    drop((read, replace));
    transaction.commit()?;
    Ok(seen)
}

impl Dialect for Sqlite {
    type Connection = ();

    async fn connect(&self) -> StoreResult<()> {
        self.run(|connection, table| connection.execute_batch(&create_table(table)))
            .await
    }

    async fn exchange(&self, (): &mut (), steps: Vec<Step>) -> StoreResult<Option<Vec<Seen>>> {
        self.run(move |connection, table| exchange(connection, table, &steps).map(Some))
            .await
    }

    async fn page(&self, (): &mut (), from: &str) -> StoreResult<Page> {
        let from = from.to_owned();
        self.run(move |connection, table| {
            let mut statement = connection.prepare(&format!(
                "SELECT name, {LISTED_RECORD}, free_at FROM {table} WHERE name >= ? ORDER BY name LIMIT {PAGE}"
            ))?;
            let rows = statement.query_map([from], |row| {
                Ok(Listed {
                    name: row.get(0)?,
                    record: row.get(1)?,
                    free_at: row.get(2)?,
                })
            })?;
            Ok(Page {
                rows: rows.collect::<Result<_, _>>()?,
                now: unix_micros() as i64,
            })
        })
        .await
    }

    async fn delete(&self, (): &mut (), names: &[String], before: i64) -> StoreResult<()> {
        let (first, last) = (names.first().cloned(), names.last().cloned());
        self.run(move |connection, table| {
            let sql = format!(
                "DELETE FROM {table} WHERE name BETWEEN ? AND ? AND free_at < ? AND record LIKE {OURS}"
            );
            connection.execute(&sql, params![first, last, before]).map(drop)
        })
        .await
    }

    async fn diagnose(&self, (): &mut ()) -> StoreResult<Diagnosis> {
        let journal: String = self
            .run(|connection, _| connection.query_row("PRAGMA journal_mode", [], |row| row.get(0)))
            .await?;
        let mut found = Diagnosis::of(format!("SQLite {}", rusqlite::version()), None);
        if journal != "wal" {
            found.warn(
                "the database is not in WAL mode, so any long read holds up renewals",
                "run PRAGMA journal_mode = WAL, or give the locks a file of their own",
            );
        }
        Ok(found)
    }
}

//! The connection to the database's file. Every function here blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, Error, ErrorCode, OpenFlags};

pub(crate) struct File {
    path: PathBuf,
    flags: OpenFlags,
    create_table: String,
    /// With the [`identity`] of the file that it has open.
    open: Option<(Connection, Option<(u64, u64)>)>,
}

impl File {
    pub(crate) fn new(path: PathBuf, flags: OpenFlags, table: &str) -> Self {
        Self {
            path,
            flags,
            create_table: create_table(table),
            open: None,
        }
    }

    /// A connection to the file that is at the path now. In one that was deleted or replaced, locks
    /// would exclude no process that starts later.
    pub(crate) fn connection(&mut self) -> Result<&mut Connection, Error> {
        // Before opening, so that a file which is replaced meanwhile is opened again.
        let found = identity(&self.path);
        let open = match self.open.take().filter(|(_, opened)| *opened == found) {
            Some(open) => open,
            None => {
                let connection = Connection::open_with_flags(&self.path, self.flags)?;
                let found = found.or_else(|| identity(&self.path));
                (set_up(connection, &self.create_table)?, found)
            }
        };
        Ok(&mut self.open.insert(open).0)
    }
}

pub(crate) fn create_table(table: &str) -> String {
    include_str!("table.sql").replace("distributed_locks", table)
}

#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody delete or replace a file that SQLite has open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}

#[allow(unused_mut, reason = "older versions of rusqlite do without")]
fn set_up(mut connection: Connection, create_table: &str) -> Result<Connection, Error> {
    connection.busy_handler(Some(wait_for_writer))?;
    // The journal mode is stored in the file, so a database that the application made keeps its own.
    if connection.query_row("PRAGMA page_count", [], |row| row.get::<_, i64>(0))? == 0 {
        // This fails at once, without the handler, while another process makes the same change.
        let mut tries = 0;
        while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_for_writer(tries)
            {
                return Err(error);
            }
            tries += 1;
        }
    }
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    connection.execute_batch(create_table)?;
    Ok(connection)
}

/// SQLite's own handler backs off to 100 ms, which lets busy processes starve a renewal.
fn wait_for_writer(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < 1500
}

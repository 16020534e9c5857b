//! SQLite, with a write-ahead log.

#[path = "common/mod.rs"]
mod common;

use std::sync::LazyLock;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};

type Db = sqlx::Sqlite;

const HAS_ROW_LOCKS: bool = false;
const SNAPSHOT: &str = "BEGIN";
const LEVELS: [&str; 1] = [SNAPSHOT];
/// The heading of its plain statements in the manual, and the key `k` in SQL.
const PLAIN: [&str; 2] = ["SQLite", "X'6b'"];
/// Changes the settings that a lock may touch, and reads them.
const SESSION: [&str; 2] = ["PRAGMA busy_timeout = 7000", "PRAGMA busy_timeout"];

async fn new_database() -> Option<String> {
    static FOLDER: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("lock-sqlx");
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        folder
    });
    let url = format!("sqlite://{}", FOLDER.join(crate::unique_name()).display());
    let options = options(&url).create_if_missing(true);
    let pool = sqlx::SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal));
    pool.await.unwrap().close().await;
    Some(url)
}

fn options(url: &str) -> SqliteConnectOptions {
    url.parse().unwrap()
}

//! MySQL 8.4.

#[path = "common/mod.rs"]
mod common;

use std::sync::LazyLock;

use lock_testkit::servers::mysql::start_program;
use lock_testkit::{Server, other_version};

use crate::mariadb::{Db, HAS_ROW_LOCKS, LEVELS, PLAIN, SESSION, SNAPSHOT, database_on, options};

async fn new_database() -> Option<String> {
    static SERVER: LazyLock<Option<Server>> =
        LazyLock::new(|| start_program(other_version("mysql-8.4", "mysqld")?, &[], Vec::new()));
    Some(database_on(SERVER.as_ref()?).await)
}

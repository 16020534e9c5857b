//! What the checker tells a client, and how the client reports back.

use std::path::PathBuf;
use std::time::Duration;

use lock_core::LockError;
use serde::{Deserialize, Serialize};

use super::broken::Flaw;
use super::history::{Event, Hold, Mode};

/// While this file exists, some holders stay for longer than their ttl.
pub(super) const STORM: &str = "storm";
/// Once this file exists, clients take no more locks. They live on, and so do their sessions.
pub(super) const REST: &str = "rest";
pub(super) const SOCKET: &str = "resource";

/// Where the counters are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub(super) enum Counters {
    /// In the checker, which checks the token of each read and write.
    Checker,
    /// In PostgreSQL, in transactions that start with `fence`.
    Sql,
    /// The same without `fence`, which loses updates.
    UnfencedSql,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Orders {
    pub(super) client: usize,
    pub(super) url: String,
    pub(super) folder: PathBuf,
    pub(super) seed: u64,
    pub(super) ttl: Duration,
    pub(super) permits: bool,
    /// The longest pause between calls that remember, if the store keeps results.
    pub(super) between_runs: Option<Duration>,
    /// If not, results are stored in a way that is wrong on purpose.
    pub(super) fences_results: bool,
    /// Calls a second, by all clients together.
    pub(super) load: u32,
    pub(super) flaw: Option<Flaw>,
    pub(super) counters: Counters,
    /// Its URL, if they are in PostgreSQL.
    pub(super) database: Option<String>,
}

pub(super) fn report_result(result: Result<(), LockError>) {
    match result {
        Ok(()) | Err(LockError::Busy { .. } | LockError::Unavailable { .. }) => {}
        Err(LockError::Lost { .. }) => {}
        Err(error) => report(Event::Wrong(error.to_string())),
    }
}

/// Reports an exclusive lease of one key, and returns its number.
pub(super) fn report_grant(
    orders: &Orders,
    key: &str,
    token: u64,
    asked: Duration,
    from: Duration,
) -> u64 {
    let hold = Hold {
        client: orders.client,
        key: key.into(),
        mode: Mode::Exclusive,
        token,
        asked,
        from,
        until: from,
    };
    let (lease, holds) = (fastrand::u64(..), vec![hold]);
    report(Event::Granted { lease, holds });
    lease
}

pub(super) fn report(event: Event) {
    println!(
        "{}",
        serde_json::to_string(&event).expect("an event is plain data")
    );
}

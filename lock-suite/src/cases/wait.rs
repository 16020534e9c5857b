//! Waiting for a condition under a deadline.

use std::time::{Duration, Instant};

/// How long to wait for something that must happen, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(10);

/// Blocks until `condition` holds. Panics after [`PATIENCE`], naming `what` it waited for.
#[track_caller]
pub fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(POLL);
    }
}

/// Waits until `condition` holds. Panics after [`PATIENCE`], naming `what` it waited for.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

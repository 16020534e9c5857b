//! Leader election. Start several: one leads, and another takes over when it ends or dies.

use lock_core::{Lease, LockError};
use std::time::Duration;

/// Dropped if the lease is lost, and called again when this process is next elected.
async fn schedule(_lease: Lease) -> Result<(), LockError> {
    for job in 1..=3 {
        println!("leading: job {job}");
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let election = lock_core::global().await?.lock("scheduler");
    election.ttl(Duration::from_secs(5)).lead(schedule).await
}

//! A follower finds the leader's address, and the leader steps down when it is shut down.

use futures_util::StreamExt;
use lock_core::{Lease, LockError};
use std::time::Duration;

async fn serve(lease: Lease) -> Result<(), LockError> {
    lease.ending().await;
    println!("stepping down");
    // After a loss, the error makes `lead` stand again.
    lease.check()
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locker = lock_core::global().await?;
    let leader = tokio::spawn(
        locker
            .lock("scheduler")
            .owner("http://node-1:8080")
            .lead(serve),
    );

    let mut changes = locker.watch("scheduler");
    while let Some(holders) = changes.next().await {
        if let Some(holder) = holders.first() {
            println!("the leader is at {}", holder.owner);
            // It returns once the leader has, and ends the stream.
            locker.shutdown(Duration::from_secs(3600)).await;
        }
    }
    match leader.await.expect("the leader panicked") {
        // What a candidate returns that was still waiting for its turn.
        Err(LockError::ShuttingDown { .. }) => Ok(()),
        outcome => outcome,
    }
}

//! A cron job that starts on many hosts and runs once. Start it twice within a minute.

use lock_core::{LockError, distributed_lock};

// The key stays taken for a minute, even after this process exits. Latecomers do not wait.
#[distributed_lock(key = "nightly-report", min_hold = "1m")]
async fn send_report() -> Result<(), LockError> {
    println!("sending the report");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    match send_report().await {
        Err(LockError::Busy { .. }) => println!("another run has it"),
        outcome => outcome?,
    }
    Ok(())
}

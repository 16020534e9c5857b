//! A transfer locks both accounts. Keys are taken in sorted order, so opposite transfers cannot
//! deadlock.

use lock_core::{LockError, distributed_lock};
use std::time::Duration;

#[distributed_lock(keys = ["account:<from>", "account:<to>"])]
async fn transfer(from: &str, to: &str, amount: u64) -> Result<(), LockError> {
    println!("debit {amount}");
    tokio::time::sleep(Duration::from_millis(100)).await;
    println!("credit {amount}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    tokio::try_join!(transfer("ada", "bo", 10), transfer("bo", "ada", 10))?;
    Ok(())
}

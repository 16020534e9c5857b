//! Calls with the same `id` take turns, in this process and in all others on the same `LOCK_URL`.

use lock_core::{LockError, distributed_lock};
use std::time::Duration;

#[distributed_lock(key = "order:<id>", ttl = "30s")]
async fn pay(id: u64) -> Result<(), LockError> {
    println!("paying order {id}");
    tokio::time::sleep(Duration::from_millis(100)).await;
    println!("paid order {id}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    tokio::try_join!(pay(7), pay(7))?;
    Ok(())
}

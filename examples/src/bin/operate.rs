//! See who holds a key, and take it away: `list`, `revoke` and `force_release`.

use lock_core::{LockError, Locker};
use std::time::Duration;

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locker = Locker::from_env().await?;
    let import = locker.lock("job:import").ttl(Duration::from_secs(3));

    let guard = import.clone().acquire().await?;
    for lock in locker.list("job:").await? {
        println!("{} is held by {}", lock.key, lock.owner);
    }

    // Safe: the holder is told, and the key stays taken until it lets go or its ttl ends.
    locker.revoke("job:import").await?;
    guard.lost().await;
    println!("the holder was told to stop");
    drop(guard);

    // A last resort: the key is free at once, while the holder may still be writing.
    let stuck = import.clone().acquire().await?;
    locker.force_release("job:import").await?;
    let next = import.acquire().await?;
    if next.token() > stuck.token() {
        println!("the next holder has a larger token");
    }
    next.release().await
}

//! A thread runs on after its caller has given up, so it keeps the key with a guard of its own.

use lock_core::{LockError, distributed_lock};
use std::time::Duration;

#[distributed_lock(key = "video:<id>", lease = lease)]
async fn encode(id: u64) -> Result<(), LockError> {
    let guard = lease.keep()?;
    let thread = tokio::task::spawn_blocking(move || {
        println!("encoding video {id}");
        std::thread::sleep(Duration::from_secs(2));
        guard.check()?;
        println!("encoded video {id}");
        guard.blocking_release()
    });
    thread.await.expect("the thread panicked")
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    if tokio::time::timeout(Duration::from_secs(1), encode(7))
        .await
        .is_err()
    {
        println!("the caller gives up");
    }
    encode(7).await
}

//! A detached body runs to its end, under the lock, even if its caller gives up.

use lock_core::{LockError, distributed_lock};
use std::time::Duration;
use tokio::sync::oneshot;

#[distributed_lock(key = "order:<id>", detach)]
async fn charge(id: u64, started: oneshot::Sender<()>) -> Result<(), LockError> {
    let _ = started.send(());
    tokio::time::sleep(Duration::from_millis(200)).await;
    println!("charged order {id}");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), LockError> {
    let (started, has_started) = oneshot::channel();
    tokio::select! {
        biased;
        Ok(()) = has_started => println!("the caller gives up"),
        outcome = charge(7, started) => outcome?,
    }

    // Waits for detached bodies.
    let locker = lock_core::global().await?;
    locker.shutdown(Duration::from_secs(10)).await;
    Ok(())
}

//! A spawned task is a new owner, and would wait for its own parent. With a guard, it re-enters.

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:<id>")]
async fn send_receipt(id: u64) -> Result<(), LockError> {
    println!("sent the receipt of order {id}");
    Ok(())
}

#[distributed_lock(key = "order:<id>", lease = lease)]
async fn pay(id: u64) -> Result<(), LockError> {
    let child = tokio::spawn(lease.keep()?.run(move |_| send_receipt(id)));
    child.await.expect("the task panicked")
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    pay(7).await
}

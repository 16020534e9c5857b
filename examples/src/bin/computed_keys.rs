//! Keys that are known only at run time.

use lock_core::{LockError, distributed_lock, key};

#[distributed_lock(keys = cart.iter().map(|item| key!("stock:<item>")))]
async fn check_out(cart: &[u64]) -> Result<(), LockError> {
    for holder in lock_core::global().await?.list("stock:").await? {
        println!("holding {}", holder.key);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    check_out(&[8, 3, 8]).await
}

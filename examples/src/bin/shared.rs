//! Readers overlap. A writer waits for them all.

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "prices", shared)]
async fn read_prices() -> Result<(), LockError> {
    println!("reading");
    Ok(())
}

#[distributed_lock(key = "prices", wait = "0s")]
async fn write_prices() -> Result<(), LockError> {
    println!("writing");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locker = lock_core::global().await?;
    let other_reader = locker.lock("prices").shared().acquire().await?;

    read_prices().await?;
    if let Err(LockError::Busy { .. }) = write_prices().await {
        println!("the writer has to wait");
    }

    other_reader.release().await?;
    write_prices().await
}

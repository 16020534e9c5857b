//! At most two exports run at a time, across all processes.

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "exports", permits = 2, wait = "0s")]
async fn export() -> Result<(), LockError> {
    println!("exporting");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let permit = lock_core::global().await?.lock("exports").permits(2);

    let first = permit.clone().acquire().await?;
    export().await?;

    let second = permit.acquire().await?;
    if let Err(LockError::Busy { .. }) = export().await {
        println!("no permit is free");
    }

    first.release().await?;
    second.release().await
}

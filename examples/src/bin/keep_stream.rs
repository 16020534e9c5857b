//! A stream runs after its function has returned, so it owns a guard.

use futures_util::{Stream, StreamExt, stream};
use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "ledger", lease = lease)]
async fn export() -> Result<impl Stream<Item = Result<u32, LockError>>, LockError> {
    let guard = lease.keep()?;
    Ok(stream::iter(1..=2).map(move |page| guard.check().map(|()| page)))
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let (locker, mut pages) = (lock_core::global().await?, export().await?);
    while let Some(page) = pages.next().await {
        println!(
            "page {}, holders: {}",
            page?,
            locker.holders("ledger").await?.len()
        );
    }
    drop(pages);
    locker.lock("ledger").acquire().await?.release().await
}

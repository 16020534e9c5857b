//! However many callers want a slow report, on however many replicas, one of them computes it.

use futures_util::future::try_join_all;
use lock_core::{LockError, distributed_lock};
use std::time::Duration;

// `rerun`, because it does no harm to compute it again after a crash.
#[distributed_lock(key = "sales:<month>", remember = "5m", rerun)]
async fn sales(month: u32) -> Result<Vec<u64>, LockError> {
    println!("adding up month {month}");
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok(vec![120, 95, 143])
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let reports = try_join_all((0..100).map(|_| sales(12))).await?;
    println!("{} callers have {:?}", reports.len(), reports[0]);

    // When the data changes, the next caller computes it anew.
    lock_core::global().await?.forget("sales:12").await?;
    sales(12).await.map(drop)
}

//! `transaction = tx`.

use futures_util::future::join_all;
use lock_core::distributed_lock;

use super::*;

#[distributed_lock(key = "stock:<id>", transaction = tx, wait = PATIENCE)]
async fn take(tx: &mut Transaction<'_, Db>, id: i64) -> Result<(), LockError> {
    increment(tx).await.unwrap();
    Ok(())
}

#[distributed_lock(keys = keys, transaction = tx, wait = "0s", on_error = |_| None)]
async fn own(mut tx: Transaction<'_, Db>, keys: Vec<String>) -> Option<usize> {
    tx.commit().await.ok().map(|()| keys.len())
}

struct Work(Transaction<'static, Db>);

impl Work {
    #[distributed_lock(key = "stock:<id>", transaction = self.0)]
    async fn take(&mut self, id: i64) -> Result<(), LockError> {
        take(&mut self.0, id).await
    }
}

#[tokio::test]
async fn increments_that_the_caller_commits_are_all_kept() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let spawn = |_| {
        let pool = bank.pool.clone();
        tokio::spawn(async move {
            let mut tx = pool.begin().await.unwrap();
            take(&mut tx, 7).await.unwrap();
            sleep(Duration::from_millis(1)).await;
            tx.commit().await.unwrap();
        })
    };
    join_all((0..80).map(spawn)).await;
    assert_eq!(bank.count().await, 80);
}

#[tokio::test]
async fn the_transaction_may_be_owned_or_a_field() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (mut work, keys) = (Work(bank.begin().await), || vec!["stock:7".to_owned()]);
    work.take(7).await.unwrap();
    assert_eq!(own(bank.begin().await, keys()).await, None);
    work.0.commit().await.unwrap();
    assert_eq!(own(bank.begin().await, keys()).await, Some(1));
}

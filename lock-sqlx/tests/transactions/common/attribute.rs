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

#[distributed_lock(key = "account:<id>", locker = locker)]
async fn add_on(connection: &mut Connection, locker: &Locker, id: u8) -> Result<(), LockError> {
    let n = read(&mut *connection).await.unwrap();
    write(connection, n + 1).await.unwrap();
    Ok(())
}

type Connection = <Db as sqlx::Database>::Connection;

#[tokio::test]
async fn a_lease_refuses_a_connection_inside_a_transaction_unless_a_lease_around_it_has_the_key() {
    #[distributed_lock(key = "account:<id>", locker = locker)]
    async fn commits(
        mut tx: Transaction<'_, Db>,
        locker: &Locker,
        id: u8,
    ) -> Result<(), LockError> {
        add_on(&mut tx, locker, id).await?;
        tx.commit().await.unwrap();
        Ok(())
    }
    let Some(bank) = Bank::new().await else {
        return;
    };
    let locker = lock_core::testing::install().locker();
    let mut tx = bank.begin().await;
    let refusal = assert_fails!(add_on(&mut tx, &locker, 7).await, Conflict);
    assert!(refusal.contains("transaction = tx"), "{refusal}");
    commits(tx, &locker, 7).await.unwrap();
    let mut connection = bank.pool.acquire().await.unwrap();
    add_on(&mut connection, &locker, 7).await.unwrap();
    assert_eq!(bank.count().await, 2);
}

#[tokio::test]
async fn a_lease_that_fences_may_borrow_a_transaction() {
    #[distributed_lock(key = "stock:<id>", locker = locker, lease = lease)]
    async fn add(tx: &mut Transaction<'_, Db>, locker: &Locker, id: u8) -> Result<(), LockError> {
        fence::<Db>(tx, &lease.clone()).await?;
        increment(tx).await.unwrap();
        Ok(())
    }
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (locker, mut tx) = (lock_core::testing::install().locker(), bank.begin().await);
    add(&mut tx, &locker, 7).await.unwrap();
    take(&mut tx, 7).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(bank.count().await, 2);
}

#[tokio::test]
async fn a_template_under_a_transaction_and_under_a_plain_lease_is_a_conflict() {
    #[distributed_lock(key = "seat:<id>", transaction = tx)]
    async fn reserve(tx: &mut Transaction<'_, Db>, id: u8) -> Result<(), LockError> {
        Ok(())
    }
    #[distributed_lock(key = "seat:<number>", locker = locker)]
    async fn sell(locker: &Locker, number: u8) -> Result<(), LockError> {
        Ok(())
    }
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (locker, mut tx) = (lock_core::testing::install().locker(), bank.begin().await);
    reserve(&mut tx, 7).await.unwrap();
    let refusal = assert_fails!(sell(&locker, 7).await, Conflict);
    assert!(
        refusal.contains("::reserve`") && refusal.contains("::sell`"),
        "{refusal}"
    );
    let nested = locker.lock("seat:7").run(|_| sell(&locker, 7));
    nested.await.unwrap();
}

#[tokio::test]
async fn a_transactions_lock_is_a_conflict_outside_its_keys_lease_and_none_inside() {
    #[distributed_lock(key = "room:<id>", transaction = tx)]
    async fn inner(tx: &mut Transaction<'_, Db>, id: u8) -> Result<(), LockError> {
        Ok(())
    }
    #[distributed_lock(key = "room:<id>", locker = locker)]
    async fn outer(bank: &Bank, locker: &Locker, id: u8) -> Result<(), LockError> {
        inner(&mut bank.begin().await, id).await
    }
    let Some(bank) = Bank::new().await else {
        return;
    };
    let locker = lock_core::testing::install().locker();
    outer(&bank, &locker, 7).await.unwrap();
    assert_fails!(inner(&mut bank.begin().await, 7).await, Conflict);
}

//! The attribute beside others that wrap the body.

use std::cell::Cell;

use lock_core::{distributed_lock, testing};
use tokio::join;
use transactional::transactional;

use crate::support::{Gate, Outcome, is_held, until_waiting};

/// One counter. A transaction reads it as it begins, and writes it back as it commits.
#[derive(Default)]
struct Database {
    committed: Cell<u8>,
    commits: Gate,
}

struct Transaction<'a> {
    database: &'a Database,
    value: u8,
}

impl Database {
    fn begin(&self) -> Transaction<'_> {
        Transaction {
            database: self,
            value: self.committed.get(),
        }
    }
}

impl Transaction<'_> {
    fn add(&mut self, amount: u8) {
        self.value += amount;
    }

    async fn commit(self) {
        self.database.commits.pass().await;
        self.database.committed.set(self.value);
    }
}

#[tokio::test]
async fn below_a_transaction_attribute_the_lock_covers_the_commit() {
    #[transactional(tx = database)]
    #[distributed_lock(key = "counter", wait = "20s")]
    async fn add_one(database: &Database) -> Outcome {
        tx.add(1);
        Ok(())
    }
    let _locks = testing::install();
    let database = Database::default();
    let (first, second, ()) = join!(add_one(&database), add_one(&database), async {
        database.commits.reached_by(1).await;
        until_waiting("counter", 1).await;
        assert_eq!(database.commits.arrivals(), 1);
        database.commits.open();
    });
    first.and(second).unwrap();
    assert_eq!(database.committed.get(), 2);
}

#[tokio::test]
async fn above_a_transaction_attribute_150_increments_give_150() {
    #[distributed_lock(key = "counter:<id>", lease = lease)]
    #[inline]
    #[tracing::instrument(skip_all)]
    #[distributed_lock(key = "all", shared)]
    #[transactional(tx = database)]
    #[rustfmt::skip]
    async fn add_one(database: &Database, id: u8) -> Outcome {
        tokio::task::yield_now().await;
        tx.add(1);
        lease.check()
    }
    let _locks = testing::install();
    let database = Database::default();
    database.commits.open();
    let calls = (0..150).map(|_| add_one(&database, 7));
    futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(database.committed.get(), 150);
}

#[tokio::test]
async fn instrument_works_on_either_side() {
    struct NotDebug;
    async fn in_own_span(name: &str) -> Outcome<bool> {
        let span = tracing::Span::current().metadata().unwrap();
        assert!(span.fields().iter().map(|field| field.name()).eq(["id"]));
        Ok(span.name() == name && is_held("order:7").await)
    }
    #[tracing::instrument(err)]
    #[distributed_lock(key = "order:<id>")]
    async fn above(id: u64, _: NotDebug) -> Outcome<bool> {
        in_own_span("above").await
    }
    #[distributed_lock(key = "order:<id>")]
    #[tracing::instrument(err)]
    async fn below(id: u64, _: NotDebug) -> Outcome<bool> {
        in_own_span("below").await
    }
    let _locks = testing::install();
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    assert!(above(7, NotDebug).await.unwrap());
    assert!(below(7, NotDebug).await.unwrap());
}

#[test]
fn a_locked_main_has_released_when_its_runtime_ends() {
    #[distributed_lock(key = "main", wait = "0s", locker = memory().await?, lease = lease)]
    #[tokio::main]
    async fn main() -> Outcome<String> {
        Ok(lease.key().to_string())
    }
    async fn memory() -> Outcome<lock_core::Locker> {
        lock_core::Locker::connect("memory:").await
    }
    assert_eq!(main().unwrap(), "main");
    assert_eq!(main().unwrap(), "main");
}

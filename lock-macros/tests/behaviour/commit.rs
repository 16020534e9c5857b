//! The warning for a lease that ends before its caller's commit. An unmet `expect` is a warning too.

#![deny(deprecated, unfulfilled_lint_expectations)]

use lock_core::{distributed_lock, testing};

use crate::support::Outcome;

/// The attribute goes by how a type is written.
mod sqlx {
    pub(super) struct Transaction<'a, DB>(pub(super) &'a DB);
    pub(super) type PgTransaction<'a> = Transaction<'a, ()>;
    pub(super) fn fence(_: &PgTransaction<'_>) {}
}

struct Transaction;

#[expect(deprecated)]
#[distributed_lock(key = "k")]
async fn borrowed(tx: &mut sqlx::Transaction<'_, ()>) -> Outcome {
    std::hint::black_box(tx.0);
    Ok(())
}

#[distributed_lock(key = "k")]
#[expect(deprecated)]
async fn aliased(_: &sqlx::PgTransaction<'_>) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k")]
async fn fenced(tx: &sqlx::PgTransaction<'_>) -> Outcome {
    sqlx::fence(tx);
    Ok(())
}

#[distributed_lock(key = "k")]
async fn payment(_: &Transaction) -> Outcome {
    Ok(())
}

#[tokio::test]
async fn a_function_that_is_warned_of_still_builds_and_locks() {
    let locks = testing::install();
    let mut tx = sqlx::Transaction(&());
    aliased(&tx).await.unwrap();
    fenced(&tx).await.unwrap();
    payment(&Transaction).await.unwrap();
    locks.set_unavailable(true);
    tokio::time::pause();
    borrowed(&mut tx).await.unwrap_err();
}

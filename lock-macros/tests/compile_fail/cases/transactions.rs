// Misuses of `transaction`, and a lease where it belongs.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

type Unit<'a, DB> = sqlx::Transaction<'a, DB>;

#[distributed_lock(key = "k", transaction = tx, ttl = "5s")] // error
async fn case_11(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, min_hold = "5s")] // error
async fn case_12(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, max_hold = "5s")] // error
async fn case_13(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, shared)] // error
async fn case_14(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, permits = 2)] // error
async fn case_15(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, lease = lease)] // error
async fn case_16(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, on_lost = "continue")] // error
async fn case_17(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, detach)] // error
async fn case_18(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, locker = tx)] // error
async fn case_19(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx, blocking)] // error
async fn case_20(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction)] // error
async fn case_21(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", transaction = tx)]
fn case_22(tx: ()) -> Outcome { Ok(()) } // error

#[distributed_lock(key = "k", transaction = tx)] // error
async fn case_23(tx: ()) -> Outcome { Ok(()) }

#[distributed_lock(key = "k")]
async fn case_24<DB: sqlx::Database>(_tx: &mut Unit<'_, DB>) -> Outcome { Ok(()) } // error

#[distributed_lock(key = "k", lease = _lease)]
async fn case_25<DB: sqlx::Database>(_tx: &mut Unit<'_, DB>) -> Outcome { Ok(()) } // error

#[distributed_lock(key = "k", lease = lease)]
async fn fenced_by_a_helper<DB: sqlx::Database>(tx: &mut Unit<'_, DB>) -> Outcome { save(tx, &lease) }
fn save<T>(_: &mut T, lease: &lock_core::Lease) -> Outcome { lease.check() }

#[distributed_lock(key = "k")] // error
#[transactional::without_attributes]
async fn case_26() -> Outcome { Ok(()) }

fn main() {}

// Misuses of `transaction`, and the warning for a lease where it belongs.

#![deny(deprecated)]

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

struct Transaction<'a, DB>(&'a DB);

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
async fn case_24(_tx: &mut Transaction<'_, ()>) -> Outcome { Ok(()) } // error

fn main() {}

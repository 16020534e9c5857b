//! A batch job on rayon, with no async runtime.

use lock_core::{LockError, distributed_lock};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[distributed_lock(key = "account:<id>", blocking, wait = "1m", lease = lease)]
fn credit(id: usize, balances: &[AtomicU64]) -> Result<(), LockError> {
    let balance = balances[id].load(Relaxed);
    // Nothing can cancel a blocking body, so it asks before each effect.
    lease.check()?;
    balances[id].store(balance + 1, Relaxed);
    Ok(())
}

fn main() -> Result<(), LockError> {
    let balances = [AtomicU64::new(0), AtomicU64::new(0)];
    let payments = (0..40).into_par_iter();
    payments.try_for_each(|payment| credit(payment % 2, &balances))?;
    println!("{balances:?}");
    Ok(())
}

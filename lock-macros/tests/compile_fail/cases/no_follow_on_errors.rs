// After a mistake in the options, the body still has its lease and callers their function.

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:<id>", ttl = "30", lease = lease)] // error
async fn pay(id: u64) -> Result<u64, LockError> {
    lease.check()?;
    Ok(lease.token())
}

async fn caller() -> Result<u64, LockError> {
    pay(7).await
}

fn main() {}

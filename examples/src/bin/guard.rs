//! A guard keeps a key until it is released or dropped.

use lock_core::{LockError, Locker, key};

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locker = Locker::from_env().await?;
    let id = 42;
    let guard = locker.lock(key!("invoice:<id>")).acquire().await?;

    match locker.lock(key!("invoice:<id>")).try_acquire().await {
        Err(LockError::Busy { .. }) => println!("{} is busy", guard.key()),
        other => drop(other?),
    }

    for page in 1..=2 {
        // A guard cannot stop your code when its lease is lost: ask before each step.
        guard.check()?;
        println!("writing page {page}");
    }
    guard.release().await
}

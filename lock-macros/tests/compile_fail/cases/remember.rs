// What cannot be remembered.

use lock_core::{LockError, distributed_lock};

struct Receipt;

#[distributed_lock(key = "k", remember = "1h")]
async fn cannot_be_stored() -> Result<Receipt, LockError> { Ok(Receipt) } // error

#[distributed_lock(key = "k", remember = "1h", shared)] // error
async fn shared() -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "k", permits = 2, remember = "1h")] // error
async fn permits() -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "k", remember = "1h", transaction = tx)] // error
async fn transaction(tx: u8) -> Result<(), LockError> { Ok(()) }

#[distributed_lock(keys = ["a", "b"], remember = "1h")] // error
async fn several_keys() -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "k", rerun)] // error
async fn rerun_alone() -> Result<(), LockError> { Ok(()) }

#[distributed_lock(key = "k", remember = "0s")] // error
async fn no_time() -> Result<(), LockError> { Ok(()) }

fn main() {}

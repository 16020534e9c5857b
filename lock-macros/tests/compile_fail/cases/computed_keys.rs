// Expressions that give no key.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

#[distributed_lock(key = id)] // error
async fn case_7(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(keys = ids)] // error
async fn case_8(ids: Vec<u64>) -> Outcome { Ok(()) }

#[distributed_lock(keys = name)] // error
async fn case_9(name: String) -> Outcome { Ok(()) }

#[distributed_lock(keys = vec!["a:<id>"])] // error
async fn case_10(id: u64) -> Outcome { Ok(()) }

fn main() {}

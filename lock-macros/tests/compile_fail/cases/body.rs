// Mistakes in the body are reported there, as they are without the attribute.

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:<id>")]
async fn wrong_type(id: u64) -> Result<String, LockError> {
    let name: String = id; // error
    Ok(name)
}

#[distributed_lock(key = "order:<id>")]
async fn wrong_tail(id: u64) -> Result<String, LockError> {
    id // error
}

#[distributed_lock(key = "order:<id>")]
async fn wrong_return(id: u64) -> Result<u64, LockError> {
    if id == 0 {
        return 0; // error
    }
    Ok(id)
}

fn main() {}

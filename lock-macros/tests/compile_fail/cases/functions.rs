// Items that cannot be locked.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

#[distributed_lock(key = "k")]
fn not_async() -> Outcome { Ok(()) } // error

#[distributed_lock(key = "k")]
struct NotAFunction; // error

trait Orders {
    #[distributed_lock(key = "k")]
    async fn no_body(&self) -> Outcome; // error
}

#[distributed_lock(key = "k", detach)]
async fn detached_borrow(id: &str) -> Outcome { Ok(()) } // error

impl NotAFunction {
    #[distributed_lock(key = "k", detach)]
    async fn detached_receiver(&self) -> Outcome { Ok(()) } // error
}

#[distributed_lock(key = "k", detach)]
async fn detached_lifetime(id: std::borrow::Cow<'_, str>) -> Outcome { Ok(()) } // error

#[distributed_lock(key = "k", detach)]
async fn detached_nested_borrow(note: Option<&str>) -> Outcome { Ok(()) } // error

fn main() {}

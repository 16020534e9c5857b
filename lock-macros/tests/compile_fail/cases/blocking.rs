// Options that do not fit the kind of function.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

#[distributed_lock(key = "k", blocking)] // error
async fn case_1() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", blocking)] // error
fn case_2() -> impl Future<Output = Outcome> { async { Ok(()) } }

#[distributed_lock(key = "k", reentrant)] // error
async fn case_3() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", blocking, detach)] // error
fn case_4() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", blocking, on_lost = "cancel")] // error
fn case_5() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", blocking = true)] // error
fn case_6() -> Outcome { Ok(()) }

fn main() {}

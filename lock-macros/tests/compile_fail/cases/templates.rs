// Templates that are malformed, or that name what the function does not have.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

#[distributed_lock(key = "order:<idd>")] // error
async fn misspelt(id: u64, (left, right): (u8, u8)) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<idd>")] // error
async fn misspelt_only(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<id>")] // error
async fn no_parameters() -> Outcome { Ok(()) }

#[distributed_lock(keys = ["acct:<from>", "acct:<too>"])] // error
async fn misspelt_in_a_list(from: u64, to: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:{id}")] // error
async fn braces(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "")] // error
async fn empty() -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<id")] // error
async fn unclosed(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<id.len()>")] // error
async fn call(id: &str) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<order-id>")] // error
async fn not_rust(order_id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<id:x>")] // error
async fn format(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "<a>-<b>")] // error
async fn no_separator(a: u8, b: u8) -> Outcome { Ok(()) }

#[distributed_lock(key = 7)] // error
async fn not_a_string(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "order:<id>")] // error
async fn optional(id: Option<u64>) -> Outcome { Ok(()) }

#[distributed_lock(key = "range:<range.stop>")] // error
async fn no_such_field(range: std::ops::Range<u8>) -> Outcome { Ok(()) }

fn main() {}

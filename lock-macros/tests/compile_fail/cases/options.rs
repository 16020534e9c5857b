// Options that are unknown, repeated or of the wrong form.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

#[distributed_lock] // error
async fn no_options() -> Outcome { Ok(()) }

#[distributed_lock(ttl = "30s")] // error
async fn no_key() -> Outcome { Ok(()) }

#[distributed_lock("order:<id>")] // error
async fn no_name(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", timeout = "5s")] // error
async fn unknown() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = "5s", ttl = "6s")] // error
async fn repeated() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", key = "l")] // error
async fn repeated_key() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", keys = ["l"])] // error
async fn key_and_keys() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", shared, permits = 2)] // error
async fn shared_and_permits() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", shared = false)] // error
async fn flag_with_value() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", lease)] // error
async fn no_value() -> Outcome { Ok(()) }

#[distributed_lock(key: "k")] // error
async fn colon() -> Outcome { Ok(()) }

#[distributed_lock(key = "k" ttl = "5s")] // error
async fn no_comma() -> Outcome { Ok(()) }

#[distributed_lock(keys = "k")] // error
async fn keys_not_a_list() -> Outcome { Ok(()) }

#[distributed_lock(keys = [])] // error
async fn keys_empty() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", permits = 0)] // error
async fn zero_permits() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", permits = "3")] // error
async fn quoted_permits() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", lease = "30s")] // error
async fn lease_as_duration() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", lease = id)] // error
async fn lease_hides_parameter(id: u64) -> Outcome { Ok(()) }

#[distributed_lock(key = "k", on_lost = "ignore")] // error
async fn unknown_on_lost() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", on_error = "handle")] // error
async fn quoted_on_error() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", locker = "self.locker")] // error
async fn quoted_locker() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", locker = url)] // error
async fn locker_of_another_type(url: String) -> Outcome { Ok(()) }

fn main() {}

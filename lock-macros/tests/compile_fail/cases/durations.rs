// Durations that are unclear or out of range.

use lock_core::{LockError, distributed_lock};

type Outcome = Result<(), LockError>;

#[distributed_lock(key = "k", ttl = "30")] // error
async fn no_unit() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = 30)] // error
async fn bare_number() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = 30s)] // error
async fn no_quotes() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = "5M")] // error
async fn minutes_or_months() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", wait = "soon")] // error
async fn nonsense() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = "forever")] // error
async fn endless_ttl() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = "99ms")] // error
async fn short_ttl() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = "25h")] // error
async fn long_ttl() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", min_hold = "400d")] // error
async fn long_min_hold() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", max_hold = "0s")] // error
async fn zero_max_hold() -> Outcome { Ok(()) }

#[distributed_lock(key = "k", ttl = seconds)] // error
async fn not_a_duration(seconds: u64) -> Outcome { Ok(()) }

fn main() {}

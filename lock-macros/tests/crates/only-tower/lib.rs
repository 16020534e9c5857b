//! Compiles only if the macros find their run time in a crate that has lock-tower and not lock-core.

use lock_tower::lock_core::{Key, LockError, Locker, distributed_lock, key};

include!("../user.rs");

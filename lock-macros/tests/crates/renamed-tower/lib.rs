//! Compiles only if the macros find their run time in a crate that has only lock-tower, under another name.

use web_locks::lock_core::{Key, LockError, Locker, distributed_lock, key};

include!("../user.rs");

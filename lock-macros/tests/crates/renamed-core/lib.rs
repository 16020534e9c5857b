//! Compiles only if the macros find their run time in a crate that has lock-core under another name.

use locks::{Key, LockError, Locker, distributed_lock, key};

include!("../user.rs");

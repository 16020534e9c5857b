//! Modes, and what a listing shows.

use std::fmt;
use std::time::Duration;

/// Whom a lease excludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Everyone else.
    Exclusive,
    /// Everyone but other shared holders.
    Shared,
    /// Everyone but holders of the same count, up to that many in all.
    Permits(u32),
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permits(count) => write!(f, "permits={count}"),
        }
    }
}

/// Which of a key's tickets are to be described.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Holder,
    Waiter,
}

/// One holder of a key, as `Locker::list` reports it, or one waiter, as `Locker::waiters` does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The key, without the namespace.
    pub key: String,
    /// How the key is held.
    pub mode: Mode,
    /// The holder's label.
    pub owner: String,
    /// The fencing token. A waiter has none, and nor has another library's lock, or a holder that the store
    /// has forgotten.
    pub token: Option<u64>,
    /// Time since the grant, if the store knows it.
    pub age: Option<Duration>,
    /// Time until the key is free if the holder stops renewing, if the store knows it.
    pub time_left: Option<Duration>,
    /// Tickets queued for the key in the store.
    pub waiters: usize,
    /// The store's name for the ticket, which has its locker's name in it.
    #[doc(hidden)]
    pub ticket: String,
}

/// A key held by another library, or by a record of a newer format.
pub fn foreign_holder(key: String) -> LockInfo {
    LockInfo {
        key,
        mode: Mode::Exclusive,
        owner: "(unknown)".into(),
        token: None,
        age: None,
        time_left: None,
        waiters: 0,
        ticket: String::new(),
    }
}

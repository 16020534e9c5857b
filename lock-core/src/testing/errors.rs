//! One of each [`LockError`], to check how your code maps it.
//!
//! ```
//! use lock_core::{LockError, testing::errors};
//!
//! assert!(matches!(errors::busy("order:7"), LockError::Busy { key, .. } if key == "order:7"));
//! ```

use std::time::Duration;

use crate::{LockError, LossKind, Mode, error};

const REASON: &str = "a test made this error";

/// [`Busy`](LockError::Busy), for an exclusive lock.
pub fn busy(key: &str) -> LockError {
    error::busy(key, Mode::Exclusive, Duration::ZERO)
}

/// [`Busy`](LockError::Busy), for one of that many permits.
pub fn no_permit(key: &str, permits: u32) -> LockError {
    error::busy(key, Mode::Permits(permits), Duration::ZERO)
}

/// [`Unavailable`](LockError::Unavailable).
pub fn unavailable() -> LockError {
    error::unavailable("memory:", REASON)
}

/// [`Lost`](LockError::Lost).
pub fn lost(key: &str, kind: LossKind) -> LockError {
    LockError::lost(key, kind)
}

/// [`Conflict`](LockError::Conflict).
pub fn conflict(key: &str) -> LockError {
    LockError::conflict(key, REASON)
}

/// [`Interrupted`](LockError::Interrupted).
pub fn interrupted(key: &str) -> LockError {
    LockError::Interrupted { key: key.into() }
}

/// [`RetryTransaction`](LockError::RetryTransaction).
pub fn retry_transaction(key: &str) -> LockError {
    error::retry_transaction(key, REASON.into())
}

/// [`InvalidKey`](LockError::InvalidKey).
pub fn invalid_key() -> LockError {
    error::invalid_key(REASON.into())
}

/// [`Overloaded`](LockError::Overloaded).
pub fn overloaded(key: &str) -> LockError {
    LockError::overloaded(key, REASON)
}

/// [`Unsupported`](LockError::Unsupported).
pub fn unsupported() -> LockError {
    let reason = REASON.into();
    LockError::Unsupported { reason }
}

/// [`Config`](LockError::Config).
pub fn config() -> LockError {
    LockError::config(REASON)
}

/// [`ShuttingDown`](LockError::ShuttingDown).
pub fn shutting_down() -> LockError {
    LockError::ShuttingDown {}
}

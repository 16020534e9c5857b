//! What a request may ask for.

use std::time::Duration;

/// The longest key, in bytes.
pub const KEY_BYTES: usize = 1024;

/// The most keys in one request.
pub const KEYS: usize = 256;

/// The longest label of an owner, in bytes.
pub const OWNER_BYTES: usize = 256;

/// The longest result that is remembered, in bytes of JSON.
pub const RESULT_BYTES: usize = 128 << 10;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Checks a `ttl`.
///
/// # Errors
/// Says what the range is.
pub fn check_ttl(ttl: Duration) -> Result<(), String> {
    if (Duration::from_millis(100)..=DAY).contains(&ttl) {
        return Ok(());
    }
    Err(format!(
        "a ttl of {ttl:?} is out of range: use 100ms to 24h (the lease is renewed, so the ttl need not cover the work)"
    ))
}

/// Checks a `min_hold`.
///
/// # Errors
/// Says what the limit is.
pub fn check_min_hold(min_hold: Duration) -> Result<(), String> {
    if min_hold <= 366 * DAY {
        return Ok(());
    }
    Err(format!(
        "a min_hold of {min_hold:?} is too long: use at most 366 days"
    ))
}

/// Checks for how long a result is remembered.
///
/// # Errors
/// Says what the range is.
pub fn check_remember(remember: Duration) -> Result<(), String> {
    if (Duration::from_millis(1)..=3660 * DAY).contains(&remember) {
        return Ok(());
    }
    Err(format!(
        "cannot remember a result for {remember:?}: use 1ms to 3660 days"
    ))
}

/// Checks a `max_hold`.
///
/// # Errors
/// Refuses zero.
pub fn check_max_hold(max_hold: Duration) -> Result<(), String> {
    if max_hold.is_zero() {
        return Err("a max_hold of zero ends the lease as it starts: use a longer one".into());
    }
    Ok(())
}

/// Checks a count of `permits`.
///
/// # Errors
/// Refuses zero.
pub fn check_permits(permits: u32) -> Result<(), String> {
    if permits == 0 {
        return Err("zero permits admit nobody: use 1 or more".into());
    }
    Ok(())
}

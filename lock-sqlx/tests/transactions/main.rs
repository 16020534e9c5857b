//! `lock-sqlx` on real databases. `common` runs on each, with the names that its parent defines.

#![allow(
    clippy::duplicate_mod,
    reason = "`common` is compiled for each database"
)]

mod child;
mod mariadb;
mod mysql;
mod postgres;
mod sqlite;

/// Asserts that a result is this variant of `LockError`, and returns its text.
macro_rules! assert_fails {
    ($result:expr, $variant:ident) => {
        match $result {
            Err(error @ lock_core::LockError::$variant { .. }) => error.to_string(),
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
use assert_fails;

fn unique_name() -> String {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let number = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    format!("bank{number}")
}

// Return types that cannot tell the caller that the lock failed.

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k")]
async fn nothing() {} // error

#[distributed_lock(key = "k")]
async fn plain() -> u64 { 7 } // error

#[distributed_lock(key = "k")]
async fn foreign_error() -> Result<(), std::fmt::Error> { Ok(()) } // error

#[distributed_lock(key = "k")]
async fn opaque() -> impl std::fmt::Display { "done" } // error

fn text(_: LockError) -> String { String::new() }

#[distributed_lock(key = "k", on_error = text)] // error
async fn handler_of_another_type() -> u64 { 7 }

fn main() {}

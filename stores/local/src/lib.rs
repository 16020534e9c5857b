//! The stores that need no server: `memory:` and `file:`.

#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "it is no public API"
)]

pub mod file;
pub mod memory;

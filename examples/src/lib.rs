//! The demo and short programs to copy from.

#[cfg(doctest)]
mod docs;

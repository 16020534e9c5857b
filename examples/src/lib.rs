//! The demo and short programs to copy from.

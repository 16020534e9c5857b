//! What the attribute and `key!` do at run time, each test on a `memory:` store of its own.

// Users who turn these on must get no warning from the expansion.
#![warn(clippy::pedantic, unused_qualifications, let_underscore_drop)]

mod blocking;
mod computed_keys;
mod dependencies;
mod detach;
mod executors;
mod handlers;
mod keeping;
mod keys;
mod kinds;
mod options;
mod reentrancy;
mod release;
mod remembering;
mod settling;
mod shapes;
mod support;
mod traits;
mod wrappers;

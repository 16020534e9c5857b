//! Distributed locks with renewal, fencing tokens and a fair queue.

mod error;
mod info;
mod store;
mod stores;
mod sync;

pub use error::LockError;
pub use info::{LockInfo, Mode};

/// Settings that make a property test repeatable.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases,
        failure_persistence: None,
        ..Default::default()
    }
}

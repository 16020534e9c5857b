//! Key templates and durations as `lock-core` and its macros read them.
//!
//! The attribute checks this text at compile time and the layer at run time, so the rules live in a
//! crate that both can use. It is no part of the public API: depend on `lock-core` instead.

mod duration;
pub mod limits;
mod template;

pub use duration::{DurationError, parse_duration, parse_wait};
pub use template::{Part, TemplateError, parse_template};

/// Settings that make a property test repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 2048,
        failure_persistence: None,
        ..Default::default()
    }
}

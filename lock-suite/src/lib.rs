//! Tests that a [store of your own](lock_core::store) keeps the promises of `lock-core`.
//!
//! [`conformance!`] is all there is to it.

#[doc(hidden)]
pub mod cases;
#[doc(hidden)]
pub mod contract;
mod list;

/// Makes a test of each case in the suite, given what you would pass to `LockerBuilder::store`.
///
/// Put `lock_suite::conformance!(|| MyStore::connect("localhost:4222"));` in a file under `tests/`, and
/// start the server first. Each test evaluates the argument, and works under names of its own that start
/// with `case`. They mostly wait, so give them threads: `cargo test -- --test-threads 16`.
///
/// Some cases call the store's methods, and the others lock through it: exclusion, tokens, renewal, order,
/// every kind of lock, results, revoking and listing. None cuts a network or kills a process, and they allow for a
/// `CLOCK_SKEW` of up to two seconds.
#[macro_export]
macro_rules! conformance {
    ($connect:expr) => {
        $crate::each_case!(|_, body| $crate::contract::lock_through($connect, body));
        $crate::conformance! { @contract $connect;
            a_swap_needs_the_stored_version
            one_of_many_racing_swaps_wins
            a_delete_needs_the_stored_version_and_no_version_comes_back
            list_finds_every_name_with_its_record
            the_clock_moves_at_the_pace_of_time
        }
    };
    (@contract $connect:expr; $($case:ident)*) => {$(
        #[test]
        fn $case() {
            $crate::contract::call_directly($connect, $crate::contract::$case);
        }
    )*};
}

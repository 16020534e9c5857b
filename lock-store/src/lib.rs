//! What the engine asks of a store, and the parts that stores share. Use it through `lock-core`.
//!
//! A store translates single operations. Waiting, retries, timeouts, renewal and loss belong to the
//! engine. A store connects on a thread of its own, where it may read files. All else, and the tasks
//! that it spawns, runs on the driver's one thread: it must never block there, and logs with [`report`].
//! Its tasks must end when it is dropped.

#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "it is no public API"
)]

mod batches;
pub mod clock;
mod connection;
mod context;
mod diagnosis;
pub mod epoch;
pub mod errands;
mod error;
mod info;
mod leave;
pub mod network;
pub mod note;
mod operation;
mod password;
mod record;
mod reporter;
mod rules;
mod runtime;
mod store;
mod subscription;
pub mod swap;
pub mod sync;
mod throttled;
mod timeouts;
mod tls;
mod url;
mod wakeups;

pub use self::batches::Batches;
pub use self::connection::SharedConnection;
pub use self::context::Context;
pub use self::diagnosis::{Diagnosis, Warning};
pub use self::error::{Fault, StoreError, StoreResult, refuse};
pub use self::info::{LockInfo, Mode, Role, foreign_holder};
pub use self::leave::{Pause, leave_until_confirmed};
pub use self::operation::{Grace, Op, Owner, Reply, STAND_IN, Ticket, TicketId, no_hand_over};
pub use self::password::{Fetch, Password};
pub use self::record::{Entry, Record, StoredMode, unix_micros};
pub use self::reporter::{Report, defer};
pub use self::rules::{Outcome, front_length, room};
pub use self::runtime::{IoThreads, spawn_runtime};
pub use self::store::{AT_ONCE, Connecting, Store, renew_each};
pub use self::subscription::Subscription;
pub use self::timeouts::{
    DEFAULT_TIMEOUT, IF_SLOW, PATIENT, TOMBSTONE, Timeouts, no_connection, no_reply,
};
pub use self::tls::{Tls, TlsFiles, TlsWords, Verify};
pub use self::url::{Host, StoreUrl, flag, unquote};
pub use self::wakeups::{Listener, Wakeups};
pub use tracing;

/// Settings that make a property test of this many cases repeatable.
#[macro_export]
macro_rules! seeded {
    ($cases:expr) => {
        proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: $cases,
            failure_persistence: None,
            ..Default::default()
        }
    };
}

//! Distributed locks with renewal, fencing tokens and a fair queue.
//!
//! Put the attribute on an async function, and set `LOCK_URL` to the store that all replicas share:
//!
//! ```
//! # #[cfg(feature = "macros")] mod example {
//! use lock_core::{LockError, distributed_lock};
//!
//! #[distributed_lock(key = "order:<id>", ttl = "30s", lease = lease)]
//! async fn pay(id: u64) -> Result<u64, LockError> {
//!     // At most one replica is here for this order. If its lease is lost, it is stopped.
//!     Ok(lease.token())
//! }
//! # }
//! ```
//!
//! [`Locker`] is the same without the macro, and the `lock-tower` crate has a layer for routes.
//!
//! No lock can stop a paused process or recall a write that was sent. Where that matters, have the
//! resource check the [fencing token](Lease::token).
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `macros` (default) | `#[distributed_lock]` and `key!` |
//! | `redis` (default) | Redis and Valkey: one server, Sentinel, Cluster, Redlock |
//! | `postgres`, `mysql`, `sqlite`, `zookeeper`, `etcd` | that store |
//! | `memcached` | that store, which is best effort |
//! | `tls` | TLS for the stores, through rustls |
//! | `axum` | [`LockError`] as a response and [`Lease`] as an extractor |
//! | `metrics` | histograms and counters, through the `metrics` crate |
//! | `remember` | running once, and remembering the result |
//! | `full` | all of the above |
//! | `kubernetes`, `mongodb`, `s3` | that store, with TLS |
//! | `mongodb-no-provider` | MongoDB, with the TLS feature that you turn on in its driver |
//! | `tonic` | [`LockError`] as a gRPC status |
//! | `actix` | [`LockError`] as a response of actix-web |
//!
//! `memory:` and `file:` are always there, and so is the way to a [`store`] of your own.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "actix")]
mod actix;
mod blocking;
mod commit;
mod config;
mod engine;
mod error;
mod expansion;
#[cfg(feature = "axum")]
mod extract;
mod global;
#[cfg(feature = "tonic")]
mod grpc;
mod guard;
mod hand_over;
mod handler;
mod holders;
mod key;
mod lazy;
mod lease;
mod locked_call;
mod locker;
mod observe;
mod pass;
mod password_file;
#[cfg(feature = "http")]
mod problem;
#[cfg(feature = "remember")]
mod remember;
mod request;
mod run_to_end;
mod schemes;
mod scope;
mod settle;
mod slot;
pub mod store;
mod terms;
pub mod testing;

pub use config::LockerBuilder;
pub use error::{LockError, LossKind};
pub use global::{global, init};
pub use guard::Guard;
pub use key::Key;
pub use lease::Lease;
#[cfg(feature = "macros")]
pub use lock_macros::{distributed_lock, key};
pub use lock_store::{LockInfo, Mode};
pub use locker::Locker;
pub use request::LockRequest;
pub use terms::OnLost;

/// For the macros' expansions, `lock-tower`, `lock-sqlx`, `lock-jobs` and `lockctl`. No part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::__if_remember as if_remember;
    pub use crate::blocking::run_blocking;
    pub use crate::commit::*;
    pub use crate::error::{
        busy, invalid_key, misplaced, retry_transaction, superseded, unavailable,
    };
    pub use crate::expansion::*;
    pub use crate::global::{keep_connecting, request};
    pub use crate::handler::*;
    pub use crate::key::{
        KeyBuilder, Keys, Template, collect as collect_keys, prepare as prepare_keys,
    };
    pub use crate::lease::{ask_to_end, fencing_tokens, waive_min_hold};
    pub use crate::locker::{address, diagnose, namespace, shutting_down, with_locker};
    pub use crate::observe::OUTAGE;
    #[cfg(feature = "http")]
    pub use crate::problem::{problem, problem_of};
    #[cfg(feature = "remember")]
    pub use crate::remember::{
        Earlier, Ending, Found, Once, Register, Run, Version, WAIT_FOR_RESULT, begin,
        function_around, once, scoped_key, set_interrupted,
    };
    pub use crate::request::{enter, with_keys};
    pub use crate::run_to_end::RunToEnd;
    pub use crate::scope::Scope;
    pub use crate::terms::default_wait;
    pub use lock_store::{Diagnosis, Warning};
}

//! The conformance suite: the promises that every store keeps, tested through the public API.
//!
//! A store's exceptions change what a case expects. Only `Needs` keeps a case from running.

#[macro_use]
mod checks;
#[macro_use]
mod list;
mod case;
mod runner;

pub(crate) mod blocking;
pub(crate) mod clocks;
pub(crate) mod ending;
pub(crate) mod exclusion;
pub(crate) mod fencing;
pub(crate) mod following;
pub(crate) mod keeping;
pub(crate) mod kinds;
pub(crate) mod layer;
pub(crate) mod leading;
pub(crate) mod listing;
pub(crate) mod loss;
pub(crate) mod messages;
pub(crate) mod min_hold;
pub(crate) mod orphans;
pub(crate) mod outages;
pub(crate) mod reentrancy;
pub(crate) mod renewal;
pub(crate) mod shutdown;
pub(crate) mod starting;
pub(crate) mod waiting;

use std::future::pending;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use lock_core::{Guard, Lease, LockError, LockRequest, Locker, OnLost};
use lock_testkit::{Direction, Exceptions, Job, PATIENCE, Proxy, block_until, eventually};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use case::{Case, Client};
pub(crate) use checks::*;
pub(crate) use runner::{Needs, run};

fn with_option(url: &str, option: &str) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{option}")
}

fn current_thread_runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

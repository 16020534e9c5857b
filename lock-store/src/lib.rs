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
mod error;
mod info;
mod leave;
pub mod network;
mod record;
mod reporter;
mod rules;
pub mod swap;
pub mod sync;
mod tls;
mod url;
mod wakeups;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};

pub use self::batches::Batches;
pub use self::connection::{SharedConnection, connect_in_time};
pub use self::error::{Fault, StoreError, StoreResult};
pub use self::info::{LockInfo, Mode, foreign_holder};
pub use self::leave::leave_until_confirmed;
pub use self::record::{Entry, Record, StoredMode, unix_micros};
pub use self::reporter::{Report, defer};
pub use self::rules::{Outcome, room};
pub use self::tls::{Tls, TlsFiles, Verify};
pub use self::url::{Host, StoreUrl, unquote};
pub use self::wakeups::Wakeups;
pub use tracing;

/// How long one operation may take.
pub const ROUND_TRIP: Duration = Duration::from_secs(2);

/// How long connecting may take.
pub const CONNECT: Duration = Duration::from_secs(5);

/// The patience of a request that is in no hurry.
pub const PATIENT: Duration = CONNECT;

/// How long a store refuses a late `Enter` of a ticket that has left.
pub const TOMBSTONE: Duration = Duration::from_secs(60);

/// Where leases are recorded.
pub trait Store: Send + Sync + 'static {
    /// Applies one operation atomically.
    ///
    /// Every operation must be safe to repeat, and to deliver late. The engine drops the future only
    /// after [`ROUND_TRIP`], so a drop means that the connection is suspect. The first poll may come
    /// from the caller's thread, inside the context of the driver's runtime.
    ///
    /// While a renewal or a `Leave` is unanswered the engine may start another, and leaves the first
    /// running. So a connection that has owed a reply for `patience` must not be used.
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>>;

    /// Applies [`Op::Renew`] to each ticket, and yields each index once, as soon as its reply is known.
    fn renew(
        &self,
        tickets: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
        renew_each(tickets, |ticket| self.apply(Op::Renew(ticket), patience))
    }

    /// Tells apart the keys of servers that can fail separately.
    fn server_of(&self, _key: &str) -> u64 {
        0
    }

    /// Each holder of each key that starts with `prefix`, in any order.
    ///
    /// The engine sets no limit on the whole: fetch bounded pages, each under [`timed`].
    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>>;

    /// Refuses, with no round trip, a kind of lock that this store cannot give.
    fn supports(&self, _mode: Mode, _min_hold: bool) -> StoreResult<()> {
        Ok(())
    }

    /// Looks for what weakens this deployment.
    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        async { Ok(Diagnosis::default()) }.boxed()
    }
}

/// What a store is given when it connects.
#[derive(Clone, Debug)]
pub struct Context {
    /// At most 128 bytes with no control characters. It may be empty.
    pub namespace: Arc<str>,
    /// Sixteen hex digits that name this locker. Each of its ticket ids starts with them.
    pub client: Arc<str>,
    pub wakeups: Arc<Wakeups>,
}

impl Context {
    pub fn new(namespace: &str, client: u64) -> Self {
        Self {
            namespace: namespace.into(),
            client: format!("{client:016x}").into(),
            wakeups: Arc::default(),
        }
    }

    /// `namespace:key`, or the bare key under an empty namespace.
    pub fn qualify(&self, key: &str) -> String {
        match &*self.namespace {
            "" => key.to_owned(),
            namespace => [namespace, ":", key].concat(),
        }
    }

    /// The inverse of [`qualify`](Self::qualify).
    pub fn unqualify<'a>(&self, name: &'a str) -> Option<&'a str> {
        match &*self.namespace {
            "" => Some(name),
            namespace => name.strip_prefix(namespace)?.strip_prefix(':'),
        }
    }
}

/// One request for one key, waiting or granted.
#[derive(Debug)]
pub struct Ticket {
    /// The locker's [`Context::client`] and up to 16 more hex digits. Never used twice.
    pub id: Box<str>,
    /// Any text of 1 to 1,024 bytes, without the namespace.
    pub key: Arc<str>,
    /// Any text of at most 256 bytes.
    pub owner: Arc<str>,
    pub mode: Mode,
    pub ttl: Duration,
}

impl Ticket {
    /// How long the ticket keeps its place in the queue without another `Enter`.
    pub fn waiting_ttl(&self) -> Duration {
        self.ttl.min(Duration::from_secs(3))
    }
}

/// An operation on one key. `rules.rs` defines each of them exactly.
#[derive(Clone, Debug)]
pub enum Op {
    /// Grants the ticket if it is its turn. Otherwise, with `queue`, gives it a place or refreshes its
    /// place. Without `queue`, a `Blocked` reply leaves nothing behind, and no `Leave` follows it.
    Enter { ticket: Arc<Ticket>, queue: bool },
    /// Extends a granted ticket. Never creates one.
    Renew(Arc<Ticket>),
    /// Renews, and keeps the key taken until `min_hold` after the grant, whatever the holder does.
    StartMinHold {
        ticket: Arc<Ticket>,
        min_hold: Duration,
    },
    /// Removes the ticket, waiting or granted, and wakes whoever is next.
    Leave {
        ticket: Arc<Ticket>,
        /// Whether a bound `min_hold` stays. It does not if the caller never got the lease.
        keep_min_hold: bool,
        /// An `Enter` got no reply and may still arrive: refuse it for [`TOMBSTONE`].
        unanswered: bool,
    },
    /// Makes the holders' renewals fail and ends their `min_hold`. With `force`, removes them.
    Revoke { key: Arc<str>, force: bool },
}

impl Op {
    pub fn key(&self) -> &Arc<str> {
        match self {
            Self::Enter { ticket, .. }
            | Self::Renew(ticket)
            | Self::StartMinHold { ticket, .. }
            | Self::Leave { ticket, .. } => &ticket.key,
            Self::Revoke { key, .. } => key,
        }
    }

    /// The reply if the key holds what is not ours to change.
    pub fn reply_if_foreign(&self) -> Reply {
        match self {
            Self::Enter { .. } => Reply::BLOCKED,
            _ => Reply::Gone,
        }
    }
}

/// A store's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The ticket is granted. The store keeps it for at least `ttl` from the moment that the engine
    /// asked, on a repeated operation too. The token is the same for as long as the grant lasts.
    Held { token: u64, ttl: Duration },
    /// Not this ticket's turn. The fields only decide when the engine asks again.
    Blocked {
        /// About how many tickets must leave first.
        ahead: usize,
        /// Whether [`Wakeups`] is sure to hear when they have. If not, the engine polls.
        pushed: bool,
        /// When the ticket in the way ends unless it is renewed.
        time_left: Option<Duration>,
    },
    /// The key is in use with this other count of permits. The ticket was not queued.
    Conflict { permits: u32 },
    /// The ticket was revoked; or, to `Revoke`, there was a holder.
    Revoked,
    /// There is no such ticket (any more); or, to `Revoke`, no holder.
    Gone,
}

impl Reply {
    /// Blocked, with nothing known of the queue.
    pub const BLOCKED: Self = Self::Blocked {
        ahead: 1,
        pushed: false,
        time_left: None,
    };
}

/// What `lockctl doctor` learns from a store.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// The server's name and version.
    pub server: Option<String>,
    /// The store's clock minus this host's, in seconds.
    pub clock_skew: Option<f64>,
    /// What weakens the deployment.
    pub warnings: Vec<Warning>,
}

impl Diagnosis {
    /// The skew of a clock that has just answered `micros` since the Unix epoch.
    pub fn skew_of(micros: u64) -> Option<f64> {
        let ours = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        Some(micros as f64 / 1e6 - ours.as_secs_f64())
    }
}

/// A weakness of a deployment.
#[derive(Clone, Debug)]
pub struct Warning {
    /// What can go wrong.
    pub problem: String,
    /// What to change.
    pub fix: String,
}

/// [`Store::renew`] for a store that has no batch of its own, or forms it further down.
pub fn renew_each<'a, F>(
    tickets: Vec<Arc<Ticket>>,
    renew: impl Fn(Arc<Ticket>) -> F,
) -> BoxStream<'a, (usize, StoreResult<Reply>)>
where
    F: Future<Output = StoreResult<Reply>> + Send + 'a,
{
    let numbered = |(index, ticket)| renew(ticket).map(move |reply| (index, reply));
    let renewals = tickets.into_iter().enumerate().map(numbered);
    renewals.collect::<FuturesUnordered<_>>().boxed()
}

/// Gives a request [`ROUND_TRIP`] to finish.
pub async fn timed<T>(request: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
    let reply = tokio::time::timeout(ROUND_TRIP, request).await;
    reply.unwrap_or_else(|_| Err(StoreError::no_reply()))
}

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

//! A plain Redis lock with one deliberate flaw, to show that the checker finds such flaws.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::history::NAMESPACE;
use super::kind::Kind;

/// Enough to poll for most of a second.
pub(super) const TRIES: usize = 400;

/// What is wrong with the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub(super) enum Flaw {
    /// It never renews, and does not notice that its key has expired.
    NoRenewal,
    /// Its release deletes the key, whoever holds it.
    AnyOwnerRelease,
    /// It counts a lease from when the reply came.
    LeaseFromReply,
    /// It gives the grants of one second the same token.
    RepeatedToken,
    /// It does not withdraw a request that got no reply.
    AbandonedRequest,
    /// It logs on the thread that renews.
    LoggingRenewal,
    /// It is our own lock, with `best_effort=true` to turn its grace off.
    NoGrace,
    /// It is our own lock, around a result that is stored with no check of whose run it is.
    UnfencedResult,
}

impl Flaw {
    /// Whether a run on this lock has that kind of fault, unless told otherwise.
    pub(super) fn faces(self, kind: Kind) -> bool {
        match self {
            Self::AbandonedRequest => kind == Kind::FreezeStore,
            Self::LoggingRenewal => kind == Kind::BlockSubscriber,
            Self::UnfencedResult => kind == Kind::PauseClient,
            Self::NoGrace => kind == Kind::Flush,
            _ => !matches!(
                kind,
                Kind::FreezeStore | Kind::BlockSubscriber | Kind::Flush | Kind::WipeServer
            ),
        }
    }
}

pub(super) struct BrokenLock {
    pub(super) token: u64,
    ticket: Ticket,
    valid_until: Arc<Mutex<Instant>>,
    renewal: JoinHandle<()>,
}

#[derive(Clone)]
struct Ticket {
    connection: MultiplexedConnection,
    key: String,
    id: u64,
    ttl: Duration,
    flaw: Flaw,
}

impl BrokenLock {
    /// Polls that many times. `None` if the key stays held or the store fails.
    pub(super) async fn acquire(
        url: &str,
        key: &str,
        ttl: Duration,
        flaw: Flaw,
        tries: usize,
    ) -> Option<Self> {
        let patient = AsyncConnectionConfig::new().set_response_timeout(Some(3 * ttl));
        // A greeting would sit out the very delay that should hit the grant.
        let info = url.into_connection_info().ok()?;
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let client = Client::open(info.set_redis_settings(settings)).ok()?;
        let connection = client.get_multiplexed_async_connection_with_config(&patient);
        let ticket = Ticket {
            connection: connection.await.ok()?,
            key: format!("{NAMESPACE}:{key}"),
            id: fastrand::u64(..),
            ttl,
            flaw,
        };
        let take = "if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then return 0 end \
            local time = redis.call('TIME') return time[1] * 1000000 + time[2]";
        // No try waits for the reply to an earlier one. Otherwise a slow link would carry a single try,
        // which seldom wins, and a run could end without ever delaying a grant.
        let tries = stream::iter(0..tries).then(|_| sleep(Duration::from_millis(2)));
        let mut replies = pin!(tries.map(|()| ticket.run(take)).buffered(TRIES));
        let (token, until) = loop {
            if let grant @ (1.., _) = replies.next().await?? {
                break grant;
            }
        };
        let valid_until = Arc::new(Mutex::new(until));
        Some(Self {
            token: if flaw == Flaw::RepeatedToken {
                token / 1_000_000
            } else {
                token
            },
            renewal: tokio::spawn(ticket.clone().renew(valid_until.clone())),
            ticket: ticket.clone(),
            valid_until,
        })
    }

    pub(super) fn is_valid(&self) -> bool {
        self.ticket.flaw == Flaw::NoRenewal || Instant::now() < *self.valid_until.lock().unwrap()
    }

    pub(super) async fn release(self) {
        self.renewal.abort();
        let script = match self.ticket.flaw {
            Flaw::AnyOwnerRelease => "return redis.call('DEL', KEYS[1])",
            _ => "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0",
        };
        self.ticket.run(script).await;
    }
}

impl Ticket {
    /// The script's number, and until when a lease that it confirmed is trusted.
    async fn run(&self, script: &str) -> Option<(u64, Instant)> {
        let (mut eval, sent) = (redis::cmd("EVAL"), Instant::now());
        eval.arg(script).arg(1).arg(&self.key).arg(self.id);
        eval.arg(self.ttl.as_millis() as u64);
        let reply = eval.query_async(&mut self.connection.clone()).await.ok()?;
        let start = if self.flaw == Flaw::LeaseFromReply {
            Instant::now()
        } else {
            sent
        };
        Some((reply, start + self.ttl * 9 / 10))
    }

    async fn renew(self, valid_until: Arc<Mutex<Instant>>) {
        let extend = "return redis.call('GET', KEYS[1]) == ARGV[1] \
            and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0";
        if self.flaw == Flaw::NoRenewal {
            return;
        }
        loop {
            sleep(self.ttl / 3).await;
            if self.flaw == Flaw::LoggingRenewal {
                tracing::info!(self.key, "renewing");
            }
            if let Some((1, until)) = self.run(extend).await {
                *valid_until.lock().unwrap() = until;
            }
        }
    }
}

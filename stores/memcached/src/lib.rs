//! `memcached://`, best effort: a record per key, written with `add` and `cas` on the client's clock.
//! Eviction or a restart forgets a holder.

mod connection;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sha2::{Digest, Sha256};

use self::connection::Connection;
use lock_store::LockInfo;
use lock_store::{
    Context, Diagnosis, Host, Op, Record, Reply, SharedConnection, Store, StoreError, StoreResult,
    StoreUrl, Ticket, Warning, timed, unix_micros,
};

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const LONGEST_NAME: usize = 250;

/// A free record stays this long as the key's mark, which covers a client whose clock is behind.
const SWEEP_AFTER: Duration = Duration::from_secs(600);

/// memcached reads a longer lifetime as a date.
const LONGEST_SECONDS: u64 = 30 * 24 * 3600;

/// How many keys are being renewed at a time.
const KEYS_AT_ONCE: usize = 1024;

struct MemcachedStore {
    link: SharedConnection<Session>,
    context: Context,
    sweep_after: Duration,
}

struct Session {
    connection: Connection,
    /// Writers that have lost a race take turns, or each round would let only one of them through.
    /// They belong to the connection, so that a silent one holds up nobody on the next.
    turns: [tokio::sync::Mutex<()>; 64],
    hasher: RandomState,
}

/// Connects to the store that the URL names.
pub async fn connect(mut url: StoreUrl, context: Context) -> StoreResult<Arc<dyn Store>> {
    let sweep_after = url.take_duration("sweep_after")?.unwrap_or(SWEEP_AFTER);
    if !(1..=86_400).contains(&sweep_after.as_secs()) {
        return Err(StoreError::refused(
            "the option `sweep_after` must be 1s to 24h",
        ));
    }
    url.finish()?;
    let is_plain = !url.scheme.contains('+') && url.path.trim_matches('/').is_empty();
    let host = match &url.hosts(11211)?[..] {
        [host] if is_plain => host.clone(),
        _ => {
            return Err(StoreError::refused(
                "write memcached://host:port (best effort) with one server and no path: servers share no locks",
            ));
        }
    };
    let login = match (url.user, url.password) {
        (Some(user), Some(password)) => Some(format!("{user} {password}")),
        (None, None) => None,
        _ => {
            return Err(StoreError::refused(
                "give both a user and a password: memcached://user:password@host",
            ));
        }
    };
    let link = SharedConnection::new(move || Session::open(host.clone(), login.clone()));
    link.call(|_| async { Ok(()) }).await?;
    Ok(Arc::new(MemcachedStore {
        link,
        context,
        sweep_after,
    }))
}

impl Session {
    async fn open(host: Host, login: Option<String>) -> StoreResult<Self> {
        let connection = Connection::open(&host).await?;
        if let Some(credentials) = login {
            connection.log_in(&credentials).await?;
        }
        let settings = connection.stats("settings").await?;
        if settings.get("cas_enabled").is_some_and(|on| on == "no") {
            return Err(StoreError::refused(
                "locks need `cas`: start memcached without --disable-cas (-C)",
            ));
        }
        Ok(Self {
            connection,
            turns: std::array::from_fn(|_| Default::default()),
            hasher: RandomState::new(),
        })
    }

    /// Applies operations on one key in one write, and answers each in order.
    async fn update(
        &self,
        key: &str,
        ops: &[Op],
        store: &MemcachedStore,
    ) -> StoreResult<Vec<Reply>> {
        let context = &store.context;
        let name = item_name(&context.qualify(key));
        let mut turn = None;
        loop {
            let item = self.connection.get(&name).await?;
            let record = item
                .as_ref()
                .map_or(Some(Record::default()), |item| Record::decode(&item.data));
            let Some(mut record) = record else {
                return Ok(ops.iter().map(Op::reply_if_foreign).collect());
            };
            let now = unix_micros();
            let outcomes: Vec<_> = ops.iter().map(|op| record.apply(op, now)).collect();
            let changed = outcomes.iter().any(|outcome| outcome.changed);
            let version = item.map(|item| item.version);
            if changed && version.is_none() {
                // An `add` can land however late, after newer grants have come and gone. So it carries
                // no ticket, and only a `cas` grants.
                let (seconds, empty) = (lifetime(0, store.sweep_after), Record::default().encode());
                self.connection.swap(&name, None, seconds, &empty).await?;
                continue;
            }
            let seconds = lifetime(record.ends().saturating_sub(now), store.sweep_after);
            if !changed
                || self
                    .connection
                    .swap(&name, version, seconds, &record.encode())
                    .await?
            {
                let wake = outcomes.iter().flat_map(|outcome| &outcome.wake);
                wake.for_each(|id| context.wakeups.wake(id));
                return Ok(outcomes.iter().map(|outcome| outcome.reply).collect());
            }
            if turn.is_none() {
                let index = self.hasher.hash_one(&name) as usize % self.turns.len();
                turn = Some(self.turns[index].lock().await);
            }
        }
    }

    async fn diagnose(&self) -> StoreResult<Diagnosis> {
        let stats = self.connection.stats("").await?;
        let time = stats.get("time").and_then(|time| time.parse::<u32>().ok());
        let clock_skew =
            time.and_then(|time| Diagnosis::skew_of(u64::from(time) * 1_000_000 + 500_000));
        let mut warnings = vec![Warning {
            problem: "memcached is best effort: a restart or a flush forgets every holder, and leases follow the clients' clocks".into(),
            fix: "use another store for locks that guard data, and keep the clients' clocks in step".into(),
        }];
        let settings = self.connection.stats("settings").await?;
        if settings.get("evictions").is_some_and(|on| on == "on") {
            warnings.push(Warning {
                problem: "the server evicts items when it is full, held locks included".into(),
                fix: "give locks a server of their own, started with --disable-evictions (-M)"
                    .into(),
            });
        }
        let version = stats.get("version").map_or("", String::as_str);
        Ok(Diagnosis {
            server: Some(format!(
                "memcached {} (best effort)",
                version.escape_debug()
            )),
            clock_skew,
            warnings,
        })
    }
}

impl MemcachedStore {
    async fn update(&self, key: &str, ops: &[Op], patience: Duration) -> StoreResult<Vec<Reply>> {
        let update = |session: Arc<Session>| async move { session.update(key, ops, self).await };
        self.link.call_within(patience, update).await
    }
}

impl Store for MemcachedStore {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        let key = op.key().clone();
        async move { Ok(self.update(&key, &[op], patience).await?[0]) }.boxed()
    }

    fn renew(
        &self,
        tickets: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
        let mut by_key: HashMap<Arc<str>, (Vec<usize>, Vec<Op>)> = HashMap::new();
        for (index, op) in tickets.into_iter().map(Op::Renew).enumerate() {
            let (indices, ops) = by_key.entry(op.key().clone()).or_default();
            indices.push(index);
            ops.push(op);
        }
        let renew = move |(key, (indices, ops)): (Arc<str>, (Vec<usize>, Vec<Op>))| async move {
            let replies = match self.update(&key, &ops, patience).await {
                Ok(replies) => replies.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error); ops.len()],
            };
            stream::iter(indices.into_iter().zip(replies))
        };
        let renewals = stream::iter(by_key).map(renew);
        renewals.buffer_unordered(KEYS_AT_ONCE).flatten().boxed()
    }

    fn list<'a>(&'a self, _: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        ready(Err(StoreError::unsupported(
            "memcached (best effort) cannot list its keys",
        )))
        .boxed()
    }

    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        timed(
            self.link
                .call(|session| async move { session.diagnose().await }),
        )
        .boxed()
    }
}

/// A name that memcached accepts. No escaped name starts with `%%`, so none equals a hashed one.
fn item_name(name: &str) -> String {
    let escaped = utf8_percent_encode(name, ESCAPED).to_string();
    match escaped.len() <= LONGEST_NAME {
        true => escaped,
        false => format!("%%{:x}", Sha256::digest(name)),
    }
}

/// How many seconds memcached must keep a record whose tickets end in `micros`, or 0 for no limit.
fn lifetime(micros: u64, sweep_after: Duration) -> u64 {
    let needed = Duration::from_micros(micros).saturating_add(sweep_after);
    // One second to round up, and one because the server's clock only ticks once a second.
    let seconds = needed.as_secs().saturating_add(2);
    if seconds > LONGEST_SECONDS {
        0
    } else {
        seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_outlives_its_tickets_and_its_lifetime_is_never_a_date() {
        assert_eq!(lifetime(1_900_000, Duration::ZERO), 3);
        assert_eq!(lifetime(30_000_000, SWEEP_AFTER), 632);
        assert_eq!(lifetime(LONGEST_SECONDS * 1_000_000, SWEEP_AFTER), 0);
        assert_eq!(lifetime(u64::MAX, Duration::MAX), 0);
    }
}

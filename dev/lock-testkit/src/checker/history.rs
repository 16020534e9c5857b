//! What happened in a run. Times are on this machine's monotonic clock, which all processes share.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::kind::Kind;

pub(super) const CLIENTS: usize = 5;
pub(super) const NAMESPACE: &str = "checker";
/// Starts every key of the load.
pub(super) const PREFIX: &str = "load:";
/// Every other call wants this key. The rest have a key each.
pub(super) const HOT: &str = "load:hot";
/// The keys of the mixed workload.
pub(super) const KEYS: [&str; 3] = ["a", "b", "c"];

/// Calls that remember come back to a key for this long, so that it is asked for before and after a pause.
pub(super) const KEY_IN_USE: Duration = Duration::from_secs(6);

pub(super) fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    time.try_into().expect("the clock is past zero")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Mode {
    Exclusive,
    Shared,
    Permits(u32),
}

/// One key of one lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Hold {
    pub(super) client: usize,
    pub(super) key: String,
    pub(super) mode: Mode,
    pub(super) token: u64,
    pub(super) asked: Duration,
    /// Read after the grant.
    pub(super) from: Duration,
    /// Read before the last `check` that passed. So the lease was valid from `from` until then.
    pub(super) until: Duration,
}

impl Hold {
    pub(super) fn is_load(&self) -> bool {
        self.key.starts_with(PREFIX)
    }
}

/// A line of a client's output.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    Granted {
        lease: u64,
        holds: Vec<Hold>,
    },
    Valid {
        lease: u64,
        at: Duration,
    },
    /// A call of the load has returned. It had a long ttl, and this key to itself.
    Returned(String),
    /// A lease was lost within this time, while the client's subscriber was blocked.
    Lapsed(Range<Duration>),
    /// A call has waited in vain for this key alone.
    Waited(String, Range<Duration>),
    /// A body that is to be remembered has had its side effect.
    Ran {
        key: String,
        asked: Duration,
        is_rerun: bool,
    },
    /// A call that remembers has returned this value.
    Got {
        key: String,
        asked: Duration,
        value: u64,
    },
    /// `lock_sqlx::fence` has refused a stale lease.
    Refused,
    /// A result that no fault explains.
    Wrong(String),
}

/// The promises that a fault suspends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Voids {
    Nothing,
    /// The store may forget a holder that stays cut off through its grace, while nobody waits for the key.
    CutOffHolders,
    /// It may forget any holder.
    Holders,
    /// And its tokens may start again.
    Tokens,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    /// `None` if it struck the servers.
    pub(super) client: Option<usize>,
    pub(super) victim: String,
    pub(super) voids: Voids,
    pub(super) from: Duration,
    /// When the healing began.
    pub(super) until: Duration,
    /// Leases that were asked for after this are held to every promise.
    pub(super) voids_until: Duration,
}

/// A write that the resource acknowledged: one more than the writer had read.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub(super) key: String,
    pub(super) token: u64,
    pub(super) value: u64,
    pub(super) at: Duration,
}

/// What a call that remembers has done or got, and the time from its start until that was reported.
pub(super) type Call<T> = (String, Range<Duration>, T);

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) holds: Vec<Hold>,
    pub(super) faults: Vec<Fault>,
    /// In the resource's order.
    pub(super) writes: Vec<Write>,
    pub(super) refused_writes: usize,
    pub(super) wrongs: Vec<(Duration, String)>,
    /// The keys of [`Event::Returned`].
    pub(super) returned: Vec<String>,
    pub(super) lapses: Vec<(usize, Range<Duration>)>,
    pub(super) waits: Vec<(usize, String, Range<Duration>)>,
    /// Each side effect, and whether its run knew of an interrupted one.
    pub(super) runs: Vec<Call<bool>>,
    pub(super) values: Vec<Call<u64>>,
    /// Each lease's part of `holds`.
    leases: HashMap<u64, Range<usize>>,
}

impl History {
    pub(super) fn record(&mut self, client: usize, event: Event) {
        match event {
            Event::Granted { lease, holds } => {
                let start = self.holds.len();
                self.holds.extend(holds);
                self.leases.insert(lease, start..self.holds.len());
            }
            Event::Valid { lease, at } => {
                let holds = &mut self.holds[self.leases[&lease].clone()];
                holds.iter_mut().for_each(|hold| hold.until = at);
            }
            Event::Ran {
                key,
                asked,
                is_rerun,
            } => self.runs.push((key, asked..now(), is_rerun)),
            Event::Got { key, asked, value } => self.values.push((key, asked..now(), value)),
            Event::Refused => self.refused_writes += 1,
            Event::Returned(key) => self.returned.push(key),
            Event::Waited(key, time) => self.waits.push((client, key, time)),
            Event::Lapsed(time) => self.lapses.push((client, time)),
            Event::Wrong(what) => self
                .wrongs
                .push((now(), format!("client {client}: {what}"))),
        }
    }

    /// Those of the mixed workload.
    pub(super) fn grants(&self) -> usize {
        self.leases.len() - self.load().count()
    }

    pub(super) fn load(&self) -> impl Iterator<Item = &Hold> {
        self.holds.iter().filter(|hold| hold.is_load())
    }

    /// The first grant after `time` that `matches`.
    pub(super) fn granted_since(
        &self,
        time: Duration,
        matches: impl Fn(&Hold) -> bool,
    ) -> Option<Duration> {
        let since = self
            .holds
            .iter()
            .filter(|hold| hold.from > time && matches(hold));
        since.map(|hold| hold.from).min()
    }
}

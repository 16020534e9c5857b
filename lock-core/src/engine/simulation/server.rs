//! The one server of a schedule: its data, its clock, its pace, and the trace of all that it did.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write as _};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::network::Link;
use lock_store::epoch::Epoch;
use lock_store::note::Note;
use lock_store::sync::Mutex;
use lock_store::{LockInfo, Record, Wakeups};

/// The clock at the start, in microseconds.
const START: u64 = 1_800_000_000_000_000;

/// How the lockers use the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It applies the rules itself and can forget, as Redis does.
    Rules,
    /// It checks a write's version and time and can forget, as a SQL database does.
    Table,
    /// It checks only the version, and its time may lag: a `SwapStore`.
    Swap,
}

/// A mistake for the referee to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    OverstatesTtl,
    IgnoresVersions,
    HasNoGrace,
    RepeatsTokens,
    /// A waiter that has once been refused is refused for good.
    StarvesWaiters,
    FailsRenewals,
    /// A result is stored whatever note stands.
    UnfencedResults,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    pub(super) kind: Kind,
    /// Whether waiters are told of their turn.
    pub(super) pushes: bool,
    /// What a request takes of the server's time.
    pub(super) cost: Duration,
    /// The pace of its clock.
    pub(super) drift: f64,
    pub(super) flaw: Option<Flaw>,
}

#[derive(Clone, Default)]
pub(super) struct Data {
    pub(super) records: BTreeMap<String, Record>,
    pub(super) epoch: Option<Epoch>,
    /// With their expiries.
    pub(super) notes: BTreeMap<String, (Note, u64)>,
    /// With their versions and `free_at`.
    pub(super) rows: BTreeMap<String, (String, i64, i64)>,
}

pub(super) struct Server {
    pub(super) setup: Setup,
    pub(super) data: Mutex<Data>,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    restarts: u32,
    set_back: Duration,
    busy_until: Instant,
    requests: u64,
    lockers: Vec<(Arc<str>, Weak<Wakeups>, Weak<Link>)>,
    trace: Option<String>,
}

impl Server {
    pub(super) fn new(setup: Setup, is_traced: bool) -> Arc<Self> {
        Arc::new(Self {
            setup,
            data: Mutex::default(),
            started: Instant::now(),
            state: Mutex::new(State {
                restarts: 0,
                set_back: Duration::ZERO,
                busy_until: Instant::now(),
                requests: 0,
                lockers: Vec::new(),
                trace: is_traced.then(String::new),
            }),
        })
    }

    pub(super) fn has(&self, flaw: Flaw) -> bool {
        self.setup.flaw == Some(flaw)
    }

    pub(super) fn now(&self) -> u64 {
        let passed = self.started.elapsed().mul_f64(self.setup.drift);
        START + passed.as_micros() as u64 - self.state.lock().set_back.as_micros() as u64
    }

    /// How far a reading of the clock is behind, as on a cluster whose clocks differ.
    pub(super) fn lag(&self, most: Duration) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.requests());
        hasher.finish() % most.as_micros() as u64
    }

    pub(super) fn set_clock_back(&self, by: Duration) {
        self.state.lock().set_back += by;
    }

    pub(super) fn identity(&self) -> String {
        self.state.lock().restarts.to_string()
    }

    pub(super) fn restart_with(&self, data: Data) {
        self.note(0, &"the server forgets");
        *self.data.lock() = data;
        self.state.lock().restarts += 1;
    }

    pub(super) fn freeze(&self, time: Duration) {
        self.state.lock().busy_until = Instant::now() + time;
    }

    pub(super) async fn wait_for_turn(&self) {
        let (now, turn) = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            state.requests += 1;
            state.busy_until = state.busy_until.max(now) + self.setup.cost;
            (now, state.busy_until)
        };
        if turn >= now + Duration::from_millis(1) {
            sleep_until(turn).await;
        }
    }

    pub(super) fn requests(&self) -> u64 {
        self.state.lock().requests
    }

    pub(super) fn subscribe(&self, client: &Arc<str>, wakeups: &Arc<Wakeups>, link: &Arc<Link>) {
        let locker = (
            client.clone(),
            Arc::downgrade(wakeups),
            Arc::downgrade(link),
        );
        self.state.lock().lockers.push(locker);
    }

    pub(super) fn wake(&self, id: &str) {
        let state = self.state.lock();
        let mut lockers = state.lockers.iter().filter(|_| self.setup.pushes);
        if let Some((_, wakeups, link)) = lockers.find(|(client, ..)| id.starts_with(&**client))
            && let Some(wakeups) = wakeups.upgrade()
            && let Some(delay) = link.upgrade().and_then(|link| link.push_delay())
        {
            let id = id.to_owned();
            tokio::spawn(async move {
                sleep(delay).await;
                wakeups.wake(&id);
            });
        }
    }

    /// A key's holders, and the number of its tickets.
    pub(super) fn look_at(&self, key: &str) -> (Vec<LockInfo>, usize) {
        let (name, data, now) = (format!("lock:{key}"), self.data.lock(), self.now());
        let row = data.rows.get(&name);
        let row = row.and_then(|(record, ..)| Record::decode(record.as_bytes()));
        let record = row.as_ref().or(data.records.get(&name));
        record.map_or((Vec::new(), 0), |record| {
            let live = record.tickets.iter().filter(|entry| entry.ends() > now);
            (record.holders(key, now), live.count())
        })
    }

    pub(super) fn note(&self, locker: u64, event: &dyn Debug) {
        if let Some(trace) = &mut self.state.lock().trace {
            let time = self.started.elapsed().as_millis();
            writeln!(trace, "{time:>6} ms, locker {locker}: {event:?}").unwrap();
        }
    }

    pub(super) fn trace(&self) -> String {
        self.state.lock().trace.clone().unwrap_or_default()
    }
}

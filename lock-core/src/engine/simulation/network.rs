//! The way from one locker to the store.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::time::{Instant, sleep};

use crate::LockInfo;
use lock_store::sync::Mutex;
use lock_store::{Context, Op, PATIENT, Reply, Store, StoreError, StoreResult};
use lock_store_local::memory::Memory;

/// The longest that an operation is held back.
pub(super) const LATEST: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
pub(super) struct Weather {
    /// Operations and replies are delayed or dropped, singly and in outages.
    pub(super) faults: bool,
    /// An operation may arrive a second time, long after it was answered.
    pub(super) echoes: bool,
    /// A bug for the referee to find: the store adds this to the ttl in its replies.
    pub(super) overstates: Duration,
}

pub(super) struct Network {
    store: Arc<dyn Store>,
    state: Mutex<State>,
}

struct State {
    weather: Weather,
    rng: Rng,
    silent_until: Instant,
}

/// What becomes of one operation.
enum Fate {
    Refused,
    /// It arrives after the first delay, and its reply after the second.
    Answered(Duration, Duration),
    /// It may arrive, and the caller hears nothing or, after `reset`, an error.
    Unanswered {
        arrival: Option<Duration>,
        reset: Option<Duration>,
    },
}

impl State {
    fn delay(&mut self) -> Duration {
        let most = match self.rng.u8(..20) {
            0 if self.weather.faults => LATEST.as_millis() as u64,
            1 | 2 if self.weather.faults => 400,
            _ => 5,
        };
        Duration::from_millis(self.rng.u64(..most))
    }

    fn late(&mut self) -> Duration {
        LATEST.mul_f64(self.rng.f64().powi(3))
    }

    fn fate(&mut self) -> Fate {
        let (now, faults) = (Instant::now(), self.weather.faults);
        if faults && self.rng.u8(..40) == 0 {
            self.silent_until = now + self.late();
        }
        match self.rng.u8(..20) {
            0 if faults => Fate::Refused,
            draw if faults && (draw == 1 || now < self.silent_until) => Fate::Unanswered {
                arrival: self.rng.bool().then(|| self.late()),
                reset: self.rng.bool().then(|| self.delay()),
            },
            _ => Fate::Answered(self.delay(), self.delay()),
        }
    }
}

impl Network {
    pub(super) fn new(memory: &Arc<Memory>, context: &Context, weather: Weather, rng: Rng) -> Self {
        Self {
            store: memory.store(context.clone()),
            state: Mutex::new(State {
                weather,
                rng,
                silent_until: Instant::now(),
            }),
        }
    }

    pub(super) fn heal(&self) {
        let weather = &mut self.state.lock().weather;
        (weather.faults, weather.echoes) = (false, false);
    }

    /// A task of its own, because a request that was sent arrives whether or not anyone still waits.
    fn send(&self, op: &Op, delay: Duration) -> tokio::task::JoinHandle<StoreResult<Reply>> {
        let (store, op) = (self.store.clone(), op.clone());
        tokio::spawn(async move {
            sleep(delay).await;
            store.apply(op, PATIENT).await
        })
    }
}

impl Store for Network {
    fn apply(&self, op: Op, _: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        let mut state = self.state.lock();
        if state.weather.echoes && state.rng.u8(..10) == 0 {
            self.send(&op, state.late());
        }
        let overstated = state.weather.overstates;
        match state.fate() {
            Fate::Refused => ready(Err(StoreError::not_applied("refused"))).boxed(),
            Fate::Answered(there, back) => {
                let sent = self.send(&op, there);
                Box::pin(async move {
                    let mut reply = sent.await.unwrap()?;
                    sleep(back).await;
                    if let Reply::Held { ttl, .. } = &mut reply {
                        *ttl += overstated;
                    }
                    Ok(reply)
                })
            }
            Fate::Unanswered { arrival, reset } => {
                drop(arrival.map(|delay| self.send(&op, delay)));
                match reset {
                    Some(delay) => sleep(delay)
                        .map(|()| Err(StoreError::unknown("reset")))
                        .boxed(),
                    None => pending().boxed(),
                }
            }
        }
    }

    fn holders<'a>(&'a self, key: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.list(key)
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.store.list(prefix)
    }
}

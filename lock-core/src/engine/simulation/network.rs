//! The way from one locker to the server, and the pauses of that locker's process.

use std::fmt::Debug;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use super::ms;
use super::server::Server;
use lock_store::sync::Mutex;
use lock_store::{StoreError, StoreResult};

/// The longest that a request is held back.
pub(super) const LATEST: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weather {
    /// The time to the server, and as much back.
    pub(super) distance: Duration,
    /// What each reply takes on top of that.
    pub(super) lag: Duration,
    /// Requests and replies are delayed or dropped, singly and in outages.
    pub(super) is_stormy: bool,
    /// A request may arrive a second time, long after it was answered.
    pub(super) echoes: bool,
}

pub(super) struct Link {
    pub(super) server: Arc<Server>,
    number: u64,
    state: Mutex<State>,
}

struct State {
    weather: Weather,
    rng: Rng,
    silent_until: Instant,
    paused_until: Instant,
}

/// What becomes of one request.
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
            0 if self.weather.is_stormy => LATEST - self.weather.distance,
            1 | 2 if self.weather.is_stormy => ms(400),
            _ => ms(2),
        };
        self.weather.distance + ms(self.rng.u64(..most.as_millis() as u64))
    }

    fn late(&mut self) -> Duration {
        LATEST.mul_f64(self.rng.f64().powi(3))
    }

    fn fate(&mut self) -> Fate {
        let (now, is_stormy) = (Instant::now(), self.weather.is_stormy);
        if is_stormy && self.rng.u8(..40) == 0 {
            self.silent_until = now + self.late();
        }
        match self.rng.u8(..20) {
            0 if is_stormy => Fate::Refused,
            draw if is_stormy && (draw == 1 || now < self.silent_until) => Fate::Unanswered {
                arrival: self.rng.bool().then(|| self.late()),
                reset: self.rng.bool().then(|| self.delay()),
            },
            _ => Fate::Answered(self.delay(), self.delay() + self.weather.lag),
        }
    }
}

impl Link {
    pub(super) fn new(server: &Arc<Server>, number: u64, weather: Weather, rng: Rng) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            server: server.clone(),
            number,
            state: Mutex::new(State {
                weather,
                rng,
                silent_until: now,
                paused_until: now,
            }),
        })
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Weather)) {
        change(&mut self.state.lock().weather);
    }

    /// Stops the process's tasks, and all that it sends and hears.
    pub(super) fn pause(&self, time: Duration) {
        self.server.note(self.number, &("paused", time));
        self.state.lock().paused_until = Instant::now() + time;
    }

    /// When the pause ends, if there is one.
    fn pause_end(&self) -> Option<Instant> {
        Some(self.state.lock().paused_until).filter(|&end| end > Instant::now())
    }

    /// Polls the work only while the process runs.
    pub(super) async fn in_process<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let until_paused = poll_fn(|cx| match self.pause_end() {
                Some(end) => Poll::Ready(Err(end)),
                None => work.as_mut().poll(cx).map(Ok),
            });
            match until_paused.await {
                Ok(output) => return output,
                Err(end) => sleep_until(end).await,
            }
        }
    }

    /// How long a wake-up takes, unless it is lost.
    pub(super) fn push_delay(&self) -> Option<Duration> {
        let fate = self.state.lock().fate();
        match fate {
            Fate::Answered(delay, _) if self.pause_end().is_none() => Some(delay),
            _ => None,
        }
    }

    /// Has the server carry out a request.
    pub(super) async fn call<T: Debug + Send + 'static>(
        &self,
        request: impl Fn(&Server) -> T + Send + Sync + 'static,
    ) -> StoreResult<T> {
        self.in_process(async {}).await;
        let (request, number) = (Arc::new(request), self.number);
        // A task of its own, because a request that was sent arrives whether or not anyone still waits.
        let send = |delay| {
            let (server, request) = (self.server.clone(), request.clone());
            tokio::spawn(async move {
                sleep(delay).await;
                server.wait_for_turn().await;
                let reply = request(&server);
                server.note(number, &reply);
                reply
            })
        };
        let fate = {
            let mut state = self.state.lock();
            if state.weather.echoes && state.rng.u8(..10) == 0 {
                send(state.late());
            }
            state.fate()
        };
        let reply = async {
            match fate {
                Fate::Refused => Err(StoreError::not_applied("refused")),
                Fate::Answered(there, back) => {
                    let reply = send(there).await.map_err(StoreError::unknown)?;
                    sleep(back).await;
                    Ok(reply)
                }
                Fate::Unanswered { arrival, reset } => {
                    drop(arrival.map(send));
                    match reset {
                        Some(delay) => sleep(delay).await,
                        None => pending().await,
                    }
                    Err(StoreError::unknown("reset"))
                }
            }
        };
        self.in_process(reply).await
    }
}

//! The workloads, which run in a child process so that its CPU and memory are the client's alone.
//!
//! `peers` compiles this file too, so every Rust contender runs the same code.

use std::future::ready;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, JoinSet};

pub(crate) const TTL: Duration = Duration::from_secs(30);
/// How long after its planned end a job is given up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Releases a kept lock, and tells whether it was still held.
pub(crate) type Kept = Box<dyn FnOnce() -> BoxFuture<'static, bool> + Send>;

/// One client of a contender. An error is a panic, which ends the run.
pub(crate) trait Lock: Sized + Send + Sync + 'static {
    async fn connect(url: &str) -> Self;

    /// Waits for the key, runs `section`, and awaits the release.
    fn with(
        &self,
        key: &str,
        section: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = ()> + Send;

    /// Takes the key for this ttl, and has it renewed.
    async fn keep(&self, _key: String, _ttl: Duration) -> Kept {
        panic!("this contender does not renew")
    }

    /// Takes the key within `wait` and releases it, and tells whether it was granted. It may fail.
    fn attempt(&self, _key: &str, _wait: Duration) -> impl Future<Output = bool> + Send {
        async { panic!("this contender runs no load") }
    }
}

/// One line of a client's input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Job {
    /// Each task takes and releases its own `keys`, in turn.
    Cycle {
        tasks: usize,
        keys: usize,
    },
    /// All `tasks` of each client want one key, and hold it for `section`.
    Contend {
        clients: usize,
        tasks: usize,
        section: Duration,
    },
    Keep {
        locks: usize,
        ttl: Duration,
    },
    /// Starts a call every `period`, whether or not the earlier ones have returned, until `Release`.
    Load {
        period: Duration,
        wait: Duration,
        one_key: bool,
    },
    /// Two threads start calls for new keys, and drop each after one poll.
    Abandon,
    /// Counts the grants of the load, if there is one.
    Idle,
    /// Releases what was kept. Stops the load, and waits until its calls have returned.
    Release,
}

/// One line of a client's output. Times are in seconds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outcome {
    pub(crate) seconds: f64,
    /// For each task, its grants within `seconds`.
    pub(crate) grants: Vec<f64>,
    /// Every wait, also those that ended after the round.
    pub(crate) waits: Vec<f64>,
    /// From the end of a section to the start of the next, where that is another client's.
    pub(crate) handoffs: Vec<f64>,
    pub(crate) lost: usize,
    pub(crate) cpu: f64,
    pub(crate) memory_kib: f64,
}

/// Answers jobs until the input ends.
pub(crate) fn serve<L: Lock>(url: &str) {
    let runtime = tokio::runtime::Runtime::new().expect("cannot start a runtime");
    let mut client = Client {
        url,
        locks: vec![Arc::new(runtime.block_on(L::connect(url)))],
        kept: Vec::new(),
        load: None,
    };
    for line in std::io::stdin().lines() {
        let (job, length): (Job, Duration) =
            serde_json::from_str(&line.expect("cannot read a job")).expect("not a job");
        let cpu_before = cpu();
        let run = async { tokio::time::timeout(length + PATIENCE, client.run(job, length)).await };
        let mut outcome = runtime.block_on(run).expect("the job is stuck");
        (outcome.cpu, outcome.memory_kib) = (cpu() - cpu_before, memory_kib());
        println!("{}", serde_json::json!(outcome));
    }
}

struct Client<'a, L> {
    url: &'a str,
    locks: Vec<Arc<L>>,
    kept: Vec<Kept>,
    load: Option<(Arc<Load>, JoinHandle<()>)>,
}

impl<L: Lock> Client<'_, L> {
    async fn run(&mut self, job: Job, length: Duration) -> Outcome {
        let mut outcome = Outcome {
            seconds: length.as_secs_f64(),
            ..Outcome::default()
        };
        // Contenders share a server, and must not meet.
        let prefix = std::process::id();
        match job {
            Job::Cycle { tasks, keys } => {
                return cycle(&self.locks[0], prefix, tasks, keys, length).await;
            }
            Job::Contend {
                clients,
                tasks,
                section,
            } => {
                while self.locks.len() < clients {
                    self.locks.push(Arc::new(L::connect(self.url).await));
                }
                return contend(&self.locks[..clients], prefix, tasks, section, length).await;
            }
            Job::Keep { locks, ttl } => {
                let keep = |n| self.locks[0].keep(format!("kept-{prefix}-{n}"), ttl);
                self.kept = stream::iter(0..locks)
                    .map(keep)
                    .buffer_unordered(64)
                    .collect()
                    .await;
            }
            Job::Load {
                period,
                wait,
                one_key,
            } => {
                let (load, lock) = (Arc::new(Load::default()), self.locks[0].clone());
                let calls = tokio::spawn(load.clone().run(lock, period, wait, one_key));
                self.load = Some((load, calls));
            }
            Job::Abandon => {
                let (lock, began) = (&self.locks[0], Instant::now());
                let abandon = |thread| {
                    for number in (0u64..).take_while(|_| began.elapsed() < length) {
                        let key = format!("{thread}-{number}");
                        lock.with(&key, async {}).now_or_never();
                    }
                };
                std::thread::scope(|threads| {
                    threads.spawn(|| abandon(1));
                    threads.spawn(|| abandon(2));
                });
            }
            Job::Idle => {
                let load = self.load.as_ref();
                let take_grants = || load.map(|(load, _)| load.grants.swap(0, Relaxed));
                let start = Instant::now();
                take_grants();
                tokio::time::sleep(length).await;
                outcome.grants.extend(take_grants().map(f64::from));
                outcome.seconds = start.elapsed().as_secs_f64();
            }
            Job::Release => {
                if let Some((load, calls)) = self.load.take() {
                    load.stopped.store(true, Relaxed);
                    calls.await.expect("the load failed");
                }
                let releases = stream::iter(self.kept.drain(..)).map(|release| release());
                outcome.lost = releases
                    .buffer_unordered(64)
                    .filter(|held| ready(!held))
                    .count()
                    .await;
            }
        }
        outcome
    }
}

async fn cycle<L: Lock>(
    lock: &Arc<L>,
    prefix: u32,
    tasks: usize,
    keys: usize,
    length: Duration,
) -> Outcome {
    let keys_of = |task| {
        (0..keys)
            .map(|n| format!("free-{prefix}-{task}-{n}"))
            .collect()
    };
    let keys: Vec<Vec<_>> = (0..tasks).map(keys_of).collect();
    let start = Instant::now();
    let tasks = keys.into_iter().map(|keys| {
        let lock = lock.clone();
        async move {
            let mut grants = 0;
            loop {
                lock.with(&keys[grants % keys.len()], ready(())).await;
                grants += 1;
                if start.elapsed() >= length {
                    return grants as f64;
                }
            }
        }
    });
    Outcome {
        grants: run_all(tasks).await,
        seconds: start.elapsed().as_secs_f64(),
        ..Outcome::default()
    }
}

#[derive(Default)]
struct Load {
    grants: AtomicU32,
    stopped: AtomicBool,
}

impl Load {
    async fn run<L: Lock>(
        self: Arc<Self>,
        lock: Arc<L>,
        period: Duration,
        wait: Duration,
        one_key: bool,
    ) {
        let (mut ticks, mut calls) = (tokio::time::interval(period), JoinSet::new());
        for number in (0..).take_while(|_| !self.stopped.load(Relaxed)) {
            ticks.tick().await;
            let key = format!("load-{:06}", if one_key { 0 } else { number });
            let (lock, asked) = (lock.clone(), Instant::now());
            // A backlog from an outage must not pass for speed.
            calls
                .spawn(async move { lock.attempt(&key, wait).await && asked.elapsed() < 2 * wait });
            while let Some(granted) = calls.try_join_next() {
                self.grants
                    .fetch_add(granted.expect("a call failed").into(), Relaxed);
            }
        }
        calls.join_all().await;
    }
}

/// What the hot key protects.
#[derive(Default)]
struct Room {
    occupied: bool,
    /// Which client was the last to leave, and when.
    left: Option<(usize, Instant)>,
    waits: Vec<f64>,
    handoffs: Vec<f64>,
}

impl Room {
    fn enter(&mut self, client: usize, asked: Instant) {
        assert!(
            !std::mem::replace(&mut self.occupied, true),
            "two holders at once"
        );
        self.waits.push(asked.elapsed().as_secs_f64());
        if let Some((_, left)) = self.left.filter(|&(last, _)| last != client) {
            self.handoffs.push(left.elapsed().as_secs_f64());
        }
    }

    fn leave(&mut self, client: usize) {
        (self.occupied, self.left) = (false, Some((client, Instant::now())));
    }
}

async fn contend<L: Lock>(
    locks: &[Arc<L>],
    prefix: u32,
    tasks: usize,
    section: Duration,
    length: Duration,
) -> Outcome {
    let room = Arc::new(Mutex::new(Room::default()));
    let end = Instant::now() + length;
    let tasks = (0..tasks * locks.len()).map(|task| {
        let client = task % locks.len();
        let (lock, room) = (locks[client].clone(), room.clone());
        async move {
            let (key, mut grants) = (format!("hot-{prefix}"), 0.0);
            loop {
                let asked = Instant::now();
                let visit = async {
                    room.lock().unwrap().enter(client, asked);
                    grants += f64::from(Instant::now() < end);
                    if !section.is_zero() {
                        // Tokio's timer would make two milliseconds of one.
                        let sleep =
                            tokio::task::spawn_blocking(move || std::thread::sleep(section));
                        sleep.await.expect("cannot sleep");
                    }
                    room.lock().unwrap().leave(client);
                };
                lock.with(&key, visit).await;
                if Instant::now() >= end {
                    return grants;
                }
            }
        }
    });
    let grants = run_all(tasks).await;
    let Room {
        waits, handoffs, ..
    } = std::mem::take(&mut *room.lock().unwrap());
    Outcome {
        seconds: length.as_secs_f64(),
        grants,
        waits,
        handoffs,
        ..Outcome::default()
    }
}

async fn run_all(
    tasks: impl Iterator<Item = impl Future<Output = f64> + Send + 'static>,
) -> Vec<f64> {
    let ended = join_all(tasks.map(tokio::spawn)).await;
    ended
        .into_iter()
        .map(|task| task.expect("a task failed"))
        .collect()
}

fn cpu() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The resident heap and stacks. Code is left out, as our binary has every store in it.
fn memory_kib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("cannot read /proc");
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok());
    kib.expect("/proc/self/status has no RssAnon")
}

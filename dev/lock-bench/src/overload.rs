//! The `flood-…`, `leases-…`, `dropped-…` and `readers-…` rows: more than a store or a key can bear.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::{LockError, Locker};
use lock_testkit::{Direction, Server, Store};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::child::Child;
use crate::client::{Job, PATIENCE, TTL};
use crate::options::Options;
use crate::table::Target::*;
use crate::table::{Line, Lines};

const IMPATIENT: Duration = Duration::from_millis(100);

/// The lockers of a flood.
pub(crate) struct Crowd {
    pub(crate) lockers: usize,
    /// Added to each round trip.
    pub(crate) distance: Duration,
    /// Whether the first server is killed.
    pub(crate) has_one_out: bool,
}

pub(crate) fn flood(options: &Options, store: Store, crowd: Crowd) -> Lines {
    let store = (store.start)()?;
    let route = store.route();
    route.each(|proxy| proxy.delay(Direction::Requests, crowd.distance));
    let url = match crowd.distance.is_zero() {
        true => store.url(),
        false => route.url.clone(),
    };
    let runtime = tokio::runtime::Runtime::new().expect("cannot start a runtime");
    let connect = || {
        runtime
            .block_on(Locker::connect(&url))
            .expect("cannot connect")
    };
    let count = crowd.lockers.div_ceil(options.shrink);
    let lockers: Vec<_> = (0..count).map(|_| connect()).collect();
    // Past a new server's grace.
    drop(runtime.block_on(lockers[0].lock("first").acquire()));
    if crowd.has_one_out {
        store.servers[0].kill();
    }
    let mut rounds = vec![("ours", Vec::new()), ("patient", Vec::new())];
    for round in 0..options.rounds.min(3) {
        for ((name, rounds), wait) in rounds.iter_mut().zip([IMPATIENT, PATIENCE]) {
            let key = format!("{name}-{round}");
            rounds.push(runtime.block_on(contend(&lockers, &key, wait, options.seconds)));
        }
    }
    Some(vec![
        Line::new("grants/s", &rounds, |round| round.0, RatioAtLeast(0.5)),
        Line::new("longest gap, s", &rounds, |round| round.1, Shown),
    ])
}

/// The rate of grants and the longest time without one, over six `second`s that follow four more.
async fn contend(lockers: &[Locker], key: &str, wait: Duration, second: Duration) -> (f64, f64) {
    let (granted, grants) = std::sync::mpsc::channel();
    let (stall, mut tasks) = (lockers[0].lock(key).acquire().await, JoinSet::new());
    for locker in lockers {
        let (request, granted) = (locker.lock(key).wait(wait), granted.clone());
        tasks.spawn(async move {
            loop {
                let note = |_| std::future::ready(Ok(granted.send(Instant::now())));
                let _: Result<_, LockError> = request.clone().run(note).await;
            }
        });
    }
    sleep(second).await;
    drop(stall);
    let (from, until) = (Instant::now() + 3 * second, Instant::now() + 9 * second);
    sleep(9 * second).await;
    tasks.shutdown().await;
    // Their tickets leave before the next round.
    sleep(3 * second).await;
    let counted = grants.try_iter().filter(|at| (from..until).contains(at));
    let times = Vec::from_iter([from].into_iter().chain(counted).chain([until]));
    let gap = times.windows(2).map(|pair| pair[1] - pair[0]).max();
    let rate = (times.len() - 2) as f64 / (until - from).as_secs_f64();
    (rate, gap.unwrap_or_default().as_secs_f64())
}

/// The most memory in MiB, over this many quarters of a `--seconds`.
fn most_memory(options: &Options, client: &mut Child, quarters: u32) -> f64 {
    let samples = (0..quarters).map(|_| client.run(Job::Idle, options.seconds / 4));
    samples.map(|it| it.memory_kib / 1024.0).fold(0.0, f64::max)
}

pub(crate) fn leases(options: &Options, store: Store, locks: usize) -> Lines {
    let store = (store.start)()?;
    let mut client = Child::start("ours", &store.url())?;
    let (locks, ttl) = (locks / options.shrink, TTL);
    client.run(Job::Keep { locks, ttl }, Duration::ZERO);
    let before = most_memory(options, &mut client, 48);
    store.servers.iter().for_each(Server::pause);
    let frozen = most_memory(options, &mut client, 32);
    store.servers.iter().for_each(Server::resume);
    let most = most_memory(options, &mut client, 128).max(frozen);
    let lost = client.run(Job::Release, Duration::ZERO).lost;
    let memory = vec![("ours", vec![most]), ("before", vec![before])];
    Some(vec![
        Line::once("lost", lost as f64, AtMost(0.0)),
        Line::new("most memory, MiB", &memory, |&it| it, RatioAtMost(2.0)),
    ])
}

pub(crate) fn dropped(options: &Options, store: Store) -> Lines {
    let store = (store.start)()?;
    let mut client = Child::start("ours", &store.url())?;
    client.run(Job::Cycle { tasks: 1, keys: 1 }, options.seconds);
    let memory = client.run(Job::Abandon, options.seconds * 6).memory_kib;
    Some(vec![Line::once(
        "memory, MiB",
        memory / 1024.0,
        AtMost(50.0),
    )])
}

#[tokio::main(flavor = "current_thread")]
async fn read(url: &str, readers: usize, hold: Duration) -> (f64, usize) {
    let locker = Locker::connect(url).await.expect("cannot connect");
    drop(locker.lock("first").acquire().await);
    let began = Instant::now();
    let read = |_| locker.lock("k").shared().wait(PATIENCE).acquire();
    let guards = join_all((0..readers).map(read)).await;
    let took = began.elapsed().as_secs_f64();
    sleep(hold).await;
    let checks = guards.into_iter().map(|guard| guard?.check());
    let failed = checks.filter(Result::is_err).count();
    locker.shutdown(PATIENCE).await;
    (took, failed)
}

pub(crate) fn readers(options: &Options, store: Store) -> Lines {
    let store = (store.start)()?;
    let (took, failed) = read(&store.url(), 10_000 / options.shrink, options.seconds * 35);
    Some(vec![
        Line::once("s until all hold", took, Shown),
        Line::once("refused or lost", failed as f64, AtMost(0.0)),
    ])
}

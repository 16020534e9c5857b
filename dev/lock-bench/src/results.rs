//! The `remember-…` rows: what a remembered result costs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join_all, ready};
use lock_core::{LockError, Locker};
use lock_testkit::servers::redis::REDIS;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use crate::child::Child;
use crate::client::{Job, Kept, Lock};
use crate::options::Options;
use crate::table::Target::*;
use crate::table::{Line, Lines};

const HOUR: Duration = Duration::from_secs(3600);
const RECEIPT: &str = "receipt-0f8fad5b-d9cb-469f-a165-70867728950e";

/// A cycle is a call whose result, after the first, is remembered.
pub(crate) struct Remembering(Locker, AtomicU64);

impl Lock for Remembering {
    async fn connect(url: &str) -> Self {
        Self(<Locker as Lock>::connect(url).await, 0.into())
    }

    async fn with(&self, key: &str, _: impl Future<Output = ()> + Send) {
        let body = |_| ready(Ok::<_, LockError>(RECEIPT.to_owned()));
        self.0
            .lock(key)
            .run_once(HOUR, body)
            .await
            .expect("cannot run");
    }

    /// Stores a new result.
    async fn keep(&self, _: String, _: Duration) -> Kept {
        let key = format!("new-{}", self.1.fetch_add(1, Relaxed));
        self.with(&key, async {}).await;
        Box::new(|| ready(true).boxed())
    }
}

/// A cycle is a `GET` of the same value, on one connection as ours has.
pub(crate) struct Get(MultiplexedConnection);

impl Lock for Get {
    async fn connect(url: &str) -> Self {
        let client = redis::Client::open(url).expect("not a URL");
        Self(
            client
                .get_multiplexed_async_connection()
                .await
                .expect("cannot connect"),
        )
    }

    async fn with(&self, key: &str, _: impl Future<Output = ()> + Send) {
        let mut connection = self.0.clone();
        let value: Option<String> = connection.get(key).await.expect("cannot read");
        if value.is_none() {
            let () = connection.set(key, RECEIPT).await.expect("cannot write");
        }
    }
}

/// The time from the end of the body until the last waiter has its value.
#[tokio::main]
async fn wait_for_value(url: &str, key: &str, waiters: usize, stay: Duration) -> f64 {
    let lockers = join_all((0..10).map(|_| <Locker as Lock>::connect(url))).await;
    let (ended, end) = std::sync::mpsc::channel();
    let call = |number: usize| {
        let (request, ended) = (lockers[number % lockers.len()].lock(key), ended.clone());
        let body = async move |_| {
            tokio::time::sleep(stay).await;
            ended.send(Instant::now()).expect("it is still wanted");
            Ok::<_, LockError>(number)
        };
        tokio::spawn(async move { request.run_once(HOUR, body).await.map(|_| Instant::now()) })
    };
    let times = join_all((0..=waiters).map(call)).await.into_iter();
    let last = times
        .map(|it| it.expect("it has panicked").expect("it has no value"))
        .max();
    let [ended] = Vec::from_iter(end.try_iter())[..] else {
        panic!("the body did not run once");
    };
    (last.unwrap_or(ended) - ended).as_secs_f64() * 1e3
}

pub(crate) fn waiters(options: &Options) -> Lines {
    let (store, waiters) = ((REDIS.start)()?, 1000 / options.shrink);
    let round =
        |round| wait_for_value(&store.url(), &format!("k{round}"), waiters, options.seconds);
    let rounds = vec![("ours", Vec::from_iter((0..options.rounds).map(round)))];
    Some(vec![Line::new(
        "ms until all have the value",
        &rounds,
        |&it| it,
        AtMost(100.0),
    )])
}

pub(crate) fn million(options: &Options) -> Lines {
    let store = (REDIS.start)()?;
    let mut client = Child::start("run_once", &store.url())?;
    let (locks, ttl, began) = (10_000 / options.shrink, HOUR, Instant::now());
    let run = |_| {
        client
            .run(Job::Keep { locks, ttl }, Duration::ZERO)
            .memory_kib
            / 1024.0
    };
    let memory = Vec::from_iter((0..100).map(run));
    let rate = (100 * locks) as f64 / began.elapsed().as_secs_f64();
    let memory = vec![
        ("ours", vec![memory[99]]),
        ("after a tenth", vec![memory[9]]),
    ];
    Some(vec![
        Line::new("memory, MiB", &memory, |&it| it, RatioAtMost(1.1)),
        Line::once("first runs/s", rate, Shown),
    ])
}

//! The rows of the table: their servers, contenders, workloads and targets.

use std::time::Duration;

use lock_testkit::servers::{
    etcd, kubernetes, local, memcached, minio, mongodb, mysql, postgres, redis, sqlite, zookeeper,
};
use lock_testkit::{Deployment, Server, Store};

use crate::child::{CRATES, CURATOR, Child, REDIS_PY};
use crate::client::{Job, Outcome, TTL};
use crate::contenders::REENTRIES;
use crate::options::Options;
use crate::overload::{Crowd, dropped, flood, leases, readers};
use crate::relay::{DELAY, Relay};
use crate::stats::{jain, median, quantile};
use crate::table::Target::{self, *};
use crate::table::{Line, Lines, Rounds};
use crate::{chart, followers, results, timeouts, transactions, waiters};

type Row = (&'static str, fn(&Options) -> Lines);

pub(crate) const ROWS: &[Row] = &[
    ("redis-1", |o| {
        let ratio = if o.delay { 0.97 } else { 0.6 };
        free(o, start(redis::REDIS)?, ON_REDIS, 1, RatioAtLeast(ratio))
    }),
    ("redis-64", |o| {
        let ratio = if o.delay { 1.2 } else { 0.9 };
        free(o, start(redis::REDIS)?, ON_REDIS, 64, RatioAtLeast(ratio))
    }),
    ("redis-hot", hot),
    ("redis-timeouts", timing_out),
    ("redis-held", held),
    ("redis-million", million),
    ("redis-blocking", |o| {
        free(
            o,
            start(redis::REDIS)?,
            &["blocking_run", REDIS_PY],
            1,
            Shown,
        )
    }),
    ("remember-64", replays),
    ("remember-waiters", results::waiters),
    ("remember-million", results::million),
    ("cluster-1", |o| cluster(o, 1)),
    ("cluster-3", |o| cluster(o, 3)),
    ("postgres-1", |o| {
        free(
            o,
            start(postgres::POSTGRES)?,
            ON_POSTGRES,
            1,
            RatioAtLeast(0.6),
        )
    }),
    ("postgres-64", |o| {
        free(
            o,
            start(postgres::POSTGRES)?,
            ON_POSTGRES,
            64,
            RatioAtLeast(2.0),
        )
    }),
    ("zookeeper-1", |o| {
        free(
            o,
            durable_zookeeper()?,
            &["ours", CURATOR],
            1,
            RatioAtLeast(1.0),
        )
    }),
    ("zookeeper-64", |o| {
        free(
            o,
            durable_zookeeper()?,
            &["ours", CURATOR],
            64,
            RatioAtLeast(1.2),
        )
    }),
    ("swap-kubernetes", |o| swap(o, kubernetes::KUBERNETES)),
    ("swap-mongodb", |o| swap(o, mongodb::MONGODB)),
    ("swap-s3", |o| swap(o, minio::MINIO)),
    ("handoff-memory", |o| handoff(o, start(local::MEMORY)?)),
    ("handoff-file", |o| handoff(o, start(local::FILE)?)),
    ("handoff-sqlite", |o| handoff(o, start(sqlite::SQLITE)?)),
    ("handoff-postgres", |o| {
        handoff(o, start(postgres::POSTGRES)?)
    }),
    ("handoff-pgbouncer", |o| {
        handoff_under(30.0, o, start(postgres::PGBOUNCER)?)
    }),
    ("handoff-mariadb", |o| handoff(o, start(mysql::MARIADB)?)),
    ("handoff-zookeeper", |o| handoff(o, durable_zookeeper()?)),
    ("handoff-etcd", |o| handoff(o, start(etcd::ETCD)?)),
    ("handoff-memcached", |o| {
        handoff(o, start(memcached::MEMCACHED)?)
    }),
    ("handoff-sentinel", |o| direct_handoff(o, redis::SENTINEL)),
    ("handoff-cluster", |o| direct_handoff(o, redis::CLUSTER)),
    ("handoff-redlock", |o| handoff(o, start(redis::REDLOCK)?)),
    ("transaction-postgres", postgres_transaction),
    ("transaction-mariadb", |o| {
        transaction(o, &start(mysql::MARIADB)?)
    }),
    ("transaction-sqlite", sqlite_transaction),
    ("follower-memory", |o| follower(o, local::MEMORY)),
    ("follower-file", |o| follower(o, local::FILE)),
    ("follower-sqlite", |o| follower(o, sqlite::SQLITE)),
    ("follower-redis", |o| follower(o, redis::REDIS)),
    ("follower-sentinel", |o| follower(o, redis::SENTINEL)),
    ("follower-cluster", |o| follower(o, redis::CLUSTER)),
    ("follower-redlock", |o| follower(o, redis::REDLOCK)),
    ("follower-postgres", |o| follower(o, postgres::POSTGRES)),
    ("follower-pgbouncer", |o| follower(o, postgres::PGBOUNCER)),
    ("follower-mariadb", |o| follower(o, mysql::MARIADB)),
    ("follower-zookeeper", |o| follower(o, zookeeper::ZOOKEEPER)),
    ("follower-etcd", |o| follower(o, etcd::ETCD)),
    ("follower-memcached", |o| follower(o, memcached::MEMCACHED)),
    ("flood-redis", |o| {
        flood(o, redis::REDIS, lockers(200, 10, false))
    }),
    ("flood-redlock", |o| {
        flood(o, redis::REDLOCK, lockers(100, 10, true))
    }),
    ("flood-postgres", |o| {
        flood(o, postgres::POSTGRES, lockers(100, 0, false))
    }),
    ("flood-mongodb", |o| {
        flood(o, mongodb::MONGODB, lockers(30, 0, false))
    }),
    ("leases-postgres", |o| {
        leases(o, postgres::POSTGRES, 100_000)
    }),
    ("leases-kubernetes", |o| {
        leases(o, kubernetes::KUBERNETES, 3000)
    }),
    ("leases-mongodb", |o| leases(o, mongodb::MONGODB, 3000)),
    ("dropped-redis", |o| dropped(o, redis::REDIS)),
    ("dropped-postgres", |o| dropped(o, postgres::POSTGRES)),
    ("readers-postgres", |o| readers(o, postgres::POSTGRES)),
    ("overhead", overhead),
    ("scale-waiters", |o| {
        scale(o, "waiters", 64, |n| (0, crowd(n)))
    }),
    ("scale-held", |o| {
        scale(o, "held locks", 1000, |n| {
            (n, Job::Cycle { tasks: 64, keys: 1 })
        })
    }),
    ("scale-keys", |o| {
        scale(o, "keys", 1024, |n| {
            (
                0,
                Job::Cycle {
                    tasks: 64,
                    keys: n / 64,
                },
            )
        })
    }),
];

const ON_REDIS: &[&str] = &["ours", "rslock", "floor"];
const ON_POSTGRES: &[&str] = &["ours", "distributed-lock", "its try_acquire"];
const HOT: Job = Job::Contend {
    clients: 4,
    tasks: 16,
    section: Duration::from_millis(1),
};
const KEPT_TTL: Duration = Duration::from_secs(3);
const SLOW_ROUNDS: u16 = 3;

fn crowd(waiters: usize) -> Job {
    Job::Contend {
        // More tasks of one client would line up in its memory, and not in the store.
        clients: waiters.div_ceil(16),
        tasks: 16,
        section: Duration::ZERO,
    }
}

fn lockers(lockers: usize, millis: u64, has_one_out: bool) -> Crowd {
    Crowd {
        lockers,
        distance: Duration::from_millis(millis),
        has_one_out,
    }
}

fn start(store: Store) -> Option<Deployment> {
    (store.start)()
}

fn durable_zookeeper() -> Option<Deployment> {
    let server = zookeeper::start(&["forceSync=yes", "preAllocSize=65536"])?;
    Some(Deployment::new(vec![server], zookeeper::url))
}

fn free(
    options: &Options,
    store: Deployment,
    names: &[&'static str],
    tasks: usize,
    target: Target,
) -> Lines {
    let job = Job::Cycle { tasks, keys: 1 };
    let mut clients = clients(options, names, &url(options, &store))?;
    if let Some(curator) = clients.iter_mut().find(|client| client.name == CURATOR) {
        // The optimising compiler wants thousands of calls. This warms the server for both.
        curator.run(Job::Cycle { tasks: 64, keys: 1 }, options.seconds * 10);
    }
    let rounds = timed(&mut clients, options.rounds, job, options.seconds);
    Some(vec![Line::new("cycles/s", &rounds, rate, target)])
}

/// These servers name their addresses in files and replies, so there is no row with a delay.
fn swap(options: &Options, store: Store) -> Lines {
    if options.delay {
        return Some(Vec::new());
    }
    let store = start(store)?;
    let [early, late] = waiters::requests_per_second(&store);
    let mut lines = free(
        options,
        store,
        &["ours", "two writes"],
        1,
        RatioAtLeast(0.6),
    )?;
    lines.push(Line::once(
        "a waiter's requests/s, at first",
        early,
        AtMost(35.0),
    ));
    lines.push(Line::once(
        "a waiter's requests/s, after 4 s",
        late,
        AtMost(3.0),
    ));
    Some(lines)
}

fn replays(options: &Options) -> Lines {
    let (names, one) = (&["run_once", "GET"], Job::Cycle { tasks: 1, keys: 1 });
    let mut lines = free(options, start(redis::REDIS)?, names, 64, RatioAtLeast(0.7))?;
    let store = start(redis::REDIS)?;
    let (url, relays) = relayed(options, &store);
    let mut client = Child::start(names[0], &url)?;
    client.run(one, options.seconds * 2);
    let before = relays[0].commands();
    let calls: f64 = client.run(one, options.seconds).grants.iter().sum();
    let requests = (relays[0].commands() - before) as f64 / calls;
    lines.push(Line::once("requests per call", requests, AtMost(1.01)));
    Some(lines)
}

fn hot(options: &Options) -> Lines {
    let (store, names) = (start(redis::REDIS)?, &["ours", "rslock"]);
    let mut direct = clients(options, names, &url(options, &store))?;
    let rounds = timed(&mut direct, options.rounds, HOT, options.seconds * 3);
    drop(direct);
    if let Some(path) = &options.chart {
        let waits = |rounds: &[Outcome]| {
            rounds
                .iter()
                .flat_map(|round| round.waits.clone())
                .collect()
        };
        let waits = rounds
            .iter()
            .map(|(name, rounds)| (*name, waits(rounds)))
            .collect();
        std::fs::write(path, chart::svg(&waits)).expect("cannot write the chart");
    }

    let (url, relays) = relayed(options, &store);
    let counted = interleave(&mut clients(options, names, &url)?, 1, |client| {
        client.run(HOT, Duration::ZERO);
        let before = relays[0].commands();
        let grants = client.run(HOT, options.seconds * 2).waits.len();
        (relays[0].commands() - before) as f64 / grants as f64
    });
    let p99 = |round: &Outcome| quantile(&round.waits, 0.99) * 1e3;
    // With a delay, a fair queue of 64 cannot be that quick.
    let (ratio, longest) = match options.delay {
        true => (1.4, Shown),
        false => (1.0, RatioAtMost(0.1)),
    };
    Some(vec![
        Line::new("grants/s", &rounds, rate, RatioAtLeast(ratio)),
        Line::new("p99 wait, ms", &rounds, p99, longest),
        Line::new(
            "Jain fairness",
            &rounds,
            |round| jain(&round.grants),
            AtLeast(0.99),
        ),
        Line::new(
            "requests per grant",
            &counted,
            |&requests| requests,
            AtMost(3.5),
        ),
    ])
}

fn held(options: &Options) -> Lines {
    let store = start(redis::REDIS)?;
    let (server, (url, relays)) = (&store.servers[0], relayed(options, &store));
    let mut clients = clients(options, &["ours", "rslock"], &url)?;
    let rounds = interleave(&mut clients, options.rounds.min(SLOW_ROUNDS), |client| {
        client.run(
            Job::Keep {
                locks: 10_000 / options.shrink,
                ttl: KEPT_TTL,
            },
            Duration::ZERO,
        );
        let before = relays[0].commands();
        let idle = client.run(Job::Idle, options.seconds * 5);
        let requests = (relays[0].commands() - before) as f64 / idle.seconds;
        server.pause();
        std::thread::sleep(Duration::from_secs(1));
        server.resume();
        // By then each lease has been renewed or has run out.
        std::thread::sleep(KEPT_TTL);
        let lost = client.run(Job::Release, Duration::ZERO).lost;
        // Each round's memory is that of a new process.
        *client = Child::start(client.name, &url).expect("it started before");
        [
            idle.memory_kib / 1024.0,
            100.0 * idle.cpu / idle.seconds,
            requests,
            lost as f64,
        ]
    });
    Some(vec![
        Line::new("memory, MiB", &rounds, |round| round[0], AtMost(10.0)),
        Line::new("% of a core", &rounds, |round| round[1], AtMost(3.0)),
        Line::new("requests/s", &rounds, |round| round[2], AtMost(100.0)),
        // One bad round is a miss, which a median would hide.
        Line::new(
            "lost over 1 s pauses, in all",
            &totals(&rounds, |round| round[3]),
            |&lost| lost,
            AtMost(0.0),
        ),
    ])
}

fn million(options: &Options) -> Lines {
    if options.delay {
        return Some(Vec::new());
    }
    let store = start(redis::REDIS)?;
    let mut client = Child::start("ours", &store.url())?;
    let locks = 1_000_000 / options.shrink;
    client.run(Job::Keep { locks, ttl: TTL }, Duration::ZERO);
    let length = options.seconds * 10 / options.shrink.min(10) as u32;
    let samples: Vec<_> = (0..18).map(|_| client.run(Job::Idle, length)).collect();
    let lost = client.run(Job::Release, Duration::ZERO).lost;
    let memory = samples.iter().map(|it| it.memory_kib).fold(0.0, f64::max);
    let total = |figure: fn(&Outcome) -> f64| samples.iter().map(figure).sum::<f64>();
    Some(vec![
        Line::once("most memory, MiB", memory / 1024.0, AtMost(500.0)),
        Line::once(
            "% of a core",
            100.0 * total(|it| it.cpu) / total(|it| it.seconds),
            Shown,
        ),
        Line::once("lost", lost as f64, AtMost(0.0)),
    ])
}

/// Its nodes name each other, so there is no row with a delay.
fn cluster(options: &Options, masters: usize) -> Lines {
    if options.delay {
        return Some(Vec::new());
    }
    let store = redis::cluster::start_with(masters, 0, None)?;
    let mut clients = clients(options, &["ours"], &store.url())?;
    let job = Job::Cycle {
        tasks: 64,
        keys: 16,
    };
    let cpu = || store.servers.iter().map(cpu_seconds).collect::<Vec<_>>();
    clients[0].run(job, options.seconds / 2);
    let rounds = interleave(&mut clients, options.rounds, |client| {
        let (before, outcome, after) = (cpu(), client.run(job, options.seconds), cpu());
        let grants: f64 = outcome.grants.iter().sum();
        let per_grant = |(after, before): (&f64, f64)| (after - before) * 1e6 / grants;
        (
            rate(&outcome),
            after.iter().zip(before).map(per_grant).collect::<Vec<_>>(),
        )
    });
    let of_master = |index: usize| {
        let measure = format!("µs of master {}'s CPU per grant", index + 1);
        Line::new(&measure, &rounds, |round| round.1[index], Shown)
    };
    let speed = Line::new("cycles/s", &rounds, |round| round.0, Shown);
    Some(
        [speed]
            .into_iter()
            .chain((0..masters).map(of_master))
            .collect(),
    )
}

fn cpu_seconds(server: &Server) -> f64 {
    let seconds = |field| redis::info(server, field)?.parse::<f64>().ok();
    let used = ["used_cpu_sys", "used_cpu_user"].into_iter().map(seconds);
    used.sum::<Option<f64>>()
        .expect("the server does not tell its CPU time")
}

fn totals<T>(rounds: &Rounds<T>, figure: impl Fn(&T) -> f64) -> Rounds<f64> {
    rounds
        .iter()
        .map(|(name, rounds)| (*name, vec![rounds.iter().map(&figure).sum()]))
        .collect()
}

fn handoff(options: &Options, store: Deployment) -> Lines {
    handoff_under(50.0, options, store)
}

fn handoff_under(millis: f64, options: &Options, store: Deployment) -> Lines {
    let mut ours = clients(options, &["ours"], &url(options, &store))?;
    let rounds = timed(
        &mut ours,
        options.rounds.min(SLOW_ROUNDS),
        HOT,
        options.seconds / 2,
    );
    let figure = |round: &Outcome| median(&round.handoffs) * 1e3;
    Some(vec![Line::new(
        "median handoff, ms",
        &rounds,
        figure,
        Under(millis),
    )])
}

/// For servers that name each other to clients, which would so go round the relay.
fn direct_handoff(options: &Options, store: Store) -> Lines {
    match options.delay {
        true => Some(Vec::new()),
        false => handoff(options, start(store)?),
    }
}

fn transaction(options: &Options, database: &Deployment) -> Lines {
    let mut clients = clients(options, &["lock", "upsert"], &url(options, database))?;
    let job = Job::Cycle { tasks: 1, keys: 1 };
    let rounds = timed(&mut clients, options.rounds, job, options.seconds);
    Some(vec![Line::new(
        "transactions/s",
        &rounds,
        rate,
        RatioAtLeast(0.8),
    )])
}

fn postgres_transaction(options: &Options) -> Lines {
    let database = start(postgres::POSTGRES)?;
    let mut lines = transaction(options, &database)?;
    let round_trips = transactions::round_trips_of_fence(&database);
    lines.push(Line::once(
        "round trips of a fence",
        round_trips,
        AtMost(1.0),
    ));
    Some(lines)
}

fn sqlite_transaction(options: &Options) -> Lines {
    let url = |folder: &std::path::Path| format!("sqlite://{}/db?mode=rwc", folder.display());
    transaction(options, &Deployment::local(url))
}

fn follower(options: &Options, store: Store) -> Lines {
    let (round_trips, slowest) = followers::measure(&start(store)?, 1000 / options.shrink);
    let round_trips = round_trips.map(|it| Line::once("round trips of holders", it, AtMost(1.0)));
    let slowest = Line::once(
        "slowest news of a leader, ms",
        slowest.as_secs_f64() * 1e3,
        Under(1000.0),
    );
    Some(round_trips.into_iter().chain([slowest]).collect())
}

fn timing_out(options: &Options) -> Lines {
    let redis = start(redis::REDIS)?;
    let measure = |seconds| {
        let round = |_| timeouts::measure(&redis.url(), Duration::from_secs(seconds));
        Vec::from_iter((0..options.rounds).map(round))
    };
    let rounds = vec![("ours", measure(1)), ("without settle", measure(0))];
    let recovery = |it: &timeouts::Served| it.recovery.as_secs_f64();
    Some(vec![
        Line::new("calls served/s, before", &rounds, |it| it.before, Shown),
        Line::new(
            "the same 3 s after a cut",
            &rounds,
            |it| it.after,
            RatioAtLeast(0.99),
        ),
        Line::new("s until no call times out", &rounds, recovery, AtMost(3.0)),
    ])
}

fn overhead(options: &Options) -> Lines {
    let mut clients = clients(
        options,
        &["route", "layer", "attribute", "re-entry"],
        "memory:",
    )?;
    let rounds = timed(
        &mut clients,
        options.rounds,
        Job::Cycle { tasks: 1, keys: 1 },
        options.seconds / 4,
    );
    let added = |client: usize, micros| {
        let pairs: Vec<_> = rounds[client].1.iter().zip(&rounds[0].1).collect();
        let measure = format!("µs added by the {}", rounds[client].0);
        Line::new(
            &measure,
            &vec![("ours", pairs)],
            |(with, bare)| cost(with) - cost(bare),
            AtMost(micros),
        )
    };
    let nested: Rounds<f64> = vec![("ours", rounds[3].1.iter().map(cost).collect())];
    let reentry = Line::new(
        "µs per re-entry",
        &nested,
        |cost| cost / f64::from(REENTRIES),
        AtMost(1.0),
    );
    Some(vec![added(1, 5.0), added(2, 4.0), reentry])
}

/// For a size, `workload` gives the locks to keep meanwhile, and the job.
fn scale(options: &Options, what: &str, size: usize, workload: fn(usize) -> (usize, Job)) -> Lines {
    let store = start(redis::REDIS)?;
    let mut clients = clients(options, &["ours"], &url(options, &store))?;
    let client = &mut clients[0];
    let size = (size / options.shrink).max(64);
    let mut sizes = [("ours", size * 10), ("a tenth", size)];
    let mut run = |&mut (_, size): &mut (_, usize)| {
        let (locks, job) = workload(size);
        client.run(
            Job::Keep {
                locks,
                ttl: KEPT_TTL,
            },
            Duration::ZERO,
        );
        let outcome = client.run(job, options.seconds);
        assert_eq!(
            client.run(Job::Release, Duration::ZERO).lost,
            0,
            "locks were lost"
        );
        outcome
    };
    run(&mut sizes[1]);
    let rounds = take_turns(&mut sizes, options.rounds, run);
    let rounds = sizes.iter().map(|size| size.0).zip(rounds).collect();
    let measure = format!("µs per grant with {} {what}", size * 10);
    Some(vec![Line::new(&measure, &rounds, cost, RatioAtMost(1.3))])
}

pub(crate) fn rate(round: &Outcome) -> f64 {
    round.grants.iter().sum::<f64>() / round.seconds
}

/// In microseconds.
fn cost(round: &Outcome) -> f64 {
    1e6 / rate(round)
}

/// The URL for measuring speed, which has no relay unless there is to be a delay.
fn url(options: &Options, store: &Deployment) -> String {
    match options.delay {
        true => relayed(options, store).0,
        false => store.url(),
    }
}

fn relayed(options: &Options, store: &Deployment) -> (String, Vec<Relay>) {
    let (mut url, mut relays) = (store.url(), Vec::new());
    for server in &store.servers {
        let relay = Relay::start(server.addr(), DELAY * u32::from(options.delay));
        let direct = server.addr().to_string();
        assert!(url.contains(&direct), "the URL would go round the relay");
        url = url.replace(&direct, &relay.addr.to_string());
        relays.push(relay);
    }
    (url, relays)
}

fn clients(options: &Options, names: &[&'static str], url: &str) -> Option<Vec<Child>> {
    let names = names
        .iter()
        .filter(|name| !(options.no_crates && CRATES.contains(name)));
    names.map(|name| Child::start(name, url)).collect()
}

/// Warms each client up, and then runs the rounds.
fn timed(clients: &mut [Child], rounds: u16, job: Job, length: Duration) -> Rounds<Outcome> {
    for client in &mut *clients {
        client.run(job, length / 2);
    }
    interleave(clients, rounds, |client| client.run(job, length))
}

fn interleave<T>(
    clients: &mut [Child],
    rounds: u16,
    run: impl FnMut(&mut Child) -> T,
) -> Rounds<T> {
    let results = take_turns(clients, rounds, run);
    clients
        .iter()
        .map(|client| client.name)
        .zip(results)
        .collect()
}

/// Each round starts with the next contender, so that none is always first.
fn take_turns<C, T>(
    contenders: &mut [C],
    rounds: u16,
    mut run: impl FnMut(&mut C) -> T,
) -> Vec<Vec<T>> {
    let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    for round in 0..usize::from(rounds) {
        for turn in 0..contenders.len() {
            let next = (round + turn) % contenders.len();
            results[next].push(run(&mut contenders[next]));
        }
    }
    results
}

#[test]
fn contenders_take_turns_at_going_first() {
    let mut clock = 0..;
    let times = take_turns(&mut [(); 3], 2, |()| clock.next().unwrap());
    assert_eq!(times, [[0, 5], [1, 3], [2, 4]]);
}

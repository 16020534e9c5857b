//! The `recovery-…` rows: steady calls while every server of a store is frozen, and then thawed.
//!
//! One thread does all the measuring, so one run is measured at a time while the others are frozen.
//! Times are in multiples of `--seconds`.

mod remains;

use std::thread::sleep;
use std::time::{Duration, Instant};

use lock_testkit::servers::{etcd, memcached, mysql, postgres, redis, zookeeper};
use lock_testkit::{Deployment, Server, Store};

use crate::child::Child;
use crate::client::Job;
use crate::options::Options;
use crate::rows::rate;
use crate::table::Target::*;
use crate::table::{Line, Lines};

/// The name, the store, and how to count the bytes that it keeps.
type Row = (&'static str, Store, fn(&Deployment) -> Option<f64>);

pub(crate) const ROWS: &[Row] = &[
    ("recovery-redis", redis::REDIS, remains::in_redis),
    ("recovery-sentinel", redis::SENTINEL, remains::in_redis),
    ("recovery-cluster", redis::CLUSTER, remains::in_redis),
    ("recovery-redlock", redis::REDLOCK, remains::in_redis),
    (
        "recovery-postgres",
        postgres::POSTGRES,
        remains::in_postgres,
    ),
    (
        "recovery-pgbouncer",
        postgres::PGBOUNCER,
        remains::in_postgres,
    ),
    ("recovery-mariadb", mysql::MARIADB, remains::in_mysql),
    (
        "recovery-zookeeper",
        zookeeper::ZOOKEEPER,
        remains::in_zookeeper,
    ),
    ("recovery-etcd", etcd::ETCD, remains::in_etcd),
    (
        "recovery-memcached",
        memcached::MEMCACHED,
        remains::in_memcached,
    ),
];

/// 500 calls a second.
const PERIOD: Duration = Duration::from_millis(2);
const LONG: u32 = 60;
const SHORT: u32 = 10;
/// How long a run has the machine before its freeze: half to warm up, and half for the earlier rate.
const BEFORE: u32 = 4;
/// The later rate is that of this second after the thaw.
const RECOVERY: u32 = 5;
/// How long a run has the machine after its thaw, which includes looking at what it left.
const AFTER: u32 = RECOVERY + 2;
/// Below this, a ticket or two would decide the ratio of the stored sizes.
const LEAST_KIB: f64 = 1.0;

/// One freeze under one load, with servers and a client of its own.
struct Run {
    row: &'static Row,
    one_key: bool,
    freeze: u32,
    /// `None` once it is measured.
    store: Option<Deployment>,
    /// The client, and when to thaw.
    frozen: Option<(Child, Instant)>,
    figures: Figures,
}

#[derive(Default)]
struct Figures {
    earlier_rate: f64,
    later_rate: f64,
    held: f64,
    memory_mib: f64,
    stored_kib: f64,
}

/// Runs the selected rows together.
pub(crate) fn run(options: &Options) -> Vec<(&'static str, Lines)> {
    let selected = ROWS
        .iter()
        .filter(|row| options.selects(row.0) && !options.delay);
    let runs_of = |row: &'static Row| {
        let plan = [(true, LONG), (true, SHORT), (false, LONG), (false, SHORT)];
        let runs = plan.into_iter().map(|(one_key, freeze)| {
            Some(Run {
                row,
                one_key,
                freeze,
                store: Some((row.1.start)()?),
                frozen: None,
                figures: Figures::default(),
            })
        });
        (row.0, runs.collect())
    };
    let mut rows: Vec<(_, Option<Vec<_>>)> = selected.map(runs_of).collect();
    let runs = rows.iter_mut().flat_map(|(_, runs)| runs).flatten();
    measure(runs.collect(), options.seconds);
    let of_row = |runs: Vec<Run>| {
        runs.chunks(2)
            .flat_map(|two| lines(&two[0], &two[1]))
            .collect()
    };
    let rows = rows.into_iter();
    rows.map(|(name, runs)| (name, runs.map(of_row))).collect()
}

fn measure(mut runs: Vec<&mut Run>, second: Duration) {
    // The short freezes fill the time of the long ones.
    runs.sort_by_key(|run| run.freeze == SHORT);
    while !runs.is_empty() {
        let now = Instant::now();
        let thaws: Vec<_> = runs.iter().filter_map(|run| run.thaws_at()).collect();
        let may_start = |run: &Run| run.frozen.is_none() && fits(now, run.freeze, &thaws, second);
        let due = thaws.iter().copied().min().filter(|&thaw| thaw <= now);
        if let Some(index) = runs
            .iter()
            .position(|run| due.is_some() && run.thaws_at() == due)
        {
            runs.remove(index).thaw(second);
        } else if let Some(run) = runs.iter_mut().find(|run| may_start(run)) {
            run.start(second);
        } else {
            sleep(second / 50);
        }
    }
}

/// Whether a run that starts `now` needs the machine at no time that belongs to one of these thaws.
fn fits(now: Instant, freeze: u32, thaws: &[Instant], second: Duration) -> bool {
    let frozen = now + second * BEFORE;
    let (own, after) = (frozen + second * freeze, second * AFTER);
    let clear =
        |&other: &Instant| frozen <= other && (other + after <= own || own + after <= other);
    thaws.iter().all(clear)
}

impl Run {
    fn thaws_at(&self) -> Option<Instant> {
        self.frozen.as_ref().map(|&(_, at)| at)
    }

    fn start(&mut self, second: Duration) {
        let store = self.store.as_ref().expect("it has yet to be measured");
        let mut client = Child::start("ours", &store.url()).expect("it is this program");
        let load = Job::Load {
            period: PERIOD,
            wait: second,
            one_key: self.one_key,
        };
        client.run(load, Duration::ZERO);
        sleep(second * BEFORE / 2);
        self.figures.earlier_rate = rate(&client.run(Job::Idle, second * BEFORE / 2));
        servers(store).for_each(Server::pause);
        self.frozen = Some((client, Instant::now() + second * self.freeze));
    }

    fn thaw(&mut self, second: Duration) {
        let store = self.store.take().expect("it has yet to be measured");
        let (mut client, due) = self.frozen.take().expect("it is frozen");
        if due.elapsed() > second {
            eprintln!("a freeze of {} ends {:.1?} late", self.row.0, due.elapsed());
        }
        let frozen = client.run(Job::Idle, Duration::ZERO);
        servers(&store).for_each(Server::resume);
        sleep(second * (RECOVERY - 1));
        let later = client.run(Job::Idle, second);
        client.run(Job::Release, Duration::ZERO);
        // A call that gives up returns before its ticket is withdrawn.
        sleep(second / 4);
        let stored = (self.row.2)(&store).map(|bytes| (bytes / 1024.0).max(LEAST_KIB));
        self.figures = Figures {
            later_rate: rate(&later),
            // After the thaw alone, chance decides how much the allocator has given back.
            memory_mib: frozen.memory_kib.max(later.memory_kib) / 1024.0,
            stored_kib: stored.unwrap_or(f64::NAN),
            held: remains::held(self.row.1, &store).map_or(f64::NAN, |keys| keys as f64),
            ..self.figures
        };
    }
}

fn servers(store: &Deployment) -> impl Iterator<Item = &Server> {
    store.servers.iter().chain(&store.behind)
}

fn lines(long: &Run, short: &Run) -> [Line; 4] {
    let load = if long.one_key {
        "one key"
    } else {
        "distinct keys"
    };
    let line = |measure, ours, beside: Option<(_, f64)>, target| {
        let figures = [("ours", ours)].into_iter().chain(beside);
        let rounds = figures.map(|(name, figure)| (name, vec![figure])).collect();
        Line::new(
            &format!("{load}: {measure}"),
            &rounds,
            |&figure| figure,
            target,
        )
    };
    let (long, short) = (&long.figures, &short.figures);
    let growth = |measure, long, short| {
        line(
            measure,
            long,
            Some(("short freeze", short)),
            RatioAtMost(1.2),
        )
    };
    let earlier = Some(("before", long.earlier_rate));
    [
        line(
            "grants/s after the thaw",
            long.later_rate,
            earlier,
            RatioAtLeast(0.8),
        ),
        line("keys left held", long.held + short.held, None, AtMost(0.0)),
        growth("memory, MiB", long.memory_mib, short.memory_mib),
        growth("stored, KiB", long.stored_kib, short.stored_kib),
    ]
}

#[test]
fn a_run_starts_only_if_it_keeps_clear_of_the_thaws_of_others() {
    let (now, second) = (Instant::now(), Duration::from_secs(1));
    let fits_beside = |thaw| fits(now, SHORT, &[now + second * thaw], second);
    // This run would be frozen from 4 to 14, and measured until 21.
    assert_eq!([4, 7, 21].map(fits_beside), [true; 3]);
    assert_eq!([3, 8, 14, 20].map(fits_beside), [false; 4]);
}

#[test]
fn the_held_keys_of_each_kind_of_server_are_counted_and_weighed() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let alike = [
        "recovery-sentinel",
        "recovery-redlock",
        "recovery-pgbouncer",
    ];
    for &(name, kind, bytes) in ROWS.iter().filter(|row| !alike.contains(&row.0)) {
        let Some(store) = (kind.start)() else {
            continue;
        };
        let locker = runtime
            .block_on(lock_core::Locker::connect(&store.url()))
            .unwrap();
        let take = |key| runtime.block_on(async { locker.lock(key).acquire().await.unwrap() });
        runtime.block_on(take("free").release()).unwrap();
        let before = bytes(&store).unwrap();
        let _guards = ["a", "b", "c"].map(take);
        assert!(bytes(&store).unwrap() > before, "{name}");
        assert_eq!(remains::held(kind, &store), Some(3), "{name}");
    }
}

//! `lockctl doctor`.

use lock_testkit::servers::postgres::PGBOUNCER;
use lock_testkit::servers::redis;
use lock_testkit::{Deployment, answers, program};

use crate::support::{Host, LOCKCTL, Start};

const DURABLE: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];

/// A durable Redis with further settings.
fn redis(settings: &str) -> Option<Host> {
    let settings: Vec<_> = DURABLE
        .into_iter()
        .chain(settings.split_whitespace())
        .collect();
    let url = |addrs: &[_]| format!("redis://:hunter2@{}", addrs[0]);
    let server = redis::start(&settings)?;
    if !settings.contains(&"--user") {
        assert!(answers(
            server.addr(),
            "CONFIG SET requirepass hunter2\r\n",
            "+OK"
        ));
    }
    Some(Host::with(Deployment::new(vec![server], url)))
}

/// Asserts that the report has one warning, followed by its fix.
#[track_caller]
fn warns(report: &str, problem: &str, fix: &str) {
    let findings: Vec<_> = report
        .lines()
        .skip_while(|line| !line.is_empty())
        .skip(1)
        .collect();
    let says = |line: &str, label, text| line.starts_with(label) && line.contains(text);
    assert!(
        matches!(findings[..], [first, second] if says(first, "warning:", problem) && says(second, "fix:", fix)),
        "{report}"
    );
}

fn report(host: &Host) -> String {
    host.lockctl("doctor").exits(0).out()
}

#[test]
fn a_sound_store_is_tested_and_gets_no_warning() {
    let Some(host) = redis("") else { return };
    let report = report(&host);
    let labels: Vec<_> = report
        .lines()
        .filter_map(|line| line.split(':').next())
        .collect();
    assert_eq!(
        labels,
        [
            "store",
            "namespace",
            "test lock",
            "round trip",
            "server",
            "clock skew",
            "",
            "no warnings"
        ],
        "{report}"
    );
    assert!(
        report.contains(&host.store.servers[0].addr().to_string()) && !report.contains("hunter2")
    );
    assert!(host.holders().is_empty());
}

#[test]
fn the_round_trip_includes_the_networks_delay() {
    let Some(host) = redis("") else { return };
    let route = host.store.route();
    route.each(|proxy| {
        proxy.delay(
            lock_testkit::Direction::Replies,
            std::time::Duration::from_millis(50),
        )
    });
    let report = host.lockctl("doctor --url").arg(&route.url).exits(0).out();
    let shown = report
        .lines()
        .find_map(|line| line.strip_prefix("round trip:"))
        .unwrap();
    assert!(
        lock_syntax::parse_duration(shown).unwrap().as_millis() >= 50,
        "{report}"
    );
}

#[test]
fn a_store_that_cannot_grant_the_test_lock_fails() {
    let Some(host) = redis("--min-replicas-to-write 1") else {
        return;
    };
    let mut job = host.lockctl("doctor").start();
    assert_eq!(job.wait().code(), Some(69), "{}", job.err());
    assert!(!job.out().contains("taken") && !job.out().contains("no warnings"));
}

#[test]
fn it_warns_that_files_reach_one_host() {
    warns(&report(&Host::new()), "this host", "network store");
}

#[test]
fn a_cache_that_evicts_and_saves_nothing_needs_no_warning() {
    let Some(host) = redis("--maxmemory 100mb --maxmemory-policy allkeys-lru --appendonly no")
    else {
        return;
    };
    let report = report(&host);
    assert!(report.ends_with("no warnings about locks\n"), "{report}");
}

#[test]
fn it_warns_of_denied_pub_sub() {
    let Some(host) = redis("--user default on >hunter2 ~* resetchannels +@all") else {
        return;
    };
    warns(&report(&host), "poll", "&");
}

#[test]
fn it_warns_of_a_pooler() {
    let Some(host) = Host::on(PGBOUNCER) else {
        return;
    };
    warns(&report(&host), "pooler", "connect to the server");
}

#[test]
fn it_warns_of_clock_skew() {
    let (Some(host), Some(faketime)) = (redis(""), program("faketime", "faketime")) else {
        return;
    };
    for (offset, side) in [("-1h", "ahead of"), ("+1h", "behind")] {
        let mut command = host.program(faketime.to_str().unwrap());
        command.args(["--exclude-monotonic", "-m", "-f", offset, LOCKCTL, "doctor"]);
        warns(&command.exits(0).out(), side, "NTP");
    }
}

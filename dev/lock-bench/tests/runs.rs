//! Each workload runs and counts. Whether it is fast is not judged here.

use std::process::{Command, Output};

fn bench(args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lock-bench"));
    command.args(["--rounds=1", "--seconds=0.1", "--shrink=100"]);
    command.args(args).output().unwrap()
}

/// The cells of each line of the table, or `None` if a server is missing.
fn table(args: &[&str]) -> Option<Vec<Vec<String>>> {
    let output = bench(args);
    let (text, errors) = (
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    );
    if text.contains("not run") {
        return lock_testkit::skip("a server", "that scripts/test names");
    }
    assert!(output.status.success(), "{text}{errors}");
    let cells = |line: &str| {
        line.split('|')
            .skip(1)
            .map(|cell| cell.trim().into())
            .collect()
    };
    Some(
        text.lines()
            .filter(|line| line.starts_with("| `"))
            .map(cells)
            .collect(),
    )
}

fn last_number(cell: &str) -> f64 {
    cell.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn each_workload_runs_and_counts() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("waits.svg");
    let rows = [
        "redis",
        "postgres-1",
        "zookeeper-1",
        "handoff-memory",
        "overhead",
        "scale",
    ];
    let options = ["--no-crates", "--delay", "--chart", chart.to_str().unwrap()];
    let Some(lines) = table(&[&rows[..], &options].concat()) else {
        return;
    };
    assert_eq!(lines.len(), 23);
    for line in &lines {
        let ours = last_number(&line[2]);
        match (&*line[0], &*line[1]) {
            (
                _,
                "cycles/s"
                | "requests per grant"
                | "p99 wait, ms"
                | "memory, MiB"
                | "µs per re-entry"
                | "calls served/s, before",
            ) => assert!(ours > 0.0, "{line:?}"),
            (
                "`scale-held`" | "`scale-keys`" | "`overhead`" | "`handoff-memory`"
                | "`redis-held`",
                _,
            ) => assert!(ours.is_finite(), "{line:?}"),
            // A short round on a busy machine may end before the first grant.
            _ => assert!(
                ["met", "**missed**", "no peer"].contains(&&*line[6]),
                "{line:?}"
            ),
        }
    }
    for (line, other) in [(0, "floor"), (13, "redis-py"), (15, "Curator")] {
        let beside = &lines[line][3];
        assert!(
            beside.starts_with(other) && last_number(beside) > 0.0,
            "{beside}"
        );
    }
    assert!(
        std::fs::read_to_string(chart)
            .unwrap()
            .contains("<polyline")
    );
}

#[test]
fn the_rows_of_transactions_and_followers_run_and_count() {
    let rows = [
        "transaction-postgres",
        "transaction-sqlite",
        "follower-redis",
    ];
    let Some(lines) = table(&rows) else { return };
    assert_eq!(lines.len(), 5);
    assert_eq!(last_number(&lines[1][2]), 1.0, "{lines:?}");
    assert!(
        lines.iter().all(|line| last_number(&line[2]) > 0.0),
        "{lines:?}"
    );
}

#[test]
fn the_rows_that_take_no_delay_run_and_count() {
    let Some(lines) = table(&["redis-million", "cluster-3", "swap-s3"]) else {
        return;
    };
    assert_eq!(lines.len(), 10);
    for line in &lines {
        let ours = last_number(&line[2]);
        match &*line[1] {
            "lost" => assert_eq!(ours, 0.0),
            "% of a core" => assert!(ours.is_finite(), "{line:?}"),
            _ => assert!(ours > 0.0, "{line:?}"),
        }
    }
}

#[test]
fn the_rows_of_overload_run_and_count() {
    let rows = ["flood-redis", "leases-postgres", "dropped-redis", "readers"];
    let Some(lines) = table(&rows) else { return };
    assert_eq!(lines.len(), 7);
    for line in &lines {
        let ours = last_number(&line[2]);
        match &*line[1] {
            "lost" | "refused or lost" => assert_eq!(ours, 0.0),
            "grants/s" => assert!(ours.is_finite(), "{line:?}"),
            _ => assert!(ours > 0.0, "{line:?}"),
        }
    }
}

#[test]
fn a_recovery_row_measures_both_loads_around_both_freezes() {
    let Some(lines) = table(&["recovery-redis"]) else {
        return;
    };
    assert_eq!(lines.len(), 8);
    for (lines, load) in lines.chunks(4).zip(["one key", "distinct keys"]) {
        assert!(
            lines.iter().all(|line| line[1].starts_with(load)),
            "{lines:?}"
        );
        let [rate, held, memory, stored] = lines else {
            unreachable!()
        };
        // A short window on a busy machine may have no grant.
        for cell in [&rate[2], &rate[3], &held[2]] {
            assert!(last_number(cell) >= 0.0, "{lines:?}");
        }
        for cell in [&memory[2], &memory[3], &stored[2], &stored[3]] {
            assert!(last_number(cell) > 0.0, "{lines:?}");
        }
    }
}

#[test]
#[ignore = "builds the other crates, which takes minutes"]
fn the_other_crates_run_and_count() {
    let rows = ["redis-1", "redis-64", "redis-hot", "redis-held", "postgres"];
    let Some(lines) = table(&rows) else {
        return;
    };
    assert_eq!(lines.len(), 12);
    for line in lines {
        assert!(
            ["rslock ", "distributed-lock "]
                .iter()
                .any(|peer| line[3].starts_with(peer)),
            "{line:?}"
        );
        if line[1] == "cycles/s" {
            assert!(
                line[3].split(';').all(|other| last_number(other) > 0.0),
                "{line:?}"
            );
        }
    }
}

#[test]
fn options_that_would_measure_nothing_are_refused() {
    for (args, reason) in [
        (&["redis-6"][..], "there are redis-1, redis-64"),
        (
            &["overhead", "--chart=waits.svg"],
            "needs the row redis-hot",
        ),
    ] {
        let output = bench(args);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason));
    }
}

#[test]
fn the_rows_of_remembered_results_run_and_count() {
    let Some(lines) = table(&["remember"]) else {
        return;
    };
    assert_eq!(lines.len(), 5);
    assert!(
        lines.iter().all(|line| last_number(&line[2]) > 0.0),
        "{lines:?}"
    );
}

//! Spans, events and metrics.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use lock_core::{LockError, OnLost, key, testing};
use tokio::time::sleep;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::child::with_variables;

/// Holds `order:4711` through a refused rival, then through an outage that outlasts its 3 s ttl.
async fn eventful_hold() {
    let (locks, id) = (testing::install(), 4711);
    let request = locks.locker().lock(key!("order:<id>"));
    let rival = request.clone().wait(Duration::from_secs(1));
    let request = request
        .ttl(Duration::from_secs(3))
        .on_lost(OnLost::Continue);
    let body = async |_| {
        tokio::spawn(rival.acquire()).await.unwrap().unwrap_err();
        locks.set_unavailable(true);
        sleep(Duration::from_secs(4)).await;
        Ok::<_, LockError>(())
    };
    request.run(body).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_wait_and_the_hold_are_spans_and_trouble_is_a_warning() {
    // In a process of its own, because tracing caches across threads which events nobody wants.
    let test = async {
        let file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
        subscriber.with_ansi(false).with_writer(file.clone()).init();
        eventful_hold().await;
        let request = testing::install().locker().lock("dropped");
        let endless = request.run(|_| std::future::pending::<Result<(), LockError>>());
        tokio::time::timeout(Duration::from_secs(1), endless)
            .await
            .unwrap_err();
        let mut log = String::new();
        (&*file).rewind().unwrap();
        (&*file).read_to_string(&mut log).unwrap();
        for words in [
            ["lock_wait{key=\"order:4711\" mode=exclusive}", "close"],
            [
                "lock_hold{key=\"order:4711\" mode=exclusive token=",
                "close",
            ],
            ["WARN", "lease lost"],
            ["WARN", "finished after its lease was lost"],
            ["WARN", "release failed"],
            ["WARN", "dropped midway"],
        ] {
            let found = log
                .lines()
                .any(|line| words.iter().all(|word| line.contains(word)));
            assert!(found, "no {words:?} in:\n{log}");
        }
    };
    with_variables(&[], test).await;
}

#[tokio::test(start_paused = true)]
async fn a_candidate_warns_of_an_outage_soon_then_seldom_and_tells_of_its_end() {
    let test = async {
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = Arc::new(file.reopen().unwrap());
        tracing_subscriber::fmt().with_writer(writer).init();
        let lines = |words| {
            std::fs::read_to_string(&file)
                .unwrap()
                .matches(words)
                .count()
        };
        let locks = testing::install();
        locks.set_unavailable(true);
        let term = |_| async { Ok::<_, LockError>(()) };
        let candidate = tokio::spawn(locks.locker().lock("leader").lead(term));
        sleep(Duration::from_secs(5)).await;
        assert_eq!(lines("has been failing"), 1);
        sleep(Duration::from_secs(70)).await;
        assert_eq!((lines("has been failing"), lines("works again")), (3, 0));
        locks.set_unavailable(false);
        candidate.await.unwrap().unwrap();
        assert_eq!(lines("works again"), 1);
    };
    with_variables(&[], test).await;
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_are_labelled_with_the_template_and_never_its_values() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    eventful_hold().await;
    let _held = testing::install()
        .locker()
        .lock("user:4711")
        .acquire()
        .await
        .unwrap();

    let describe = |(key, _, _, value): (metrics_util::CompositeKey, _, _, _)| {
        let values = match value {
            DebugValue::Counter(count) => vec![count as f64],
            DebugValue::Gauge(level) => vec![level.0],
            DebugValue::Histogram(seconds) => seconds.iter().map(|second| second.round()).collect(),
        };
        let labels = key
            .key()
            .labels()
            .map(|label| format!("{}={}", label.key(), label.value()));
        format!(
            "{} {} {values:?}",
            key.key().name(),
            labels.collect::<String>()
        )
    };
    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let mut seen: Vec<_> = snapshot.into_iter().map(describe).collect();
    seen.sort();
    let renewals = seen.remove(7);
    assert!(
        renewals.starts_with("lock_renewal_failures_total template=order:<id> ["),
        "{renewals}"
    );
    assert_eq!(
        seen,
        [
            "lock_busy_total template=order:<id> [1.0]",
            "lock_held template=(plain) [1.0]",
            "lock_held template=order:<id> [0.0]",
            "lock_hold_seconds template=order:<id> [7.0]",
            "lock_late_total template=order:<id> [1.0]",
            "lock_lost_total template=order:<id> [1.0]",
            "lock_release_failures_total template=order:<id> [1.0]",
            "lock_wait_seconds template=(plain) [0.0]",
            "lock_wait_seconds template=order:<id> [0.0, 1.0]",
        ]
    );
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn a_body_whose_ticket_was_gone_at_its_release_counts_as_lost_and_late() {
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let locker = testing::install().locker();
    let body = async |_| locker.force_release("k").await;
    assert!(locker.lock("k").run(body).await.unwrap());
    let snapshot = format!("{:?}", recorder.snapshotter().snapshot().into_vec());
    assert!(snapshot.contains("lock_lost_total") && snapshot.contains("lock_late_total"));
}

//! The rules of `run_once`, on a paused clock.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{Lease, LockError, LockRequest, OnLost, testing};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

async fn once(request: LockRequest, value: u32) -> Result<u32, LockError> {
    request.run_once(HOUR, async |_| Ok(value)).await
}

async fn slowly(request: LockRequest, time: Duration) -> Result<u32, LockError> {
    let body = async move |_| {
        sleep(time).await;
        Ok(1)
    };
    request.run_once(HOUR, body).await
}

#[tokio::test(start_paused = true)]
async fn each_outcome_can_be_staged() {
    let locks = testing::install();
    let request = |key| locks.locker().lock(key);
    locks.remember("done", &7);
    assert_eq!(once(request("done"), 0).await.unwrap(), 7);
    locks.interrupt("killed");
    let error = once(request("killed"), 0).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        testing::errors::interrupted("killed").to_string()
    );
    locks.remember("large", &"x".repeat(1 << 20));
    locks.remember("changed", &"private");
    for (key, cause) in [
        ("large", "over 128 KiB"),
        ("changed", "does not parse as `u32`"),
    ] {
        let error = once(request(key).rerun(), 0).await.unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(text.contains(cause) && !text.contains("private"), "{text}");
        assert!(locks.locker().forget(key).await.unwrap());
        assert_eq!(once(request(key), 8).await.unwrap(), 8);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_wait_a_minute_and_all_get_the_value_when_it_is_stored() {
    let (locker, began) = (testing::install().locker(), Instant::now());
    let first = tokio::spawn(slowly(locker.lock("k"), 62 * SECOND));
    sleep(SECOND).await;
    assert!(matches!(
        once(locker.lock("k"), 2).await,
        Err(LockError::Busy { .. })
    ));
    assert_eq!(began.elapsed().as_secs(), 61);
    // More than may wait for a lock.
    let waiters = (0..11_000).map(|_| tokio::spawn(once(locker.lock("k"), 2)));
    let values = join_all(waiters).await.into_iter();
    assert!(values.map(|it| it.unwrap().unwrap()).all(|it| it == 1));
    assert_eq!(
        (
            began.elapsed().as_millis() / 10,
            first.await.unwrap().unwrap()
        ),
        (6200, 1)
    );
}

#[tokio::test]
async fn a_waiter_in_another_locker_needs_no_release() {
    let connect = || {
        lock_core::Locker::builder()
            .url("memory:")
            .namespace("kept")
            .connect()
    };
    let (first, second) = (connect().await.unwrap(), connect().await.unwrap());
    let outer = first.lock("k").run(async |_| {
        let waiter = tokio::spawn(once(second.lock("k"), 2));
        slowly(first.lock("k"), SECOND / 10).await?;
        waiter.await.unwrap()
    });
    assert_eq!(outer.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_run_is_remembered_for_as_long_as_a_result() {
    let locker = testing::install().locker();
    let endless = locker
        .lock("k")
        .run_once(HOUR, |_| pending::<Result<(), LockError>>());
    timeout(5 * HOUR, endless).await.unwrap_err();
    sleep(HOUR - SECOND).await;
    assert!(matches!(
        once(locker.lock("k"), 1).await,
        Err(LockError::Interrupted { .. })
    ));
    sleep(2 * SECOND).await;
    assert_eq!(once(locker.lock("k"), 1).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_note_of_a_long_run_outlasts_brief_outages_at_each_refresh() {
    let locks = testing::install();
    let request = || locks.locker().lock("k").on_lost(OnLost::Continue);
    let endless = request().run_once(60 * SECOND, |_| pending::<Result<(), LockError>>());
    let _run = tokio::spawn(endless);
    sleep(SECOND).await;
    for _ in 0..3 {
        sleep(28 * SECOND).await;
        locks.set_unavailable(true);
        sleep(2 * SECOND).await;
        locks.set_unavailable(false);
    }
    locks.lose("k");
    assert!(matches!(
        once(request(), 1).await,
        Err(LockError::Interrupted { .. })
    ));
}

#[tokio::test(start_paused = true)]
async fn after_the_lease_has_ended_an_error_leaves_the_note_and_a_value_is_still_stored() {
    let locks = testing::install();
    for (key, fails) in [("err", true), ("ok", false)] {
        let body = async |lease: Lease| {
            locks.lose(key);
            if fails {
                lease.check().map(|()| 1)
            } else {
                Ok(1)
            }
        };
        let request = locks.locker().lock(key).on_lost(OnLost::Continue);
        assert_eq!(request.run_once(HOUR, body).await.is_err(), fails);
        match once(locks.locker().lock(key), 2).await {
            Err(LockError::Interrupted { .. }) => assert!(fails),
            value => assert_eq!((value.unwrap(), fails), (1, false)),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_before_its_body_leaves_no_trace() {
    let locker = testing::install().locker();
    for polls in 1..8 {
        let (key, has_run) = (format!("k{polls}"), std::cell::Cell::new(false));
        let request = locker.lock(&key).min_hold(HOUR).wait(SECOND);
        let mut call = Box::pin(request.run_once(HOUR, async |_| {
            has_run.set(true);
            Ok::<_, LockError>(1)
        }));
        for _ in 0..polls {
            if futures_util::FutureExt::now_or_never(&mut call).is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(call);
        let next = once(locker.lock(&key), 2).await.unwrap();
        assert_eq!(next, if has_run.get() { 1 } else { 2 }, "{polls}");
    }
}

#[tokio::test(start_paused = true)]
async fn values_come_back_as_they_were_or_the_cause_is_named() {
    let locker = testing::install().locker();
    for _ in 0..2 {
        let body = async |_| Ok::<_, LockError>((0.1 + 0.2, 1.0715660391465826e-75, u128::MAX));
        let value = locker.lock("numbers").run_once(HOUR, body).await.unwrap();
        assert_eq!(value, (0.1 + 0.2, 1.0715660391465826e-75, u128::MAX));
    }
    let body = async |_| Ok::<_, LockError>(BTreeMap::from([((1, 2), 3)]));
    assert_eq!(
        locker.lock("map").run_once(HOUR, body).await.unwrap().len(),
        1
    );
    let error = locker.lock("map").run_once(HOUR, body).await.unwrap_err();
    assert!(
        error.to_string().contains("cannot be written as JSON"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_remembered_is_refused_with_the_cause() {
    let locker = testing::install().locker();
    let (key, body) = (|| locker.lock("k"), async |_| Ok::<_, LockError>(0));
    let nested = key().run_once(HOUR, async |_| once(key().rerun(), 0).await);
    for (result, cause) in [
        (once(key().shared(), 0).await, "one exclusive key"),
        (once(key().permits(2), 0).await, "one exclusive key"),
        (
            once(locker.lock_all(["a", "b"]), 0).await,
            "one exclusive key",
        ),
        (key().run_once(Duration::ZERO, body).await, "use 1ms to"),
        (key().run_once(Duration::MAX, body).await, "use 1ms to"),
        (key().rerun().run(body).await, "use `run_once`"),
        (nested.await, "the call around this one"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[cfg(feature = "metrics")]
#[test]
fn runs_replays_and_interrupted_runs_are_counted() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let recorder = DebuggingRecorder::new();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().build().unwrap();
    let calls = async {
        let locks = testing::install();
        locks.interrupt("b");
        for key in ["a", "a", "a", "b", "b", "b"] {
            let _ = once(locks.locker().lock(key), 0).await;
        }
    };
    metrics::with_local_recorder(&recorder, || runtime.block_on(calls));
    let counters = recorder.snapshotter().snapshot().into_vec().into_iter();
    let counters = counters.filter_map(|(key, .., value)| match value {
        DebugValue::Counter(count) => Some(format!("{} {count}", key.key().name())),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(std::collections::BTreeSet::from_iter(counters)),
        [
            "lock_interrupted_total 3",
            "lock_replays_total 2",
            "lock_runs_total 1"
        ]
    );
}

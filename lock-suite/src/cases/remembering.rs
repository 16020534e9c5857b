//! A body runs once, and its result is remembered.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

pub const HOUR: Duration = Duration::from_secs(3600);

/// The remembered value, or else this one.
pub async fn once(request: LockRequest, value: &str) -> Result<String, LockError> {
    request.run_once(HOUR, async |_| Ok(value.into())).await
}

/// A run that has started, and returns what it is sent.
pub async fn under_way(
    request: LockRequest,
) -> (
    oneshot::Sender<Result<String, LockError>>,
    tokio::task::JoinHandle<Result<String, LockError>>,
) {
    let ((started, start), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let run = tokio::spawn(request.run_once(HOUR, |_| async {
        started.send(()).unwrap();
        ended.await.expect("the test has the body panic")
    }));
    start.await.unwrap();
    (end, run)
}

fn failure() -> LockError {
    lock_core::testing::errors::overloaded("the body's own")
}

pub async fn a_value_is_remembered_unless_the_store_keeps_no_results(case: &Case) {
    let [first, second] = case.lockers().await;
    if !case.exceptions.results {
        assert_fails!(first.lock("k").run_once(HOUR, forbidden).await, Unsupported);
        return assert_fails!(first.forget("k").await, Unsupported);
    }
    assert_eq!(once(first.lock("k"), "first").await.unwrap(), "first");
    // A replay takes no lock.
    assert_free(&second, "k").await;
    let _held = take(&first, "k").await;
    let request = second.lock("k").wait(Duration::ZERO);
    assert_eq!(once(request.clone(), "second").await.unwrap(), "first");
    let blocking = move || request.blocking_run_once(HOUR, |_| Ok::<_, LockError>(String::new()));
    assert_eq!(on_thread(blocking).await.unwrap(), "first");
}

pub async fn two_hundred_calls_from_four_lockers_run_a_slow_body_once(case: &Case) {
    let (lockers, runs) = (case.lockers::<4>().await, &AtomicUsize::new(0));
    let call = |number: usize| {
        lockers[number % 4]
            .lock("k")
            .run_once(HOUR, move |_| async move {
                runs.fetch_add(1, SeqCst);
                sleep(ms(6000)).await;
                Ok::<_, LockError>(number)
            })
    };
    let values = try_join_all((0..200).map(call)).await.unwrap();
    assert_eq!((runs.load(SeqCst), &values), (1, &vec![values[0]; 200]));
    take(&lockers[0], "k").await.release().await.unwrap();
}

pub async fn an_error_is_not_remembered(case: &Case) {
    let [first, second] = case.lockers().await;
    let (end, run) = under_way(first.lock("k")).await;
    let mut waiter = None;
    let wait = || waiter = Some(tokio::spawn(once(second.lock("k"), "second")));
    case.enqueue("k", wait).await;
    end.send(Err(failure())).unwrap();
    assert_fails!(run.await.unwrap(), Overloaded);
    assert_eq!(waiter.unwrap().await.unwrap().unwrap(), "second");
    assert_eq!(once(first.lock("k"), "third").await.unwrap(), "second");
}

pub async fn a_run_that_is_dropped_or_panics_is_interrupted_until_forget_or_rerun(case: &Case) {
    let [first, second] = case.lockers().await;
    let (_end, dropped) = under_way(first.lock("dropped")).await;
    dropped.abort();
    drop(under_way(first.lock("panicked")).await);
    for key in ["dropped", "panicked"] {
        assert_fails!(once(second.lock(key), "again").await, Interrupted);
    }
    assert!(second.forget("dropped").await.unwrap());
    assert!(!second.forget("dropped").await.unwrap());
    let ask = async |lease: Lease| Ok::<_, LockError>(lease.interrupted());
    assert!(!second.lock("dropped").run_once(HOUR, ask).await.unwrap());

    // A rerun that fails says nothing of the first run.
    let rerun = || second.lock("panicked").rerun();
    let fail = async |_| Err::<bool, _>(failure());
    assert_fails!(rerun().run_once(HOUR, fail).await, Overloaded);
    assert_fails!(once(first.lock("panicked"), "again").await, Interrupted);
    assert!(rerun().run_once(HOUR, ask).await.unwrap());
    assert!(first.lock("panicked").run_once(HOUR, fail).await.unwrap());
}

pub async fn a_run_that_lost_its_lease_cannot_overwrite_a_later_result(case: &Case) {
    let [first, second] = case.lockers().await;
    for (key, late) in [("ok", Ok("late".into())), ("err", Err(failure()))] {
        // It does not hear of its loss before its next renewal, so only the store can stop it.
        let (end, run) = under_way(first.lock(key).on_lost(OnLost::Continue)).await;
        assert!(second.force_release(key).await.unwrap());
        assert_fails!(once(second.lock(key), "later").await, Interrupted);
        assert_eq!(
            once(second.lock(key).rerun(), "later").await.unwrap(),
            "later"
        );
        end.send(late).unwrap();
        assert_eq!(
            run.await.unwrap().ok(),
            (key == "ok").then(|| "late".into())
        );
        assert_eq!(once(first.lock(key), "last").await.unwrap(), "later");
    }
}

pub async fn a_result_expires_and_its_time_counts_from_the_end_of_the_run(case: &Case) {
    const REMEMBER: Duration = ms(3000);
    let locker = case.locker().await;
    let call = |stay, value: u8| {
        let request = locker.lock("k").ttl(SHORT);
        request.run_once(REMEMBER, move |_| async move {
            sleep(stay).await;
            Ok::<_, LockError>(value)
        })
    };
    call(2 * REMEMBER, 1).await.unwrap();
    assert_eq!(call(ms(0), 2).await.unwrap(), 1);
    // Clocks that tell whole seconds, and etcd's leases.
    sleep(REMEMBER + ms(2000) + SLACK).await;
    assert_eq!(call(ms(0), 3).await.unwrap(), 3);
}

pub async fn the_largest_value_is_kept_and_a_larger_one_causes_no_second_run(case: &Case) {
    let [first, second] = case.lockers().await;
    // With its quotes, and with what a store might have to escape.
    let largest = "\"\\".repeat((128 << 10) / 4 - 1) + "é";
    for locker in [&first, &second] {
        let value = once(locker.lock("largest"), &largest).await.unwrap();
        assert!(value == largest);
    }
    assert!(once(second.lock("largest"), "").await.unwrap() == largest);
    let larger = largest + "x";
    assert!(once(first.lock("larger"), &larger).await.unwrap() == larger);
    let error = once(second.lock("larger").rerun(), "").await.unwrap_err();
    assert!(error.to_string().contains("over 128 KiB"), "{error}");
}

pub async fn results_are_apart_from_locks_and_from_each_other(case: &Case) {
    let (locker, long) = (case.locker().await, "é".repeat(511));
    let keys = [
        "k",
        "K",
        "k ",
        "a/b",
        "%%result:k",
        "{k}",
        "'\0\n\\",
        &(long.clone() + "a"),
        &(long + "b"),
    ];
    for key in keys {
        assert_eq!(once(locker.lock(key), key).await.unwrap(), key);
    }
    for key in keys {
        assert_eq!(once(locker.lock(key), "other").await.unwrap(), key);
    }
    assert_free(&locker, "%%result:k").await;
    assert_eq!(locker.list("").await.unwrap(), []);
    let stranger = case.builder().namespace(format!("{}x", case.namespace));
    let stranger = stranger.connect().await.unwrap();
    assert_eq!(once(stranger.lock("k"), "own").await.unwrap(), "own");
}

pub async fn a_run_that_is_forgotten_midway_leaves_no_result(case: &Case) {
    let [first, second] = case.lockers().await;
    assert!(!second.forget("k").await.unwrap());
    let (end, run) = under_way(first.lock("k")).await;
    assert!(second.forget("k").await.unwrap());
    end.send(Ok("stale".into())).unwrap();
    assert_eq!(run.await.unwrap().unwrap(), "stale");
    assert_eq!(once(second.lock("k"), "fresh").await.unwrap(), "fresh");
    assert!(first.forget("k").await.unwrap());
    assert_eq!(once(second.lock("k"), "fresher").await.unwrap(), "fresher");
}

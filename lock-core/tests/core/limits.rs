//! Each limit admits its last value and refuses the next, at once.

use std::sync::Arc;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::{Guard, Lease, LockError, LockInfo, LockRequest, Locker, testing};

/// The error that a request gets on its first poll, without its body having run.
fn refusal(request: LockRequest) -> LockError {
    let run = request.run(async |_| -> Result<(), LockError> { panic!("the body ran") });
    run.now_or_never().expect("the refusal waited").unwrap_err()
}

#[tokio::test]
async fn bad_keys_are_refused() {
    let locker = testing::install().locker();
    let numbers = |count: u32| (0..count).map(|number| number.to_string());
    for (request, cause) in [
        (locker.lock(""), "empty"),
        (locker.lock("é".repeat(512) + "x"), "limit is 1024"),
        (locker.lock_all(["a", ""]), "empty"),
        (locker.lock_all(numbers(0)), "at least one"),
        (locker.lock_all(numbers(257)), "limit is 256"),
        (
            locker.lock_all((0u64..).map(|n| n.to_string())),
            "limit is 256",
        ),
        (locker.lock_all(std::iter::repeat("a")), "repeats included"),
    ] {
        let error = refusal(request);
        assert!(matches!(error, LockError::InvalidKey { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(locker.list("").await.unwrap(), []);
    let _longest = locker.lock("é".repeat(512)).acquire().await.unwrap();
    let _most = locker
        .lock_all(numbers(256).cycle().take(2000))
        .acquire()
        .await
        .unwrap();
    assert_eq!(locker.list("").await.unwrap().len(), 257);
}

#[tokio::test]
async fn bad_terms_are_refused() {
    let locker = testing::install().locker();
    let (request, day) = (|| locker.lock("k"), Duration::from_secs(24 * 3600));
    for (request, cause) in [
        (request().ttl(Duration::from_millis(99)), "ttl"),
        (request().ttl(day + Duration::from_millis(1)), "ttl"),
        (request().ttl(Duration::MAX), "ttl"),
        (request().min_hold(Duration::MAX), "min_hold"),
        (request().max_hold(Duration::ZERO), "max_hold"),
        (request().permits(0), "permits"),
        (request().shared().permits(2), "use one"),
        (request().permits(2).shared(), "use one"),
    ] {
        let error = refusal(request);
        assert!(matches!(error, LockError::Config { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    for ttl in [Duration::from_millis(100), day] {
        let request = request()
            .ttl(ttl)
            .wait(Duration::MAX)
            .max_hold(Duration::MAX);
        request.acquire().await.unwrap().release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiters_keep_their_order_and_the_next_is_refused() {
    let locker = testing::install().locker();
    let guard = locker.lock("k").acquire().await.unwrap();
    let order = Arc::new(Mutex::new(Vec::new()));
    let wait = |number| {
        let order = order.clone();
        tokio::spawn(locker.lock("k").wait(Duration::MAX).run(async move |_| {
            order.lock().unwrap().push(number);
            Ok::<_, LockError>(())
        }))
    };
    let waiters: Vec<_> = (0..10_000).map(wait).collect();
    tokio::time::sleep(Duration::from_secs(5)).await;

    assert_eq!(locker.list("k").await.unwrap()[0].waiters, 32);
    let error = locker.lock("k").acquire().await.unwrap_err();
    assert!(matches!(error, LockError::Overloaded { .. }), "{error}");
    drop(guard);
    join_all(waiters).await;
    assert!(order.lock().unwrap().iter().copied().eq(0..10_000));
}

#[tokio::test(start_paused = true)]
async fn the_defaults_are_a_ttl_of_30_seconds_and_a_wait_of_5() {
    let locker = testing::install().locker();
    let _held = locker.lock("k").acquire().await.unwrap();
    let holders = locker.list("k").await.unwrap();
    assert_eq!(holders[0].time_left, Some(Duration::from_secs(30)));
    let start = tokio::time::Instant::now();
    let error = locker.lock("k").acquire().await.unwrap_err();
    assert!(matches!(error, LockError::Busy { .. }), "{error}");
    assert_eq!(start.elapsed(), Duration::from_secs(5));
}

const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    const fn cloneable<T: Clone + Send + Sync + 'static>() {}
    shareable::<Guard>();
    cloneable::<(Lease, LockError, LockInfo, LockRequest, Locker)>();
};

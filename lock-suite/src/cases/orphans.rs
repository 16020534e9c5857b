//! However a holder or a waiter ends, the key is freed.

use std::task::Poll;

use super::*;

pub async fn a_call_has_released_when_it_returns_a_value_or_an_error(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let lease = locker
        .lock("k")
        .run(async |lease| Ok::<_, LockError>(lease));
    let lease = lease.await.unwrap();
    assert_free(&rival, "k").await;
    assert!(lease.check().is_err());
    within(PROMPT, "a released lease resolves lost()", lease.lost()).await;

    let fail = async |_| Err::<(), Box<dyn std::error::Error>>("declined".into());
    let error = take(&locker, "k").await.run(fail).await.unwrap_err();
    assert_eq!(error.to_string(), "declined");
    assert_free(&rival, "k").await;
}

pub async fn a_panic_an_abort_and_a_drop_each_free_the_key(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let panicked = tokio::spawn(locker.lock("k").run(forbidden)).await;
    assert!(panicked.unwrap_err().is_panic());
    assert_freed(&rival, "k").await;

    let guard = take(&locker, "k").await;
    let task = tokio::spawn(guard.run(|_| pending::<Result<(), LockError>>()));
    assert_busy(&rival, "k").await;
    task.abort();
    assert_freed(&rival, "k").await;

    let guard = take(&locker, "k").await;
    let _clone_of_the_lease = Lease::clone(&guard);
    drop(guard);
    assert_freed(&rival, "k").await;
}

pub async fn a_call_dropped_at_any_await_point_frees_its_keys(case: &Case) {
    let [locker, rival] = case.lockers().await;
    for polls in 1.. {
        let mut call = Box::pin(locker.lock_all(["a", "b"]).run(token));
        let mut left = polls;
        let finished = std::future::poll_fn(|context| {
            left -= 1;
            match call.as_mut().poll(context) {
                Poll::Pending if left > 0 => Poll::Pending,
                outcome => Poll::Ready(outcome.is_ready()),
            }
        });
        let finished = finished.await;
        drop(call);
        assert_freed(&rival, "a").await;
        assert_freed(&rival, "b").await;
        if finished {
            break;
        }
    }
}

pub async fn a_grant_that_is_never_collected_ends_and_its_call_asks_again(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let first = take(&rival, "k").await;
    let mut call = Box::pin(locker.lock("k").ttl(SHORT).wait(PATIENCE).acquire());
    assert!(timeout(ms(500), &mut call).await.is_err());
    first.release().await.unwrap();
    let is_taken = async || rival.lock("k").try_acquire().await.is_err();
    eventually("the forgotten call is granted", is_taken).await;

    let second = take_short(&rival, "k").await;
    let between = second.token();
    assert!(timeout(ms(300), &mut call).await.is_err());
    second.release().await.unwrap();
    assert!(call.await.unwrap().token() > between);
}

pub async fn a_waiter_that_times_out_or_is_dropped_leaves_the_queue(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let guard = take(&holder, "k").await;
    assert_fails!(rival.lock("k").wait(ms(300)).acquire().await, Busy);
    guard.release().await.unwrap();
    assert_free(&holder, "k").await;

    let guard = take(&holder, "k").await;
    let waiter = case.waiter("k", |request| request).await;
    waiter.task.abort();
    assert!(waiter.task.await.unwrap_err().is_cancelled());
    guard.release().await.unwrap();
    assert_freed(&rival, "k").await;
}

pub async fn a_guard_dropped_after_its_runtime_is_gone_frees_the_key(case: &Case) {
    let builder = case.builder();
    let thread = move || {
        let runtime = current_thread_runtime();
        let locker = runtime.block_on(builder.connect()).unwrap();
        let guard = runtime.block_on(take(&locker, "k"));
        drop(runtime);
        drop(guard);
        locker
    };
    let locker = std::thread::spawn(thread).join().unwrap();
    assert_freed(&case.locker().await, "k").await;
    assert_free(&locker, "k").await;
}

//! However a holder or a waiter ends, the key is freed.

use std::task::Poll;

use super::*;

pub(crate) async fn a_call_has_released_when_it_returns_a_value_or_an_error(case: &Case) {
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

pub(crate) async fn a_panic_an_abort_and_a_drop_each_free_the_key(case: &Case) {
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

pub(crate) async fn a_call_dropped_at_any_await_point_frees_its_keys(case: &Case) {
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

pub(crate) async fn a_grant_that_is_never_collected_ends_and_its_call_asks_again(case: &Case) {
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

pub(crate) async fn a_waiter_that_times_out_or_is_dropped_leaves_the_queue(case: &Case) {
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

pub(crate) async fn a_killed_holder_frees_its_key_within_its_ttl(case: &Case) {
    let mut holder = case.worker(&hold("k", SHORT));
    let old = holder.number_after("held").await;
    let mut waiter = case.waiter("k", |request| request).await;
    drop(holder);
    let limit = case.lease(SHORT) + SLACK;
    let guard = within(limit, "the waiter enters", waiter.granted()).await;
    assert!(guard.token() > old);
}

pub(crate) async fn a_killed_waiter_loses_its_place_long_before_its_ttl(case: &Case) {
    let ttl = ms(8000);
    let (holder, route) = (case.locker().await, case.deployment.route());
    let guard = take(&holder, "k").await;
    let mut waiter = None;
    let command = case.worker_command(&route.url);
    let start = || waiter = Some(lock_testkit::Worker::spawn(command, &hold("k", ttl)));
    case.enqueue("k", &route, start).await;
    drop(waiter);
    guard.release().await.unwrap();
    let limit = (case.store.exceptions.longest_place)(ttl) + SLACK;
    let next = holder.lock("k").wait(PATIENCE).run(token);
    within(limit, "the next enters", next).await.unwrap();
}

pub(crate) async fn the_key_is_free_once_a_process_ends_with_a_locked_call(case: &Case) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "0 0").unwrap();
    let job = Job::Count {
        key: "k".into(),
        file: file.path().into(),
        times: 1,
    };
    case.worker(&job).finish().await;
    assert_free(&case.locker().await, "k").await;
}

pub(crate) async fn a_guard_dropped_after_its_runtime_is_gone_frees_the_key(case: &Case) {
    let (url, namespace) = (case.deployment.url(), case.namespace.clone());
    let thread = move || {
        let runtime = current_thread_runtime();
        let builder = Locker::builder().url(url).namespace(namespace);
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

pub(crate) async fn the_heap_does_not_grow_with_the_keys_that_were_used(case: &Case) {
    let _turn = case.heavy().await;
    let keys = case.scaled(500).max(100);
    let mut worker = case.worker(&Job::Churn { keys });
    let mut sizes = vec![worker.number_after("heap").await];
    // Pools and buffers grow in the first rounds. What is kept per key grows in every round, and
    // by more than the key's own length.
    while sizes.len() < 12 {
        let (before, after) = (sizes[sizes.len() - 1], worker.number_after("heap").await);
        if after < before + 32 * keys as u64 {
            return;
        }
        sizes.push(after);
    }
    panic!("the heap after each round of {keys} keys: {sizes:?}");
}

//! The promises, for calls from threads that have no runtime.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use super::*;

fn token(lease: Lease) -> Result<u64, LockError> {
    Ok(lease.token())
}

pub async fn threads_lose_no_update_and_each_token_is_larger(case: &Case) {
    let (lockers, times) = (case.lockers::<4>().await, case.scaled(50) as u64);
    let count = on_thread(move || {
        let (count, last_token) = (AtomicU64::new(0), AtomicU64::new(0));
        let add = |lease: Lease| {
            assert!(last_token.swap(lease.token(), Relaxed) < lease.token());
            let before = count.load(Relaxed);
            thread::sleep(ms(1));
            count.store(before + 1, Relaxed);
            lease.check()
        };
        thread::scope(|threads| {
            for locker in &lockers {
                let add = move |_| locker.lock("k").wait(PATIENCE).blocking_run(add).unwrap();
                threads.spawn(move || (0..times).for_each(add));
            }
        });
        count.into_inner()
    });
    assert_eq!(count.await, 4 * times);
}

pub async fn a_blocked_body_is_renewed_and_learns_of_its_loss(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let (started, lease) = oneshot::channel();
    let body = |lease: Lease| {
        started.send(lease.clone()).unwrap();
        block_until("it is lost", || lease.check().is_err());
        lease.check()
    };
    let call = on_thread(move || locker.lock("k").ttl(SHORT).blocking_run(body));
    assert_kept(&lease.await.unwrap(), &rival, SHORT + ms(500)).await;
    rival.revoke("k").await.unwrap();
    assert_fails!(call.await, Lost);
    assert_free(&rival, "k").await;
}

pub async fn every_way_out_of_a_blocking_call_frees_the_key(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let call = on_thread(move || {
        let request = || locker.lock("k").wait(SOON);
        let is_free = || rival.lock("k").blocking_try_acquire()?.blocking_release();
        let guard = request().blocking_acquire().unwrap();
        assert_fails!(is_free(), Busy);
        assert_fails!(rival.lock("k").wait(ms(100)).blocking_run(token), Busy);
        let lease: &Lease = &guard;
        std::panic::catch_unwind(|| lease.check()).unwrap().unwrap();
        guard.blocking_release().unwrap();
        is_free().unwrap();
        request().blocking_run(token).unwrap();
        is_free().unwrap();
        let failure = |_| Err::<(), _>(lock_core::testing::errors::config());
        assert_fails!(request().blocking_run(failure), Config);
        is_free().unwrap();

        drop(request().blocking_acquire().unwrap());
        let panics = |_| -> Result<(), LockError> { std::panic::resume_unwind(Box::new(())) };
        let request_that_panics = request();
        thread::spawn(move || request_that_panics.blocking_run(panics))
            .join()
            .unwrap_err();
        request().blocking_run(token).unwrap();
    });
    call.await;
}

pub async fn threads_and_tasks_wait_in_one_queue(case: &Case) {
    let guard = take(&case.locker().await, "k").await;
    let (client, mut first) = (case.locker().await, None);
    let request = client.lock("k").wait(PATIENCE);
    let start = || first = Some(on_thread(move || request.blocking_run(token)));
    case.enqueue("k", start).await;
    let mut second = case.waiter("k", |request| request).await;
    guard.release().await.unwrap();
    assert!(first.unwrap().await.unwrap() < second.granted().await.token());
}

pub async fn a_thread_reenters_its_own_key_only_if_it_says_so(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let call = on_thread(move || {
        let request = || locker.lock("k").wait(Duration::MAX);
        let inner = |outer: Lease| {
            let refusal = request().blocking_run(token).unwrap_err();
            assert!(refusal.to_string().contains("`reentrant`"), "{refusal}");
            assert_fails!(request().blocking_acquire(), Conflict);
            assert_eq!(request().reentrant().blocking_run(token)?, outer.token());
            assert_fails!(rival.lock("k").blocking_try_acquire(), Busy);
            Ok::<_, LockError>(())
        };
        request().blocking_run(|outer| locker.lock("other").blocking_run(|_| inner(outer)))
    });
    call.await.unwrap();
}

//! The last moment of a wait, of a lease, and of a leader's term, and what a call leaves behind.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::*;
use crate::{Lease, Locker, testing};
use lock_store::{LockInfo, Op, Reply, Role, StoreResult};
use lock_store_local::memory::Memory;

fn settings(context: Context) -> Settings {
    Settings {
        address: "memory:".into(),
        owner: "test".into(),
        token_offset: 0,
        context,
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_free_after_the_last_poll_is_granted_as_the_wait_ends() {
    let memory = Memory::new(Driver::of_test().now);
    let settings = settings(Context::new("lock", 0));
    // The store has another context, so no wake-up reaches the locker.
    let store = memory.store(Context::new("lock", 1));
    let locker = Locker(Engine::new(store, settings, Driver::of_test()));
    let held = locker.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(locker.lock("k").acquire());
    sleep(Duration::from_millis(4900)).await;
    held.release().await.unwrap();
    waiter.await.unwrap().unwrap().check().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_stands_again_if_its_body_notices_the_loss_first() {
    let (locks, mut terms) = (testing::install(), 0);
    let term = |lease: Lease| {
        terms += 1;
        let losing = (terms == 1).then(|| locks.clone());
        async move {
            losing.inspect(|locks| locks.lose("leader"));
            lease.check()
        }
    };
    locks.locker().lock("leader").lead(term).await.unwrap();
    assert_eq!(terms, 2);
}

#[tokio::test]
async fn a_lease_ends_on_time_and_is_told_while_the_driver_is_stuck() {
    let (driver, context) = (Driver::new().unwrap(), Context::new("lock", 0));
    let store = Memory::new(driver.now).store(context.clone());
    let locker = Locker(Engine::new(store, settings(context), driver.clone()));
    let request = locker.lock("k").ttl(Duration::from_secs(1));
    let guard = request.acquire().await.unwrap();
    let (_unstick, stuck) = std::sync::mpsc::channel::<()>();
    driver.spawn(async move { stuck.recv() });
    tokio::select! {
        biased;
        () = sleep(Duration::from_secs(20)) => panic!("nobody woke the holder"),
        () = guard.lost() => assert!(guard.check().is_err()),
    }
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Lockers on one store, each behind `wrap`.
fn lockers<const N: usize>(wrap: fn(Arc<dyn Store>) -> Arc<dyn Store>) -> [Locker; N] {
    let memory = Memory::new(Driver::of_test().now);
    std::array::from_fn(|client| {
        let context = Context::new("lock", client as u64);
        let store = wrap(memory.store(context.clone()));
        Locker(Engine::new(store, settings(context), Driver::of_test()))
    })
}

async fn waiters(locker: &Locker) -> usize {
    locker.holders("k").await.unwrap()[0].waiters
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_gives_up_leaves_its_place_to_the_next_on_the_same_terms() {
    for (ttl, is_first) in [(ms(30_000), true), (ms(20_000), false)] {
        let [ours, theirs] = lockers(|store| store);
        let held = ours.lock("k").acquire().await.unwrap();
        let mut calls = Vec::new();
        for call in [
            ours.lock("k").wait(ms(100)),
            theirs.lock("k"),
            ours.lock("k").ttl(ttl),
        ] {
            calls.push(tokio::spawn(call.acquire()));
            sleep(ms(10)).await;
        }
        calls.remove(0).await.unwrap().unwrap_err();
        assert_eq!(waiters(&ours).await, 2);
        held.release().await.unwrap();
        sleep(ms(10)).await;
        let granted = Vec::from_iter(calls.iter().map(|call| call.is_finished()));
        assert_eq!(granted, [!is_first, is_first]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ticket_stays_only_behind_others_for_calls_that_keep_coming_and_not_for_long() {
    let [holder, rival] = lockers(|store| store);
    let _held = holder.lock("k").acquire().await.unwrap();
    for (others, counts) in [(0, [0, 0, 0, 0]), (1, [1, 1, 2, 2])] {
        for count in counts {
            rival.lock("k").wait(ms(200)).acquire().await.unwrap_err();
            assert_eq!(waiters(&holder).await, count);
        }
        sleep(ms(210)).await;
        assert_eq!(waiters(&holder).await, others);
        assert!(rival.0.lines.lock().is_empty());
        tokio::spawn(holder.lock("k").acquire());
        sleep(ms(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn min_hold_does_not_bind_for_a_call_that_is_no_longer_polled() {
    let [locker, rival] = lockers(|store| store);
    let held = rival.lock("k").acquire().await.unwrap();
    let request = locker.lock("k").ttl(ms(1000)).min_hold(ms(3_600_000));
    let mut call = Box::pin(request.wait(ms(5000)).acquire());
    assert!((&mut call).now_or_never().is_none());
    held.release().await.unwrap();
    sleep(ms(10)).await;
    rival.lock("k").try_acquire().await.unwrap_err();
    rival
        .lock("k")
        .wait(ms(1100))
        .acquire()
        .await
        .unwrap()
        .check()
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn min_hold_does_not_bind_for_a_body_that_never_started() {
    let [locker] = lockers(|store| store);
    let request = locker.lock("k").min_hold(ms(3_600_000)).max_hold(ms(1));
    let held = locker.lock("k").acquire().await.unwrap();
    let mut call = Box::pin(
        request
            .wait(ms(5000))
            .run(async |_| -> Result<(), LockError> { panic!("it ran") }),
    );
    assert!((&mut call).now_or_never().is_none());
    held.release().await.unwrap();
    sleep(ms(10)).await;
    assert!(matches!(call.await, Err(LockError::Lost { .. })));
    locker
        .lock("k")
        .try_acquire()
        .await
        .unwrap()
        .check()
        .unwrap();
}

/// It applies each operation. Then it panics over an `Enter` of `z`, never answers for keys that
/// start with `stuck`, and is slow to for `slow`.
struct Flawed(Arc<dyn Store>);

impl Store for Flawed {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        Box::pin(async move {
            let reply = self.0.apply(op.clone(), patience).await;
            assert!(
                !matches!(op, Op::Enter { .. }) || &**op.key() != "z",
                "as planned"
            );
            if op.key().starts_with("stuck") {
                std::future::pending::<()>().await;
            } else if op.key().starts_with("slow") {
                sleep(ms(450)).await;
            }
            reply
        })
    }

    fn describe<'a>(
        &'a self,
        key: &'a str,
        role: Role,
    ) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.describe(key, role)
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.list(prefix)
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_middle_of_an_acquire_leaves_no_ticket() {
    let [locker] = lockers(|store| Arc::new(Flawed(store)));
    let error = locker.lock_all(["a", "z"]).try_acquire().await.unwrap_err();
    assert!(error.to_string().contains("panicked"), "{error}");
    sleep(ms(10)).await;
    assert_eq!(locker.list("").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn withdrawals_that_are_never_confirmed_stop_no_other_key() {
    let [locker] = lockers(|store| Arc::new(Flawed(store)));
    for round in 0..4 {
        let stuck = |number| locker.lock(format!("stuck {round} {number}")).try_acquire();
        futures_util::future::join_all((0..600).map(stuck)).await;
        for number in 0..300 {
            let guard = locker.lock(number.to_string()).acquire().await.unwrap();
            guard.release().await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_line_behind_tickets_that_have_failed_end_with_their_wait() {
    let [locker] = lockers(|store| Arc::new(Flawed(store)));
    let call = async |number: u64| {
        sleep(ms(10 * number)).await;
        let began = tokio::time::Instant::now();
        let failed = locker.lock("stuck").wait(ms(1000)).acquire().await;
        assert!(matches!(failed, Err(LockError::Unavailable { .. })));
        began.elapsed()
    };
    let times = futures_util::future::join_all((0..2000).map(call)).await;
    // Each of 32 tickets keeps one call at a time for a last try, of 2 s.
    let late = times[500..].iter().filter(|&&time| time > ms(1000)).count();
    assert!(late <= 32 * 8, "{late}");
}

#[tokio::test(start_paused = true)]
async fn overlapping_tries_that_are_granted_leave_nothing_in_their_line() {
    let [locker] = lockers(|store| Arc::new(Flawed(store)));
    for _ in 0..50 {
        tokio::spawn(locker.lock("slow").shared().try_acquire());
        sleep(ms(200)).await;
        let lines = locker.0.lines.lock();
        assert_eq!(lines["slow"].ending(), lines["slow"].waiters());
    }
}

#[tokio::test(start_paused = true)]
async fn a_min_hold_counts_from_no_grant_that_is_older_than_its_call() {
    let [locker] = lockers(|store| Arc::new(Flawed(store)));
    let request = locker.lock("slow").min_hold(ms(3000)).wait(ms(5000));
    assert!(request.clone().acquire().now_or_never().is_none());
    sleep(ms(400)).await;
    let asked = tokio::time::Instant::now();
    request.acquire().await.unwrap().release().await.unwrap();
    let left = locker.holders("slow").await.unwrap()[0].time_left.unwrap();
    assert!(asked.elapsed() + left >= ms(3000));
}

#[test]
fn a_grant_is_small_enough_for_a_million_in_500_mib() {
    assert!(size_of::<Grant>() <= 136, "{}", size_of::<Grant>());
}

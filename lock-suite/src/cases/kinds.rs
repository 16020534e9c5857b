//! Read locks, permits and several keys.

use super::*;

pub async fn readers_share_a_key_and_exclude_a_writer_both_ways(case: &Case) {
    let [a, b, writer] = case.lockers().await;
    let read = |locker: &Locker| locker.lock("k").shared().ttl(SHORT).try_acquire();
    let (first, second) = (read(&a).await.unwrap(), read(&b).await.unwrap());
    assert_kept(&first, &writer, SHORT).await;
    first.release().await.unwrap();
    assert_kept(&second, &writer, ms(500)).await;
    second.release().await.unwrap();
    let _writing = writer.lock("k").try_acquire().await.unwrap();
    assert_fails!(read(&a).await, Busy);
}

pub async fn all_waiting_readers_enter_when_the_writer_leaves(case: &Case) {
    let writing = take(&case.locker().await, "k").await;
    let mut first = case.waiter("k", LockRequest::shared).await;
    let mut second = case.waiter("k", LockRequest::shared).await;
    writing.release().await.unwrap();
    let both = async { [first.granted().await, second.granted().await] };
    for guard in within(PROMPT, "both readers enter", both).await {
        guard.check().unwrap();
    }
}

pub async fn permits_admit_that_many_and_no_more(case: &Case) {
    let [a, b] = case.lockers().await;
    let permit = |locker: &Locker| locker.lock("k").permits(3);
    if !case.exceptions.permits {
        return assert_fails!(permit(&a).run(forbidden).await, Unsupported);
    }
    let mut guards = try_join_all([&a, &b, &a].map(|locker| permit(locker).acquire()))
        .await
        .unwrap();
    assert_fails!(permit(&b).try_acquire().await, Busy);
    assert_busy(&b, "k").await;

    // The last to enter leaves first, which a waiter that watches only the oldest would miss.
    let mut waiter = case.waiter("k", |request| request.permits(3)).await;
    guards.pop().unwrap().release().await.unwrap();
    guards.push(within(PROMPT, "the waiter enters", waiter.granted()).await);
    assert_fails!(permit(&b).try_acquire().await, Busy);
    try_join_all(guards.into_iter().map(Guard::release))
        .await
        .unwrap();

    let room = Room::default();
    let visit = |locker| permit(locker).wait(PATIENCE).run(|_| room.visit(ms(30)));
    try_join_all([&a, &b].repeat(8).into_iter().map(visit))
        .await
        .unwrap();
    assert!(room.most() <= 3, "{} were inside", room.most());
}

pub async fn several_keys_are_sorted_merged_and_released_together(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let guard = locker.lock_all(["b", "a", "b"]).acquire().await.unwrap();
    assert_eq!(guard.key().as_str(), "a");
    assert_eq!(guard.token_for("a"), Some(guard.token()));
    assert_eq!(guard.token_for("c"), None);
    let old = guard.token_for("b").unwrap();
    assert_busy(&rival, "a").await;
    assert_busy(&rival, "b").await;
    guard.release().await.unwrap();
    assert_free(&rival, "a").await;
    assert!(assert_free(&rival, "b").await > old);
}

pub async fn several_keys_are_taken_all_or_none(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let _guard = take(&rival, "b").await;
    for wait in [ms(0), ms(300)] {
        let request = locker.lock_all(["a", "b", "c"]).wait(wait);
        assert_fails!(request.run(forbidden).await, Busy);
        assert_free(&rival, "a").await;
        assert_free(&rival, "c").await;
    }
}

pub async fn losing_one_of_several_keys_loses_all(case: &Case) {
    let [locker, operator] = case.lockers().await;
    let body = async |_| {
        operator.force_release("b").await?;
        pending::<Result<(), _>>().await
    };
    assert_fails!(locker.lock_all(["a", "b"]).ttl(SHORT).run(body).await, Lost);
    assert_free(&operator, "a").await;
}

pub async fn nested_requests_in_opposite_orders_end_by_their_wait(case: &Case) {
    let [a, b] = case.lockers().await;
    let both = tokio::sync::Barrier::new(2);
    let nest = async |locker: &Locker, outer, inner| {
        let body = async |_| {
            both.wait().await;
            let result = locker.lock(inner).wait(ms(300)).run(forbidden).await;
            both.wait().await;
            result
        };
        assert_fails!(locker.lock(outer).run(body).await, Busy);
    };
    tokio::join!(nest(&a, "x", "y"), nest(&b, "y", "x"));
}

pub async fn several_keys_are_taken_in_sorted_order_and_kept_meanwhile(case: &Case) {
    let rival = case.locker().await;
    let (blocker, client) = (take(&rival, "b").await, case.locker().await);
    let request = client.lock_all(["c", "b", "a"]).ttl(SHORT).wait(PATIENCE);
    let mut task = None;
    let start = || task = Some(tokio::spawn(request.acquire()));
    case.enqueue("b", start).await;
    assert_fails!(rival.lock("a").wait(SHORT + SLACK).acquire().await, Busy);
    assert_free(&rival, "c").await;
    blocker.release().await.unwrap();
    let guard = task.unwrap().await.unwrap().unwrap();
    assert_busy(&rival, "c").await;
    guard.check().unwrap();
}

pub async fn overlapping_sets_of_many_keys_in_opposite_orders_never_deadlock(case: &Case) {
    let _turn = case.heavy().await;
    let (lockers, room) = (case.lockers::<3>().await, Room::default());
    let sets: [Vec<_>; 3] = [
        (0..20).collect(),
        (5..25).rev().collect(),
        (0..30).step_by(2).collect(),
    ];
    let take_turns = async |(locker, set): (&Locker, Vec<u32>)| {
        let request = locker.lock_all(set.iter().map(|n| format!("k{n:02}")));
        for _ in 0..4 {
            let call = request.clone().wait(PATIENCE).run(|_| room.visit(ms(5)));
            call.await.unwrap();
        }
    };
    join_all(lockers.iter().zip(sets).map(take_turns)).await;
    assert_eq!(room.most(), 1);
}

pub async fn permits_with_different_counts_each_go_by_their_own(case: &Case) {
    let locker = case.locker().await;
    let permit = |count| locker.lock("k").permits(count).try_acquire();
    if !case.exceptions.permits {
        return assert_fails!(permit(3).await, Unsupported);
    }
    let mut guards = Vec::new();
    for count in [3, 5, 3, 5, 5] {
        guards.push(permit(count).await.unwrap());
        if guards.len() == 3 {
            assert_fails!(permit(3).await, Busy);
        }
    }
    assert_fails!(permit(5).await, Busy);
    let mut waiter = case.waiter("k", |request| request.permits(3)).await;
    for _ in 0..2 {
        guards.remove(0).release().await.unwrap();
        // There is room for it, but it would pass the waiter.
        assert_fails!(permit(5).await, Busy);
    }
    assert!(!waiter.task.is_finished());
    guards.remove(0).release().await.unwrap();
    guards.push(within(PROMPT, "the waiter enters", waiter.granted()).await);
    guards.push(permit(5).await.unwrap());
}

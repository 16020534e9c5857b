//! A scope re-enters its own keys, and nobody else does.

use super::*;

pub async fn join_branches_take_turns_outside_and_inside_a_hold(case: &Case) {
    let (locker, room) = (case.locker().await, Room::default());
    let branch = || locker.lock("k").wait(PATIENCE).run(|_| room.visit(ms(50)));
    let branches = async || tokio::try_join!(branch(), branch(), branch());
    branches().await.unwrap();
    locker.lock("k").run(|_| branches()).await.unwrap();
    assert_eq!(room.most(), 1);
}

pub async fn a_sibling_waits_no_longer_than_its_wait(case: &Case) {
    let locker = case.locker().await;
    let outer = async |_| {
        tokio::select! {
            biased;
            result = locker.lock("k").run(|_| pending()) => result,
            result = locker.lock("k").wait(ms(100)).run(forbidden) => result,
        }
    };
    assert_fails!(locker.lock("k").run(outer).await, Busy);
}

pub async fn two_tasks_on_one_thread_never_overlap(case: &Case) {
    let (locker, room) = (case.locker().await, std::rc::Rc::new(Room::default()));
    let tasks = tokio::task::LocalSet::new();
    let spawn = |()| {
        let (request, room) = (locker.lock("k").wait(PATIENCE), room.clone());
        tasks.spawn_local(request.run(async move |_| room.visit(ms(100)).await))
    };
    for outcome in tasks.run_until(join_all([(); 2].map(spawn))).await {
        outcome.unwrap().unwrap();
    }
    assert_eq!(room.most(), 1);
}

pub async fn a_spawned_task_or_another_locker_is_a_new_owner(case: &Case) {
    let [locker, other] = case.lockers().await;
    let outer = async |lease: Lease| {
        let call = |locker: &Locker| locker.lock("k").wait(ms(0)).run(forbidden);
        assert_fails!(tokio::spawn(call(&locker)).await.unwrap(), Busy);
        assert_fails!(call(&other).await, Busy);
        lease.check()
    };
    locker.lock("k").run(outer).await.unwrap();
}

pub async fn a_nested_call_that_could_never_enter_is_a_conflict(case: &Case) {
    let locker = case.locker().await;
    let lock = || locker.lock("k").wait(PATIENCE);
    let nest = async |outer: LockRequest, inner: LockRequest| {
        within(PROMPT, "it is refused", outer.run(|_| inner.run(forbidden))).await
    };
    let acquire = lock().run(|_| lock().acquire());
    assert_fails!(within(PROMPT, "it is refused", acquire).await, Conflict);
    assert_fails!(nest(lock().shared(), lock()).await, Conflict);

    let Exceptions {
        min_hold, permits, ..
    } = case.exceptions;
    match nest(lock(), lock().min_hold(SHORT)).await {
        Err(LockError::Unsupported { .. }) if !min_hold => {}
        result => assert_fails!(result, Conflict),
    }
    match nest(lock().permits(2), lock().permits(3)).await {
        result if permits => assert_fails!(result, Conflict),
        result => assert_fails!(result, Unsupported),
    }
    assert_free(&locker, "k").await;
}

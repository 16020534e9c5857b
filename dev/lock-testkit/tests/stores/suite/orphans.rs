//! However a holder or a waiter ends, the key is freed.

use super::*;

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

pub(crate) async fn the_key_is_free_once_a_process_drops_its_guard_and_exits(case: &Case) {
    let rival = case.locker().await;
    for _ in 0..case.scaled(20).max(3) {
        case.worker(&Job::Exit { key: "k".into() }).finish().await;
        assert_free(&rival, "k").await;
    }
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

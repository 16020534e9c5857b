//! Two conflicting leases are never valid at once.

use std::sync::Mutex;

use super::*;

pub async fn contenders_never_overlap_and_each_token_is_larger(case: &Case) {
    let _turn = case.heavy().await;
    let lockers: [_; 4] = case.lockers().await;
    let (room, tokens) = (&Room::default(), &Mutex::new(Vec::new()));
    let turns = case.scaled(30);
    let contend = async |locker: &Locker| {
        for _ in 0..turns {
            let body = |lease: Lease| {
                tokens.lock().unwrap().push(lease.token());
                room.visit(ms(1))
            };
            locker.lock("k").wait(PATIENCE).run(body).await.unwrap();
        }
    };
    join_all(lockers.iter().chain(&lockers).map(contend)).await;
    let tokens = tokens.lock().unwrap();
    assert_eq!((room.most(), tokens.len()), (1, 8 * turns));
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

pub async fn racers_for_new_keys_all_get_a_turn_and_no_error(case: &Case) {
    let _turn = case.heavy().await;
    let lockers: [_; 8] = case.lockers().await;
    let room = Room::default();
    let race = async |n: usize| {
        let lock = |key: String| lockers[n % 8].lock(key).wait(PATIENCE);
        lock(format!("new-{n}")).run(token).await.unwrap();
        lock("new".into()).run(|_| room.visit(ms(1))).await.unwrap();
    };
    join_all((0..64).map(race)).await;
    assert_eq!(room.most(), 1);
}

pub async fn a_held_key_is_busy_for_everyone_and_the_body_does_not_run(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let guard = take(&holder, "k").await;
    for locker in [&holder, &rival] {
        assert_busy(locker, "k").await;
        assert_fails!(locker.lock("k").wait(ms(0)).run(forbidden).await, Busy);
    }
    guard.check().unwrap();
    guard.release().await.unwrap();
    assert_free(&rival, "k").await;
}

async fn assert_separate_locks(case: &Case, keys: &[&str]) {
    let [holder, rival] = case.lockers().await;
    let mut guards = Vec::new();
    for &key in keys {
        let guard = holder.lock(key).try_acquire().await;
        guards.push(guard.unwrap_or_else(|error| panic!("{key:?}: {error}")));
    }
    if case.exceptions.list {
        let listed = rival.list("").await.unwrap();
        let mut listed: Vec<_> = listed.iter().map(|info| info.key.as_str()).collect();
        let mut keys = keys.to_vec();
        listed.sort_unstable();
        keys.sort_unstable();
        assert_eq!(listed, keys);
    }
    for (guard, key) in guards.into_iter().zip(keys) {
        assert_busy(&rival, key).await;
        guard.release().await.unwrap();
        assert_free(&rival, key).await;
    }
}

pub async fn case_accents_and_trailing_spaces_make_separate_locks(case: &Case) {
    assert_separate_locks(case, &["abc", "ABC", "ábc", "a\u{301}bc", "abc "]).await;
}

pub async fn a_key_is_only_text_whatever_it_contains(case: &Case) {
    let paths = ["a", "a/b", "a%2Fb", "a:b", "/", ".", "..", "../a"];
    let syntax = ["'; --", "\"\\", "a\r\nb", "a\0b", "{a}", "}{", "*", "🔒"];
    assert_separate_locks(case, &[paths, syntax].concat()).await;
}

pub async fn long_keys_that_differ_in_the_last_byte_are_separate_locks(case: &Case) {
    let pair = |length: usize| ["a", "b"].map(|last| "k".repeat(length - 1) + last);
    let keys = [65, 251, 1024].map(pair);
    let keys: Vec<_> = keys.iter().flatten().map(String::as_str).collect();
    assert_separate_locks(case, &keys).await;
}

pub async fn namespaces_keep_applications_apart(case: &Case) {
    let ours = case.locker().await;
    let builder = case.builder().namespace(format!("{}x", case.namespace));
    let theirs = builder.connect().await.unwrap();
    let _guard = take(&theirs, "k").await;
    assert_free(&ours, "k").await;
    assert!(!ours.force_release("k").await.unwrap());
    assert_busy(&theirs, "k").await;
    if case.exceptions.list {
        assert!(ours.list("").await.unwrap().is_empty());
    }
}

pub async fn a_bad_request_is_refused_and_locks_nothing(case: &Case) {
    let locker = case.locker().await;
    let id = "";
    let bad_keys = [
        locker.lock(""),
        locker.lock("k".repeat(1025)),
        locker.lock(lock_core::key!("order:<id>")),
        locker.lock_all([""; 0]),
        locker.lock_all(["k", ""]),
    ];
    for request in bad_keys {
        assert_fails!(request.run(forbidden).await, InvalidKey);
    }
    assert_fails!(locker.lock("k").ttl(ms(99)).run(forbidden).await, Config);
    assert_free(&locker, "k").await;
}

pub async fn releasing_an_ended_lease_leaves_the_next_owner_in_place(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let old = take(&locker, "k").await;
    assert!(rival.force_release("k").await.unwrap());
    let new = take_short(&rival, "k").await;
    let _ = old.release().await;
    assert_kept(&new, &locker, SHORT).await;
}

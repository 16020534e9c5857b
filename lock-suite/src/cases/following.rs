//! Finding the leader, and its stepping down.

use lock_core::LockInfo;

use super::*;

fn owners(holders: Vec<LockInfo>) -> Vec<String> {
    holders.into_iter().map(|holder| holder.owner).collect()
}

pub async fn holders_shows_one_key_alone_with_the_owner_of_each_request(case: &Case) {
    let [locker, follower] = case.lockers().await;
    let _longer = locker
        .lock_all(["k/a", "k:a", "k2"])
        .acquire()
        .await
        .unwrap();
    assert_eq!(follower.holders("k").await.unwrap(), []);
    let read = async |owner| {
        locker
            .lock("k")
            .shared()
            .owner(owner)
            .acquire()
            .await
            .unwrap()
    };
    let readers = [read("http://a:1 'é'").await, read("b").await];
    let _waiter = case.waiter("k", |request| request.owner("waiter")).await;
    let holders = follower.holders("k").await.unwrap();
    let tokens = Vec::from_iter(holders.iter().map(|holder| holder.token));
    assert_eq!(tokens, readers.each_ref().map(|guard| Some(guard.token())));
    assert_eq!(owners(holders), ["http://a:1 'é'", "b"]);
    assert_fails!(follower.holders("").await, InvalidKey);
    assert_fails!(
        locker.lock("x").owner("x".repeat(257)).acquire().await,
        Config
    );
}

pub async fn a_leader_that_hears_ending_steps_down_within_the_grace(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let term = async |lease: Lease| {
        lease.ending().await;
        lease.check()
    };
    let leader = tokio::spawn(locker.lock("k").lead(term));
    let leads = async || !rival.holders("k").await.unwrap().is_empty();
    eventually("it leads", leads).await;
    sleep(ms(500)).await;
    assert!(!leader.is_finished());
    within(PROMPT, "it steps down", locker.shutdown(PATIENCE)).await;
    leader.await.unwrap().unwrap();
    let guard = rival
        .lock("k")
        .max_hold(ms(500))
        .try_acquire()
        .await
        .unwrap();
    within(PROMPT, "a loss is an ending too", guard.ending()).await;
}

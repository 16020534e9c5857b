//! Finding the leader, and its stepping down.

use lock_core::LockInfo;

use super::*;

fn owners(holders: Vec<LockInfo>) -> Vec<String> {
    holders.into_iter().map(|holder| holder.owner).collect()
}

pub(crate) async fn holders_shows_one_key_alone_with_the_owner_of_each_request(case: &Case) {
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

pub(crate) async fn watch_shows_each_leader_through_an_outage_and_nothing_else(case: &Case) {
    let (locker, follower) = (case.locker().await, case.client().await);
    let lead = async |owner| {
        let request = locker.lock("k").ttl(SHORT).owner(owner);
        request.acquire().await.unwrap()
    };
    let mut changes = follower.watch("k").map(owners);
    assert_eq!(changes.next().await.unwrap(), [""; 0]);
    let first = lead("first").await;
    let next = within(PROMPT, "it sees the leader", changes.next()).await;
    assert_eq!(next.unwrap(), ["first"]);
    // Neither a renewal nor an outage is a change.
    assert!(timeout(SHORT / 2, changes.next()).await.is_err());
    follower.route.each(Proxy::cut);
    assert!(timeout(SHORT / 2, changes.next()).await.is_err());

    first.release().await.unwrap();
    let second = lead("second").await;
    follower.route.each(Proxy::heal);
    // A read from before the handover may still be on its way, and show the key free.
    let mut leaders = (&mut changes).filter(|owners| std::future::ready(!owners.is_empty()));
    let next = within(PATIENCE, "it sees the next", leaders.next()).await;
    assert_eq!(next.unwrap(), ["second"]);
    second.release().await.unwrap();
    assert_eq!(changes.next().await.unwrap(), [""; 0]);
    follower.shutdown(PATIENCE).await;
    assert_eq!(changes.next().await, None);
    assert_eq!(locker.watch("").next().await, None);
}

pub(crate) async fn a_leader_that_hears_ending_steps_down_within_the_grace(case: &Case) {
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

//! Finding the leader, and its stepping down.

use lock_core::LockInfo;

use super::*;

fn owners(holders: Vec<LockInfo>) -> Vec<String> {
    holders.into_iter().map(|holder| holder.owner).collect()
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

//! What a request that may not queue does to a ticket's place.

use std::sync::Arc;

use lock_store::{Context, Mode, Op, Reply, StoreUrl, Ticket};

use super::*;

#[tokio::test]
async fn a_try_that_is_blocked_leaves_no_place() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let (url, context) = (StoreUrl::parse(&url(&server)), Context::new("app", 0));
    let store = lock_store_etcd::prepare(url.unwrap(), context).unwrap();
    let store = store.await.unwrap();
    let tickets = [0, 1, 2, 3].map(|number| {
        Arc::new(Ticket {
            id: format!("{number:017x}").into(),
            key: "k".into(),
            owner: "o".into(),
            mode: Mode::Exclusive,
            ttl: Duration::from_secs(30),
        })
    });
    // Gives the number of waiters up to and including this one: 0 for the holder.
    let enter = async |number: usize, queue| {
        let ticket = tickets[number].clone();
        match store.apply(Op::Enter { ticket, queue }, PATIENCE).await {
            Ok(Reply::Held { .. }) => 0,
            Ok(Reply::Blocked { ahead, .. }) => ahead,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(enter(0, true).await, 0);
    assert_eq!(enter(1, true).await, 1);
    assert_eq!(enter(1, false).await, 1);
    assert_eq!(enter(2, false).await, 1);
    assert_eq!(enter(3, true).await, 1);
}

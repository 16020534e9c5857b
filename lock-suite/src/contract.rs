//! The cases that call a store's own methods, and how a user's store is run.

#![allow(missing_docs, reason = "it is no public API")]

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::Locker;
use lock_core::store::{Error, Row, SwapStore, Update};

use crate::cases::{Body, Case, Exceptions, block_on};

pub fn lock_through<S: SwapStore, F, E: Into<Error> + 'static>(
    connect: impl Fn() -> F + Send + Sync + 'static,
    body: Body<Case>,
) where
    F: Future<Output = Result<S, E>> + Send + 'static,
{
    let builder = Locker::builder().store(connect);
    block_on(body(&Case::new(
        builder,
        Exceptions::with_slack::<4100>(),
        10,
    )));
}

pub fn call_directly<S: SwapStore, F: Future<Output = Result<S, E>>, E: Into<Error>>(
    connect: impl Fn() -> F,
    body: impl AsyncFnOnce(&S, &str),
) {
    block_on(async {
        let store = connect().await.map_err(E::into).unwrap();
        body(&store, &format!("case{}:k", fastrand::u64(..))).await;
    });
}

async fn swap(
    store: &impl SwapStore,
    name: &str,
    version: Option<&str>,
    record: &str,
) -> Option<String> {
    store
        .swap(name, version, &Update::new(record))
        .await
        .unwrap()
}

async fn read(store: &impl SwapStore, name: &str) -> Option<Row> {
    store.read(name).await.unwrap().row
}

pub async fn a_swap_needs_the_stored_version(store: &impl SwapStore, name: &str) {
    assert_eq!(read(store, name).await, None);
    let first = swap(store, name, None, "a")
        .await
        .expect("a new name was refused");
    assert_eq!(
        swap(store, name, None, "b").await,
        None,
        "a row was created twice"
    );
    let version = swap(store, name, Some(&first), "a")
        .await
        .expect("the stored version was refused");
    assert_eq!(
        swap(store, name, Some(&first), "c").await,
        None,
        "an old version was accepted"
    );
    let record = "a".into();
    assert_eq!(read(store, name).await, Some(Row { record, version }));
}

pub async fn one_of_many_racing_swaps_wins(store: &impl SwapStore, name: &str) {
    let mut version = None;
    for _ in 0..20 {
        let racers = (0..8).map(|_| swap(store, name, version.as_deref(), "a"));
        let mut winners: Vec<_> = join_all(racers).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1, "the winners of one race: {winners:?}");
        version = winners.pop();
    }
}

pub async fn a_delete_needs_the_stored_version_and_no_version_comes_back(
    store: &impl SwapStore,
    name: &str,
) {
    let mut seen = HashSet::new();
    for _ in 0..3 {
        let old = swap(store, name, None, "a")
            .await
            .expect("a free name was refused");
        let new = swap(store, name, Some(&old), "b")
            .await
            .expect("the stored version was refused");
        store.delete(name, &old).await.unwrap();
        assert!(
            read(store, name).await.is_some(),
            "an old version deleted the row"
        );
        store.delete(name, &new).await.unwrap();
        assert_eq!(read(store, name).await, None);
        assert_eq!(
            swap(store, name, Some(&new), "c").await,
            None,
            "a deleted row came back"
        );
        assert!(seen.insert(old) && seen.insert(new), "a version came back");
    }
}

pub async fn list_finds_every_name_with_its_record(store: &impl SwapStore, prefix: &str) {
    let mut stored = HashMap::new();
    for number in 0..300 {
        let (name, record) = (format!("{prefix}/{number}"), number.to_string());
        swap(store, &name, None, &record)
            .await
            .expect("a new name was refused");
        stored.insert(name, record);
    }
    let (mut listed, mut cursor) = (HashMap::new(), None);
    loop {
        let page = store.list(prefix, cursor.as_deref()).await.unwrap();
        listed.extend(
            page.rows
                .into_iter()
                .filter(|(name, _)| name.starts_with(prefix)),
        );
        cursor = page.next;
        if cursor.is_none() {
            return assert_eq!(listed, stored);
        }
    }
}

pub async fn the_clock_moves_at_the_pace_of_time<S: SwapStore>(store: &S, name: &str) {
    let (start, pause) = (Instant::now(), 2 * S::CLOCK_SKEW + Duration::from_secs(1));
    // A row's own time of writing is no clock.
    swap(store, name, None, "a").await;
    let first = store.read(name).await.unwrap().now;
    tokio::time::sleep(pause).await;
    let moved = store
        .read(name)
        .await
        .unwrap()
        .now
        .duration_since(first)
        .unwrap_or_default();
    let possible = pause - S::CLOCK_SKEW..=start.elapsed() + S::CLOCK_SKEW;
    assert!(
        possible.contains(&moved),
        "it moved by {moved:?}, and not by {possible:?}"
    );
}

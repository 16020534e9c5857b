//! Each exclusive grant of a key has a larger token.

use super::*;

pub(crate) async fn token_offset_lifts_tokens_above_those_of_an_old_store(case: &Case) {
    // Above any token that a clock in microseconds gives.
    let old: u64 = 4_000_000_000_000_000;
    let url = with_option(&case.deployment.url(), &format!("token_offset={old}"));
    let locker = case.connect(&url).await;
    let first = assert_free(&locker, "k").await;
    let second = take(&locker, "k").await;
    assert!([old, first, second.token(), 1 << 53].is_sorted_by(|a, b| a < b));
    if case.store.exceptions.list {
        let listed = locker.list("k").await.unwrap();
        assert_eq!(listed[0].token, Some(second.token()));
    }
}

pub(crate) async fn tokens_grow_after_the_store_has_lost_its_data(case: &Case) {
    let old = assert_free(&case.locker().await, "k").await;
    let empty = case.own_deployment().await;
    // Where tokens follow a coarse clock, that must have moved on.
    sleep(case.lease(SHORT) - SHORT).await;
    let url = match case.store.exceptions.tokens_survive_data_loss {
        true => empty.url(),
        false => with_option(&empty.url(), &format!("token_offset={old}")),
    };
    assert!(assert_free(&case.connect(&url).await, "k").await > old);
}

//! `Lease::keep` in nested calls and spawned tasks.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::{Guard, distributed_lock, testing};
use tokio::time::sleep;

use crate::support::{Gate, Outcome, assert_fails, is_held};

#[distributed_lock(key = "k", lease = lease)]
async fn keep() -> Outcome<Guard> {
    lease.keep()
}

#[distributed_lock(key = "k", lease = lease)]
async fn step(gate: Gate) -> Outcome<u64> {
    gate.pass().await;
    Ok(lease.token())
}

#[distributed_lock(key = "k", lease = lease)]
async fn parent() -> Outcome {
    let gate = Gate::default();
    let child = || {
        let (guard, gate) = (lease.keep().unwrap(), gate.clone());
        tokio::spawn(guard.run(|_| step(gate)))
    };
    let children = [child(), child()];
    sleep(Duration::from_secs(1)).await;
    assert_eq!(gate.arrivals(), 1);
    gate.open();
    for token in try_join_all(children).await.unwrap() {
        assert_eq!(token?, lease.token());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn spawned_children_reenter_their_parents_key_and_take_turns() {
    let _locks = testing::install();
    parent().await.unwrap();
    assert!(!is_held("k").await);
}

#[distributed_lock(key = "k")]
async fn outer() -> Outcome<Guard> {
    let guard = keep().await?;
    assert_fails!(keep().await, Busy);
    Ok(guard)
}

#[tokio::test(start_paused = true)]
async fn the_guard_of_a_nested_call_keeps_its_turn_and_the_outer_key() {
    let _locks = testing::install();
    let guard = outer().await.unwrap();
    sleep(Duration::from_secs(100)).await;
    guard.check().unwrap();
    assert!(is_held("k").await);
    guard.release().await.unwrap();
    assert!(!is_held("k").await);
}

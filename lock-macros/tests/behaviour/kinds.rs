//! Read locks, semaphores, several keys and `min_hold`.

use std::time::Duration;

use lock_core::{distributed_lock, key, testing};
use tokio::time::Instant;

use crate::support::{Gate, Outcome, assert_fails, is_held, list, rival, until};

#[tokio::test]
async fn shared_bodies_overlap_and_exclude_a_writer() {
    #[distributed_lock(key = "doc:<id>", shared, wait = "0s")]
    async fn read(id: u64, gate: Gate) -> Outcome {
        gate.pass().await;
        Ok(())
    }
    let _locks = testing::install();
    let gate = Gate::default();
    let readers = [(); 3].map(|()| tokio::spawn(read(1, gate.clone())));
    gate.reached_by(3).await;
    assert!(is_held("doc:1").await);
    gate.open();
    for reader in readers {
        reader.await.unwrap().unwrap();
    }
    let _writer = rival("doc:1").await;
    assert_fails!(read(1, gate).await, Busy);
}

#[tokio::test]
async fn permits_admit_that_many_bodies() {
    #[distributed_lock(key = "api", permits = 2, wait = "0s")]
    async fn written(gate: Gate) -> Outcome {
        gate.pass().await;
        Ok(())
    }
    #[distributed_lock(key = "api", permits = count, wait = "0s")]
    async fn computed(count: u32, gate: Gate) -> Outcome {
        gate.pass().await;
        Ok(())
    }
    let _locks = testing::install();
    let gate = Gate::default();
    let holders = [
        tokio::spawn(written(gate.clone())),
        tokio::spawn(computed(2, gate.clone())),
    ];
    gate.reached_by(2).await;
    assert_fails!(written(gate.clone()).await, Busy);
    let third = tokio::spawn(computed(3, gate.clone()));
    gate.reached_by(3).await;
    gate.open();
    for holder in holders.into_iter().chain([third]) {
        holder.await.unwrap().unwrap();
    }
    written(gate).await.unwrap();
}

#[distributed_lock(keys = ["acct:<from>", "acct:<to>"], wait = wait, lease = lease)]
async fn transfer(from: u8, to: u8, wait: Duration) -> Outcome {
    for account in [from, to] {
        let key = key!("acct:<account>");
        assert!(is_held(key.as_str()).await);
        assert!(lease.token_for(key).is_some());
    }
    Ok(())
}

#[tokio::test]
async fn several_keys_are_taken_all_or_none() {
    let _locks = testing::install();
    transfer(2, 1, Duration::ZERO).await.unwrap();
    assert!(list("").await.is_empty());

    let _guard = rival("acct:2").await;
    assert_fails!(transfer(1, 2, Duration::ZERO).await, Busy);
    until(async || !is_held("acct:1").await).await;
}

#[tokio::test]
async fn losing_one_of_several_keys_ends_the_call_and_frees_the_others() {
    #[distributed_lock(keys = ["a", "b"])]
    async fn both(gate: Gate) -> Outcome {
        gate.pass().await;
        Ok(())
    }
    let locks = testing::install();
    let gate = Gate::default();
    let call = tokio::spawn(both(gate.clone()));
    gate.reached_by(1).await;
    locks.lose("b");
    assert_fails!(call.await.unwrap(), Lost);
    assert!(!is_held("a").await);
}

#[tokio::test]
async fn a_key_named_twice_does_not_wait_for_itself() {
    let _locks = testing::install();
    transfer(1, 1, Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn transfers_in_opposite_directions_do_not_deadlock() {
    let _locks = testing::install();
    let wait = Duration::from_secs(20);
    let tasks = [(1, 2), (2, 1)].repeat(10).into_iter();
    let tasks = tasks.map(|(from, to)| tokio::spawn(transfer(from, to, wait)));
    for task in tasks.collect::<Vec<_>>() {
        task.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn min_hold_runs_a_job_once() {
    #[distributed_lock(key = "nightly", min_hold = "1h")]
    async fn nightly(runs: &mut u8) -> Outcome {
        *runs += 1;
        Ok(())
    }
    let _locks = testing::install();
    let (start, mut runs) = (Instant::now(), 0);
    nightly(&mut runs).await.unwrap();
    assert_fails!(nightly(&mut runs).await, Busy);
    assert_eq!(runs, 1);
    assert_eq!(start.elapsed(), Duration::ZERO, "the second call waited");
}

#[tokio::test(start_paused = true)]
async fn the_key_is_free_again_after_min_hold() {
    #[distributed_lock(key = "k", min_hold = pause, wait = "20s")]
    async fn paced(pause: Duration) -> Outcome {
        Ok(())
    }
    let _locks = testing::install();
    let (start, pause) = (Instant::now(), Duration::from_secs(10));
    paced(pause).await.unwrap();
    paced(pause).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), pause.as_secs());
}

//! Which calls share a hold, and which only look as if they should.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lock_core::{distributed_lock, testing};
use tokio::join;

use crate::support::{Outcome, assert_fails, is_held, until_waiting};

/// Set while a body is inside.
type Room = Arc<AtomicBool>;

#[distributed_lock(key = "k", wait = "20s", lease = lease)]
async fn visit(room: Room) -> Outcome<u64> {
    assert!(!room.swap(true, Ordering::SeqCst), "two bodies overlap");
    // A round trip through the store, during which every other branch and task is polled.
    assert!(is_held("k").await);
    room.store(false, Ordering::SeqCst);
    Ok(lease.token())
}

#[distributed_lock(key = "k", wait = "0s", lease = lease)]
async fn try_once() -> Outcome<u64> {
    Ok(lease.token())
}

#[tokio::test]
async fn two_tasks_on_one_thread_take_turns() {
    let _locks = testing::install();
    let room = Room::default();
    let (a, b) = join!(tokio::spawn(visit(room.clone())), tokio::spawn(visit(room)));
    assert_ne!(a.unwrap().unwrap(), b.unwrap().unwrap());
}

#[tokio::test]
async fn join_branches_take_turns() {
    let _locks = testing::install();
    let room = Room::default();
    let (a, b) = join!(visit(room.clone()), visit(room));
    assert_ne!(a.unwrap(), b.unwrap());
}

#[tokio::test]
async fn join_branches_inside_a_hold_take_turns_under_its_token() {
    #[distributed_lock(key = "k", lease = lease)]
    async fn outer(room: Room) -> Outcome {
        let (a, b) = join!(visit(room.clone()), visit(room));
        assert_eq!([a?, b?], [lease.token(); 2]);
        Ok(())
    }
    let _locks = testing::install();
    outer(Room::default()).await.unwrap();
}

#[tokio::test]
async fn tasks_spawned_inside_a_hold_wait_for_its_end() {
    #[distributed_lock(key = "k", lease = lease)]
    async fn outer(room: Room) -> Outcome<(u64, [tokio::task::JoinHandle<Outcome<u64>>; 2])> {
        assert_fails!(tokio::spawn(try_once()).await.unwrap(), Busy);
        let tasks = [room.clone(), room].map(|room| tokio::spawn(visit(room)));
        until_waiting("k", 2).await;
        Ok((lease.token(), tasks))
    }
    let _locks = testing::install();
    let (token, tasks) = outer(Room::default()).await.unwrap();
    for task in tasks {
        assert!(task.await.unwrap().unwrap() > token);
    }
}

#[tokio::test]
async fn a_nested_call_enters_at_once_and_its_return_does_not_free_the_key() {
    #[distributed_lock(key = "k", lease = lease)]
    async fn outer(locks: &testing::TestLocks) -> Outcome {
        locks.set_unavailable(true);
        assert_eq!(try_once().await?, lease.token());
        locks.set_unavailable(false);
        assert!(is_held("k").await);
        lease.check()
    }
    outer(&testing::install()).await.unwrap();
}

#[tokio::test]
async fn the_attribute_re_enters_inside_run() {
    let locks = testing::install();
    let body = async |lease: lock_core::Lease| Outcome::Ok((lease.token(), try_once().await?));
    let (outer, inner) = locks.locker().lock("k").run(body).await.unwrap();
    assert_eq!(outer, inner);
}

#[tokio::test]
async fn a_function_can_call_itself() {
    #[distributed_lock(key = "k", wait = "0s")]
    async fn depth(left: u8) -> Outcome<u8> {
        match left {
            0 => Ok(0),
            _ => Ok(1 + Box::pin(depth(left - 1)).await?),
        }
    }
    let _locks = testing::install();
    assert_eq!(depth(5).await.unwrap(), 5);
}

#[tokio::test]
async fn a_reader_cannot_become_a_writer() {
    #[distributed_lock(key = "k", shared)]
    async fn read() -> Outcome<u64> {
        try_once().await
    }
    let _locks = testing::install();
    assert_fails!(read().await, Conflict);
}

#[tokio::test]
async fn a_nested_call_cannot_add_a_min_hold_or_change_the_permits() {
    #[distributed_lock(key = "k", min_hold = "1m")]
    async fn paced() -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", permits = count)]
    async fn counted(count: u32) -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", permits = 2)]
    async fn outer() -> Outcome {
        assert_fails!(counted(3).await, Conflict);
        counted(2).await
    }
    let locks = testing::install();
    outer().await.unwrap();
    assert_fails!(locks.locker().lock("k").run(|_| paced()).await, Conflict);
}

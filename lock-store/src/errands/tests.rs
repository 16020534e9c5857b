use std::future::pending;

use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::*;

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn quick_errands_share_one_task_which_ends_with_them() {
    let errands = Errands::new(Handle::current());
    let start = |_| {
        let ((ask, asked), (answer, answered)) = (oneshot::channel::<()>(), oneshot::channel());
        errands.start(async { answer.send(timeout(BUSY, asked).await).unwrap() });
        (ask, answered)
    };
    let all: Vec<_> = (0..100).map(start).collect();
    for (ask, answered) in all {
        ask.send(()).unwrap();
        assert_eq!(tasks(), 1);
        assert_eq!(answered.await, Ok(Some(Ok(()))));
    }
    drop(errands);
    sleep(3 * BUSY).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test]
async fn a_panic_ends_only_its_own_errand() {
    let (errands, (end, ended)) = (Errands::new(Handle::current()), oneshot::channel());
    errands.defer(async { panic!("on purpose") });
    errands.defer(async { end.send(()).unwrap() });
    ended.await.unwrap();
}

#[tokio::test]
async fn work_that_starts_in_place_does_not_overtake_deferred_work() {
    let (errands, (send, mut sent)) = (Errands::new(Handle::current()), mpsc::unbounded_channel());
    let say = |word| {
        let send = send.clone();
        async move { send.send((word, is_in_place())).unwrap() }
    };
    errands.defer(say("first"));
    errands.start(say("second"));
    assert_eq!(sent.recv().await, Some(("first", false)));
    assert_eq!(sent.recv().await, Some(("second", false)));
    errands.start(say("third"));
    assert_eq!(sent.try_recv(), Ok(("third", true)));
}

#[test]
fn a_runtime_that_ends_drops_its_errands_and_later_ones() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (errands, kept) = (Errands::new(runtime.handle().clone()), Arc::new(()));
    let start = |kept| errands.start(async move { (pending::<()>().await, kept).0 });
    start(kept.clone());
    drop(runtime);
    start(kept.clone());
    assert_eq!(Arc::strong_count(&kept), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_wake_is_lost_between_threads() {
    let errands = Errands::new(Handle::current());
    let started = Instant::now();
    while started.elapsed() < 2 * BUSY {
        let ((ask, mut asked), (answer, mut answered)) = (mpsc::channel(1), mpsc::channel(1));
        errands.start(async move {
            while let Some(number) = asked.recv().await {
                answer.send(number).await.unwrap();
            }
        });
        for number in 0..100 {
            ask.send(number).await.unwrap();
            assert_eq!(answered.recv().await, Some(number));
        }
    }
}

#[tokio::test]
async fn a_standing_errand_runs_in_its_senders_call_and_ends_when_dropped() {
    let (send, mut sent) = mpsc::unbounded_channel();
    let (pass_on, mut passed) = mpsc::unbounded_channel();
    let standing = Standing::new(async move {
        while let Some(number) = sent.recv().await {
            pass_on.send(number).unwrap();
        }
    });
    yield_now().await;
    standing.poll_after(|| send.send(1).unwrap());
    assert_eq!(passed.try_recv(), Ok(1));
    send.send(2).unwrap();
    assert_eq!(passed.recv().await, Some(2));
    drop(standing);
    assert_eq!(passed.recv().await, None);
}

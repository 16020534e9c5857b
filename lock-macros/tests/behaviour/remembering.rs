//! `remember` and `rerun`, in each way of running a body.

use std::time::Duration;

use axum::extract::Path;
use lock_core::{LockError, distributed_lock, testing};
use tokio::time::{sleep, timeout};

use crate::support::Outcome;

const SECOND: Duration = Duration::from_secs(1);

#[distributed_lock(key = "order:<id>", remember = "24h")]
async fn pay(id: u64, receipt: &str) -> Outcome<String> {
    sleep(2 * SECOND).await;
    Ok(receipt.into())
}

#[distributed_lock(key = "order:<id>", remember = "24h")]
async fn refund(id: u64) -> Outcome<String> {
    Ok("refunded".into())
}

#[distributed_lock(key = "page", remember = SECOND, rerun, lease = lease)]
async fn fill() -> Outcome<bool> {
    Ok(lease.interrupted())
}

#[distributed_lock(key = "blocking", remember = "1h", blocking)]
fn count(value: u32) -> Outcome<u32> {
    Ok(value)
}

#[distributed_lock(key = "detached", remember = "1h", detach)]
async fn detached(value: u32) -> Outcome<u32> {
    sleep(2 * SECOND).await;
    Ok(value)
}

#[distributed_lock(key = "handler", remember = "1h")]
async fn handler(Path(value): Path<u32>) -> Outcome<u32> {
    sleep(2 * SECOND).await;
    Ok(value)
}

#[distributed_lock(key = "fibonacci:<n>", remember = "1h")]
async fn fibonacci(n: u64) -> Outcome<u64> {
    Ok(match n {
        0 | 1 => n,
        _ => Box::pin(fibonacci(n - 1)).await? + Box::pin(fibonacci(n - 2)).await?,
    })
}

struct Email<T>(T);
struct Text;

impl<T> Email<T> {
    #[distributed_lock(key = "message", remember = "1h")]
    async fn send(&self) -> Outcome {
        Ok(())
    }
}

impl Text {
    #[distributed_lock(key = "message", remember = "1h")]
    async fn send() -> Outcome {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_runs_once_for_each_key() {
    let _locks = testing::install();
    let (first, second) = tokio::join!(biased; pay(7, "first"), pay(7, "second"));
    assert_eq!([first.unwrap(), second.unwrap()], ["first", "first"]);
    assert_eq!(
        tokio::spawn(pay(8, "other")).await.unwrap().unwrap(),
        "other"
    );
    assert_eq!(fibonacci(20).await.unwrap(), 6765);
}

#[tokio::test(start_paused = true)]
async fn another_function_under_the_key_is_a_conflict_that_names_both() {
    let _locks = testing::install();
    pay(7, "paid").await.unwrap();
    Email(1).send().await.unwrap();
    for (error, names) in [
        (refund(7).await.unwrap_err(), ["pay", "refund"]),
        (
            Text::send().await.unwrap_err(),
            ["Email<_>::send", "Text::send"],
        ),
    ] {
        assert!(matches!(error, LockError::Conflict { .. }));
        let has = |name| {
            error
                .to_string()
                .contains(&format!("`behaviour::remembering::{name}`"))
        };
        assert!(names.into_iter().all(has), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn rerun_follows_an_interrupted_run_and_the_body_can_ask() {
    let locks = testing::install();
    locks.interrupt("page");
    assert!(fill().await.unwrap() && fill().await.unwrap());
    sleep(2 * SECOND).await;
    assert!(!fill().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_interrupts_a_plain_function_but_no_handler_or_detached_one() {
    let _locks = testing::install();
    timeout(SECOND, pay(7, "first")).await.unwrap_err();
    assert!(matches!(
        pay(7, "").await,
        Err(LockError::Interrupted { .. })
    ));
    timeout(SECOND, detached(1)).await.unwrap_err();
    timeout(SECOND, handler(Path(1))).await.unwrap_err();
    assert_eq!(
        (detached(2).await.unwrap(), handler(Path(2)).await.unwrap()),
        (1, 1)
    );
}

#[tokio::test]
async fn a_blocking_function_runs_once() {
    let _locks = testing::install();
    let calls = tokio::task::spawn_blocking(|| [count(1).unwrap(), count(2).unwrap()]);
    assert_eq!(calls.await.unwrap(), [1, 1]);
}

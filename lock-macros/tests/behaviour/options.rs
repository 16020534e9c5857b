//! The options that every kind of lock has.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lock_core::{LockError, Locker, distributed_lock, testing};
use tokio::time::Instant;

use crate::support::{Gate, Outcome, assert_fails, in_time, is_held, list, rival};

#[tokio::test(start_paused = true)]
async fn ttl_is_a_string_or_an_expression_and_defaults_to_30_seconds() {
    async fn time_left() -> Outcome<u64> {
        Ok(list("k").await[0].time_left.unwrap().as_secs())
    }
    #[distributed_lock(key = "k")]
    async fn default() -> Outcome<u64> {
        time_left().await
    }
    #[distributed_lock(key = "k", ttl = "1h 30m")]
    async fn written() -> Outcome<u64> {
        time_left().await
    }
    #[distributed_lock(key = "k", ttl = Duration::from_secs(seconds))]
    async fn computed(seconds: u64) -> Outcome<u64> {
        time_left().await
    }
    let _locks = testing::install();
    assert_eq!(default().await.unwrap(), 30);
    assert_eq!(written().await.unwrap(), 5400);
    assert_eq!(computed(600).await.unwrap(), 600);

    let error = computed(0).await.unwrap_err().to_string();
    assert!(error.contains("100ms to 24h"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_when_it_says_and_defaults_to_5_seconds() {
    #[distributed_lock(key = "k", wait = "0s")]
    async fn once() -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = patience)]
    async fn computed(patience: Duration) -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k")]
    async fn default() -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = "forever")]
    async fn forever() -> Outcome {
        Ok(())
    }
    let _locks = testing::install();
    let guard = rival("k").await;
    let start = Instant::now();
    let (forever, default) = (tokio::spawn(forever()), tokio::spawn(default()));

    assert_fails!(once().await, Busy);
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert_fails!(computed(Duration::from_secs(2)).await, Busy);
    assert_eq!(start.elapsed().as_secs(), 2);

    assert_fails!(in_time(default).await.unwrap(), Busy);
    assert_eq!(start.elapsed().as_secs(), 5);
    tokio::time::sleep(Duration::from_secs(500)).await;
    assert!(!forever.is_finished());

    guard.release().await.unwrap();
    in_time(forever).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn max_hold_ends_a_body_that_hangs() {
    #[distributed_lock(key = "k", max_hold = "10s")]
    async fn hang() -> Outcome {
        pending().await
    }
    let _locks = testing::install();
    let start = Instant::now();
    assert_fails!(in_time(hang()).await, Lost);
    assert_eq!(start.elapsed().as_secs(), 10);
    assert!(!is_held("k").await);
}

#[tokio::test(start_paused = true)]
async fn a_body_keeps_its_key_for_many_ttls() {
    #[distributed_lock(key = "k", ttl = "1.5s", max_hold = "30 s")]
    async fn slow() -> Outcome<bool> {
        tokio::time::sleep(Duration::from_secs(15)).await;
        Ok(is_held("k").await)
    }
    let _locks = testing::install();
    assert!(slow().await.unwrap());
}

#[tokio::test]
async fn the_body_gets_the_lease_under_the_name_given() {
    #[distributed_lock(key = "order:<id>", lease = held)]
    async fn token(id: u64) -> Outcome<u64> {
        held.check()?;
        assert_eq!(list("order:7").await[0].token, Some(held.token()));
        Ok(held.token())
    }
    let _locks = testing::install();
    assert!(token(7).await.unwrap() < token(7).await.unwrap());
}

#[tokio::test]
async fn a_lost_lease_cancels_the_body_unless_told_to_continue() {
    #[distributed_lock(key = "default")]
    async fn default(gate: Gate) -> Outcome {
        gate.pass().await;
        panic!("ran on without its lease")
    }
    #[distributed_lock(key = "cancel", on_lost = "cancel")]
    async fn cancel(gate: Gate) -> Outcome {
        gate.pass().await;
        panic!("ran on without its lease")
    }
    #[distributed_lock(key = "continue", on_lost = "continue", lease = lease)]
    async fn run_on(gate: Gate) -> Outcome<Outcome> {
        gate.pass().await;
        Ok(lease.check())
    }
    let locks = testing::install();
    let gate = Gate::default();
    let default = tokio::spawn(default(gate.clone()));
    let cancel = tokio::spawn(cancel(gate.clone()));
    let run_on = tokio::spawn(run_on(gate.clone()));
    gate.reached_by(3).await;
    for key in ["default", "cancel", "continue"] {
        locks.lose(key);
    }
    gate.open();
    assert_fails!(default.await.unwrap(), Lost);
    assert_fails!(cancel.await.unwrap(), Lost);
    assert_fails!(run_on.await.unwrap().expect("the body's own value"), Lost);
}

#[tokio::test]
async fn a_lock_error_arrives_through_from() {
    #[derive(Debug)]
    struct AppError(LockError);
    impl From<LockError> for AppError {
        fn from(error: LockError) -> Self {
            Self(error)
        }
    }
    type AppResult<T> = Result<T, AppError>;
    #[distributed_lock(key = "k", wait = "0s")]
    async fn pay() -> AppResult<()> {
        panic!("ran without the lock")
    }
    let locks = testing::install();
    let _guard = rival("k").await;
    assert_fails!(pay().await.map_err(|error| error.0), Busy);
    locks.set_unavailable(true);
    assert_fails!(pay().await.map_err(|error| error.0), Unavailable);
}

#[tokio::test]
async fn on_error_makes_the_return_value_from_a_lock_error_only() {
    #[expect(clippy::needless_pass_by_value)]
    fn status(error: LockError) -> u16 {
        if matches!(error, LockError::Busy { .. }) {
            409
        } else {
            500
        }
    }
    #[distributed_lock(key = "k:<id>", wait = "0s", on_error = status)]
    async fn plain(id: &str) -> u16 {
        200
    }
    #[distributed_lock(key = "k:<id>", wait = "0s", on_error = |error| Err(status(error)))]
    async fn foreign(id: &str) -> Result<(), u16> {
        Err(404)
    }
    #[distributed_lock(key = "k:<id>", wait = "0s", on_error = drop)]
    async fn unit(id: &str, runs: &mut u8) {
        *runs += 1;
    }
    let _locks = testing::install();
    let _guard = rival("k:held").await;
    assert_eq!(
        [plain("free").await, plain("held").await, plain("").await],
        [200, 409, 500]
    );
    assert_eq!(
        [foreign("free").await, foreign("held").await],
        [Err(404), Err(409)]
    );
    let mut runs = 0;
    unit("free", &mut runs).await;
    unit("held", &mut runs).await;
    assert_eq!(runs, 1);
}

#[tokio::test]
async fn locker_replaces_the_global() {
    struct Service {
        locker: Locker,
    }
    impl Service {
        #[distributed_lock(key = "k", wait = "0s", locker = self.locker)]
        async fn by_field(&self) -> Outcome {
            Ok(())
        }
    }
    #[distributed_lock(key = "k", wait = "0s", locker = locker)]
    async fn by_reference(locker: &Locker) -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = "0s", locker = locker)]
    async fn by_arc(locker: Arc<Locker>) -> Outcome {
        Ok(())
    }
    let _locks = testing::install();
    let builder = Locker::builder().url("memory:").namespace("not-the-global");
    let locker = builder.connect().await.unwrap();
    let service = Service {
        locker: locker.clone(),
    };
    let calls = async || {
        [
            service.by_field().await,
            by_reference(&locker).await,
            by_arc(locker.clone().into()).await,
        ]
    };

    let _on_the_global = rival("k").await;
    for outcome in calls().await {
        outcome.unwrap();
    }
    let _on_ours = locker.lock("k").acquire().await.unwrap();
    for outcome in calls().await {
        assert_fails!(outcome, Busy);
    }
}

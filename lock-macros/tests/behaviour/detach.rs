//! Bodies that outlive their caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use lock_core::{distributed_lock, testing};
use tokio::time::timeout;

use crate::support::{Gate, Outcome, assert_fails, in_time, is_held, rival, until, until_waiting};

#[derive(Default)]
struct Payments {
    gate: Gate,
    done: AtomicU8,
}

impl Payments {
    #[distributed_lock(key = "order:<id>", wait = "20s", detach, lease = lease)]
    async fn pay(self: Arc<Self>, id: &'static str) -> Outcome<u64> {
        self.gate.pass().await;
        lease.check()?;
        self.done.fetch_add(1, Ordering::SeqCst);
        Ok(lease.token())
    }

    fn done(&self) -> u8 {
        self.done.load(Ordering::SeqCst)
    }
}

#[tokio::test]
async fn a_detached_body_finishes_under_the_lock_after_its_caller_is_dropped() {
    let _locks = testing::install();
    let payments = Arc::<Payments>::default();
    let caller = tokio::spawn(payments.clone().pay("7"));
    payments.gate.reached_by(1).await;
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());
    assert!(is_held("order:7").await);

    payments.gate.open();
    until(async || !is_held("order:7").await).await;
    assert_eq!(payments.done(), 1);
}

#[tokio::test]
async fn a_caller_dropped_while_it_waits_never_starts_the_body() {
    let _locks = testing::install();
    let payments = Arc::<Payments>::default();
    let guard = rival("order:7").await;
    let caller = tokio::spawn(payments.clone().pay("7"));
    until_waiting("order:7", 1).await;
    caller.abort();
    until_waiting("order:7", 0).await;
    guard.release().await.unwrap();
    assert_eq!(Arc::strong_count(&payments), 1);
    assert_eq!(payments.gate.arrivals(), 0);
}

#[tokio::test]
async fn an_awaited_detached_call_has_released_when_it_returns() {
    let _locks = testing::install();
    let payments = Arc::<Payments>::default();
    payments.gate.open();
    payments.pay("7").await.unwrap();
    assert!(!is_held("order:7").await);
}

#[tokio::test]
async fn a_detached_call_re_enters_and_keeps_the_key_after_the_outer_call_is_dropped() {
    #[distributed_lock(key = "order:7")]
    async fn checkout(payments: Arc<Payments>) -> Outcome<u64> {
        payments.pay("7").await
    }
    let _locks = testing::install();
    let payments = Arc::<Payments>::default();
    let caller = tokio::spawn(checkout(payments.clone()));
    payments.gate.reached_by(1).await;
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());
    assert!(is_held("order:7").await);

    payments.gate.open();
    until(async || !is_held("order:7").await).await;
    assert_eq!(payments.done(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_siblings_of_a_detached_call_that_timed_out_wait_for_its_body() {
    #[distributed_lock(key = "order:7")]
    async fn give_up(payments: &Arc<Payments>, depth: u8) -> Outcome {
        if depth > 0 {
            return Box::pin(give_up(payments, depth - 1)).await;
        }
        let paying = timeout(Duration::from_secs(1), payments.clone().pay("7"));
        assert!(paying.await.is_err());
        Ok(())
    }
    #[distributed_lock(key = "order:7", wait = "1s")]
    async fn sibling(payments: &Payments) -> Outcome<u8> {
        Ok(payments.done())
    }
    #[distributed_lock(key = "order:7")]
    async fn checkout(payments: Arc<Payments>, depth: Option<u8>) -> Outcome {
        match depth {
            Some(depth) => give_up(&payments, depth).await?,
            None => drop(timeout(Duration::from_secs(1), payments.clone().pay("7")).await),
        }
        assert_fails!(sibling(&payments).await, Busy);
        assert!(
            timeout(Duration::from_secs(1), payments.clone().pay("7"))
                .await
                .is_err()
        );
        assert_eq!(payments.gate.arrivals(), 1);
        payments.gate.open();
        assert_eq!(sibling(&payments).await?, 1);
        Ok(())
    }
    let _locks = testing::install();
    for depth in [None, Some(0), Some(2)] {
        checkout(Arc::default(), depth).await.unwrap();
    }
}

#[tokio::test]
async fn a_detached_body_can_re_enter_its_own_key() {
    #[distributed_lock(key = "order:7", detach, lease = lease)]
    async fn checkout(payments: Arc<Payments>) -> Outcome {
        assert_eq!(payments.pay("7").await?, lease.token());
        Ok(())
    }
    let _locks = testing::install();
    let payments = Arc::<Payments>::default();
    payments.gate.open();
    checkout(payments).await.unwrap();
}

#[tokio::test]
async fn a_lost_lease_still_cancels_a_detached_body() {
    let locks = testing::install();
    let payments = Arc::<Payments>::default();
    let caller = tokio::spawn(payments.clone().pay("7"));
    payments.gate.reached_by(1).await;
    locks.lose("order:7");
    assert_fails!(in_time(caller).await.unwrap(), Lost);
    assert_eq!(Arc::strong_count(&payments), 1);
}

#[tokio::test]
async fn a_detached_function_can_take_callbacks_that_borrow() {
    #[distributed_lock(key = "k", detach)]
    async fn apply(
        pointer: fn(&str) -> &str,
        boxed: Box<dyn Fn(&str) -> &str + Send>,
        opaque: impl Fn(&str) -> usize + Send + 'static,
    ) -> Outcome<usize> {
        Ok(opaque(boxed(pointer(" tea "))))
    }
    let _locks = testing::install();
    let length = apply(str::trim_start, Box::new(str::trim_end), str::len);
    assert_eq!(length.await.unwrap(), 3);
}

#[tokio::test]
async fn a_panic_in_a_detached_body_reaches_the_caller_and_frees_the_key() {
    #[distributed_lock(key = "k", detach)]
    async fn fail() -> Outcome {
        panic!("out of stock")
    }
    let _locks = testing::install();
    let panic = tokio::spawn(fail()).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"out of stock"));
    until(async || !is_held("k").await).await;
}

//! When the key is taken and when it is let go.

use std::num::ParseIntError;
use std::sync::{Arc, Mutex, OnceLock};

use lock_core::{Lease, distributed_lock, testing};

use crate::support::{Gate, Outcome, is_held, until};

#[tokio::test]
async fn every_way_out_of_the_body_frees_the_key() {
    #[distributed_lock(key = "k")]
    async fn parse(text: &str) -> Result<u8, Box<dyn std::error::Error + Send + Sync>> {
        assert!(is_held("k").await);
        if text == "early" {
            return Ok(0);
        }
        assert_ne!(text, "panic");
        Ok(text.parse()?)
    }
    let _locks = testing::install();
    assert_eq!(parse("7").await.unwrap(), 7);
    assert!(!is_held("k").await);
    assert_eq!(parse("early").await.unwrap(), 0);
    assert!(!is_held("k").await);
    assert!(parse("seven").await.unwrap_err().is::<ParseIntError>());
    assert!(!is_held("k").await);
    assert!(tokio::spawn(parse("panic")).await.unwrap_err().is_panic());
    until(async || !is_held("k").await).await;
}

#[tokio::test]
async fn a_call_holds_the_key_from_its_first_poll_until_it_is_dropped() {
    #[distributed_lock(key = "k")]
    async fn work(gate: &Gate) -> Outcome {
        gate.pass().await;
        Ok(())
    }
    let _locks = testing::install();
    let gate = Gate::default();
    let mut call = Box::pin(work(&gate));
    assert!(!is_held("k").await);
    tokio::select! {
        outcome = &mut call => panic!("passed a closed gate: {outcome:?}"),
        () = gate.reached_by(1) => assert!(is_held("k").await),
    }
    drop(call);
    until(async || !is_held("k").await).await;
}

/// Notes each argument's name as it is dropped, and whether the lease was still good.
#[derive(Default)]
struct Drops {
    lease: OnceLock<Lease>,
    seen: Mutex<Vec<(char, bool)>>,
}

struct Argument(char, Arc<Drops>);

impl Drop for Argument {
    fn drop(&mut self) {
        let held = self
            .1
            .lease
            .get()
            .is_some_and(|lease| lease.check().is_ok());
        self.1.seen.lock().unwrap().push((self.0, held));
    }
}

#[tokio::test]
async fn arguments_are_dropped_under_the_lock_in_the_usual_order() {
    #[distributed_lock(key = "k", lease = lease)]
    async fn work(used: Argument, _: Argument, _unused: Argument) -> Outcome {
        let local = Argument('l', used.1.clone());
        local.1.lease.get_or_init(|| lease.clone());
        Ok(())
    }
    let _locks = testing::install();
    let drops = Arc::<Drops>::default();
    let [a, b, c] = ['a', 'b', 'c'].map(|name| Argument(name, drops.clone()));
    work(a, b, c).await.unwrap();
    assert_eq!(
        *drops.seen.lock().unwrap(),
        ['l', 'c', 'b', 'a'].map(|name| (name, true))
    );
    assert!(drops.lease.get().unwrap().check().is_err());
}

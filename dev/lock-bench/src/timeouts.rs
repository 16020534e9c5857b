//! A hot key whose callers time out, before and after one body is cut off.

use std::time::{Duration, Instant};

use lock_core::{LockError, Locker};
use tokio::time::{interval, sleep, timeout};

const TIMEOUT: Duration = Duration::from_millis(100);
const BODY: Duration = Duration::from_millis(4);
const CALLS_PER_SECOND: u32 = 125;

/// The rate is taken over this long, at first and after the cut.
const SPAN: Duration = Duration::from_secs(2);
const AFTER: Duration = Duration::from_secs(3);

pub(crate) struct Served {
    /// Calls a second.
    pub(crate) before: f64,
    /// The same, from [`AFTER`] the cut.
    pub(crate) after: f64,
    /// From the cut until the last call that timed out was made.
    pub(crate) recovery: Duration,
}

/// Calls arrive at a steady rate, at each of two lockers in turn.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn measure(url: &str, settle: Duration) -> Served {
    let connect = async || Locker::connect(url).await.expect("cannot connect");
    let lockers = [connect().await, connect().await];
    let call = |number: usize, body| {
        let request = lockers[number % 2].lock("hot").settle(settle);
        request.run(move |_| async move {
            sleep(body).await;
            Ok::<_, LockError>(())
        })
    };
    call(0, BODY).await.expect("cannot lock");

    let (began, mut calls) = (Instant::now(), Vec::new());
    let mut ticks = interval(Duration::from_secs(1) / CALLS_PER_SECOND);
    let slow = (SPAN * CALLS_PER_SECOND).as_secs() as usize;
    let cut = SPAN + TIMEOUT;
    while began.elapsed() < cut + AFTER + SPAN {
        ticks.tick().await;
        let body = if calls.len() == slow { SPAN } else { BODY };
        let call = timeout(TIMEOUT, call(calls.len(), body));
        calls.push((began.elapsed(), tokio::spawn(call)));
    }
    let (mut served, mut last_failed) = (Vec::new(), cut);
    for (at, call) in calls {
        match call.await.expect("it has panicked") {
            Ok(Ok(())) => served.push(at),
            _ => last_failed = last_failed.max(at),
        }
    }
    let rate = |from: Duration| {
        let within = served.iter().filter(|&at| (from..from + SPAN).contains(at));
        within.count() as f64 / SPAN.as_secs_f64()
    };
    Served {
        before: rate(Duration::ZERO),
        after: rate(cut + AFTER),
        recovery: last_failed - cut,
    }
}

//! What a follower pays to learn who leads.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use lock_core::{Guard, Locker};
use lock_testkit::{Deployment, Direction};
use tokio::time::sleep;

const KEY: &str = "leader";
const HANDOVERS: usize = 8;

/// So long that the number of round trips decides the time of a call.
const DELAY: Duration = Duration::from_millis(100);

/// The round trips of `holders`, if the store has a network, and the longest time from a leader's grant
/// until `watch` shows it. Meanwhile `others` longer keys with the same start are held.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn measure(store: &Deployment, others: usize) -> (Option<f64>, Duration) {
    let connect = async |url: &str| Locker::connect(url).await.expect("cannot connect");
    let route = store.route();
    let (leader, follower) = (connect(&store.url()).await, connect(&route.url).await);
    let take = async |key: String| {
        let request = leader.lock(key).wait(Duration::from_secs(60));
        request.acquire().await.expect("cannot acquire")
    };
    let others = stream::iter(0..others).map(|n| take(format!("{KEY}:{n}")));
    let _others: Vec<Guard> = others.buffer_unordered(16).collect().await;

    let (mut changes, mut slowest) = (follower.watch(KEY), Duration::ZERO);
    for _ in 0..HANDOVERS {
        let lead = async {
            sleep(Duration::from_millis(fastrand::u64(..250))).await;
            (take(KEY.into()).await, Instant::now())
        };
        let follow = async {
            while changes.next().await.expect("it has ended").is_empty() {}
            Instant::now()
        };
        let ((guard, granted), seen) = tokio::join!(lead, follow);
        slowest = slowest.max(seen.saturating_duration_since(granted));
        guard.release().await.expect("cannot release");
    }

    let _guard = take(KEY.into()).await;
    route.each(|proxy| proxy.delay(Direction::Replies, DELAY));
    let asked = Instant::now();
    let holders = follower.holders(KEY).await.expect("cannot ask");
    assert_eq!(holders.len(), 1);
    let round_trips = asked.elapsed().div_duration_f64(DELAY).floor();
    ((!route.proxies.is_empty()).then_some(round_trips), slowest)
}

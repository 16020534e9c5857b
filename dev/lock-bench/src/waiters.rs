//! What one waiter costs a store.

use std::time::Duration;

use lock_core::Locker;
use lock_testkit::Deployment;

const SPAN: Duration = Duration::from_secs(4);

/// While the holder is new, and then once it has settled.
#[tokio::main]
pub(crate) async fn requests_per_second(store: &Deployment) -> [f64; 2] {
    let route = store.route();
    let holder = Locker::connect(&store.url()).await.expect("cannot connect");
    let waiter = Locker::connect(&route.url).await.expect("cannot connect");
    let _held = holder
        .lock("awaited")
        .acquire()
        .await
        .expect("cannot acquire");
    let measure = async || {
        let before = route.requests();
        tokio::time::sleep(SPAN).await;
        (route.requests() - before) as f64 / SPAN.as_secs_f64()
    };
    tokio::select! {
        ended = waiter.lock("awaited").wait(3 * SPAN).acquire() => panic!("the wait ended: {ended:?}"),
        rates = async { [measure().await, measure().await] } => rates,
    }
}

//! What each store's own tests of remembered results share.

use lock_core::{LockError, Locker};
pub(crate) use lock_suite::cases::remembering::{HOUR, once, under_way};
use lock_testkit::eventually;

use crate::suite::{SHORT, ms};

/// A result that has expired leaves the store with no further call, and one that has not stays.
/// `stored` counts them.
pub(crate) async fn assert_swept(locker: &Locker, stored: impl AsyncFn() -> usize) {
    for number in 0..3 {
        let request = locker.lock(format!("brief{number}")).ttl(SHORT);
        let run = request.run_once(ms(4000), async |_| Ok::<_, LockError>(()));
        run.await.unwrap();
    }
    assert!(stored().await > 0);
    let is_left = async |count| {
        tokio::time::sleep(ms(200)).await;
        stored().await == count
    };
    eventually("the results are swept", async || is_left(0).await).await;
    once(locker.lock("lasting"), "kept").await.unwrap();
    tokio::time::sleep(ms(4000)).await;
    assert!(is_left(1).await);
    assert_eq!(once(locker.lock("lasting"), "").await.unwrap(), "kept");
}

/// Why `lockctl doctor` would say that results are not safe.
pub(crate) async fn loss(locker: &Locker) -> String {
    let diagnosis = lock_core::__private::diagnose(locker).await.unwrap();
    diagnosis.loses_results.unwrap_or_default()
}

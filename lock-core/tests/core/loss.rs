//! Code can tell why a lease ended.

use std::time::Duration;

use lock_core::{Lease, LockError, LossKind, testing};

async fn end_of(lease: &Lease) -> (LossKind, String) {
    lease.lost().await;
    match lease.check() {
        Err(LockError::Lost { kind, reason, .. }) => (kind, reason),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn each_way_to_lose_a_lease_has_its_kind() {
    let locks = testing::install();
    let locker = locks.locker();
    let take = async |key: &str| locker.lock(key).acquire().await.unwrap();

    let released = Lease::clone(&*take("released").await);
    assert_eq!(end_of(&released).await.0, LossKind::Released);

    let guard = take("revoked").await;
    locker.revoke("revoked").await.unwrap();
    assert_eq!(end_of(&guard).await.0, LossKind::Revoked);

    let guard = take("gone").await;
    locker.force_release("gone").await.unwrap();
    assert_eq!(end_of(&guard).await.0, LossKind::Gone);

    let request = locker.lock("limited").max_hold(Duration::from_secs(1));
    let guard = request.acquire().await.unwrap();
    assert_eq!(end_of(&guard).await.0, LossKind::MaxHold);

    let guard = take("expired").await;
    locks.set_unavailable(true);
    let (kind, reason) = end_of(&guard).await;
    assert_eq!(kind, LossKind::Expired);
    assert!(reason.contains("last error"), "{reason}");
    locks.set_unavailable(false);

    let guard = take("shutdown").await;
    locker.shutdown(Duration::ZERO).await;
    assert_eq!(end_of(&guard).await.0, LossKind::Shutdown);
}

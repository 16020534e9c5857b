//! `file:` while a stripe of its folder is locked.

use std::fs::File;

use futures_util::future::join_all;
use lock_core::Locker;
use tempfile::TempDir;

use crate::suite::{SHORT, assert_kept, take, take_short};

async fn connect(folder: &TempDir) -> Locker {
    let builder = Locker::builder().url(format!("file://{}", folder.path().display()));
    builder.namespace("app").connect().await.unwrap()
}

/// The SHA-256 of `app:k` starts with 9c, and that of `app:other` does not.
fn lock_stripe_of_k(folder: &TempDir) -> File {
    let stripe = File::open(folder.path().join("9c.lock")).unwrap();
    stripe.lock().unwrap();
    stripe
}

#[tokio::test]
async fn a_process_stopped_mid_update_blocks_its_key_and_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let (holder, rival) = (connect(&folder).await, connect(&folder).await);
    let stuck = take_short(&holder, "k").await;
    let other = take_short(&holder, "other").await;
    let stripe = lock_stripe_of_k(&folder);
    let (blocked, ()) = tokio::join!(
        rival.lock("k").try_acquire(),
        assert_kept(&other, &rival, 2 * SHORT)
    );
    assert_fails!(blocked, Unavailable);
    assert_fails!(stuck.check(), Lost);
    stripe.unlock().unwrap();
    assert!(take(&rival, "k").await.token() > stuck.token());
}

#[tokio::test]
async fn requests_that_pile_up_behind_a_locked_stripe_apply_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let locker = connect(&folder).await;
    let guard = take(&locker, "k").await;
    let stripe = lock_stripe_of_k(&folder);
    let (asked, released, ()) = tokio::join!(
        biased;
        join_all([(); 3].map(|()| locker.lock("k").try_acquire())),
        guard.release(),
        async { stripe.unlock().unwrap() },
    );
    released.unwrap();
    let granted: Vec<_> = asked.iter().map(Result::is_ok).collect();
    assert_eq!(granted, [false; 3]);
    crate::suite::assert_free(&locker, "k").await;
}

#[tokio::test]
async fn a_result_that_has_long_expired_is_swept_by_the_next_process() {
    let folder = tempfile::tempdir().unwrap();
    let locker = connect(&folder).await;
    crate::results::once(locker.lock("k"), "old").await.unwrap();
    assert_eq!(crate::results::loss(&locker).await, "");
    let mut files = std::fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().path());
    let file = files
        .find(|it| it.extension().is_some_and(|it| it == "json"))
        .unwrap();
    // Without its first digit, the expiry is decades ago.
    let text = std::fs::read_to_string(&file).unwrap();
    let (before, after) = text.split_once(r#""expires":"#).unwrap();
    std::fs::write(&file, format!(r#"{before}"expires":{}"#, &after[1..])).unwrap();
    let _next = connect(&folder).await;
    lock_testkit::eventually("it is swept", async || !file.exists()).await;
}

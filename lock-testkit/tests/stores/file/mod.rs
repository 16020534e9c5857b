//! The exception of `file:`.

use std::fs::File;

use lock_core::Locker;

use crate::suite::{SHORT, assert_kept, take, take_short};

#[tokio::test]
async fn a_process_stopped_mid_update_blocks_its_key_and_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}", folder.path().display());
    let connect = || Locker::builder().url(&url).namespace("app").connect();
    let (holder, rival) = tokio::try_join!(connect(), connect()).unwrap();
    let stuck = take_short(&holder, "k").await;
    let other = take_short(&holder, "other").await;
    // The SHA-256 of `app:k` starts with 9c, and that of `app:other` does not.
    let stripe = File::open(folder.path().join("9c.lock")).unwrap();
    stripe.lock().unwrap();
    let (blocked, ()) = tokio::join!(
        rival.lock("k").try_acquire(),
        assert_kept(&other, &rival, 2 * SHORT)
    );
    assert_fails!(blocked, Unavailable);
    assert_fails!(stuck.check(), Lost);
    stripe.unlock().unwrap();
    assert!(take(&rival, "k").await.token() > stuck.token());
}

//! A subscriber that blocks or panics costs no lease.

use std::io::{self, PipeWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lock_core::{LockError, Locker};
use tokio::time::sleep;

use crate::child::with_variables;

/// Logs another lock's `max_hold` to `pipe`, and holds a key for two ttls meanwhile.
async fn assert_kept_while_logging_to(pipe: PipeWriter, fail: fn()) {
    let (pipe, logged) = (Arc::new(pipe), Arc::new(AtomicBool::new(false)));
    let logging = logged.clone();
    let writer = move || {
        logging.store(true, SeqCst);
        // More than the pipe holds.
        if (&*pipe).write_all(&[0; 1 << 20]).is_err() {
            fail();
        }
        io::sink()
    };
    tracing_subscriber::fmt().with_writer(writer).init();

    let ttl = Duration::from_secs(3);
    let locker = Locker::connect("memory:").await.unwrap();
    let guard = locker.lock("k").ttl(ttl).acquire().await.unwrap();
    let other = locker.lock("other").max_hold(Duration::from_millis(100));
    let other = other.acquire().await.unwrap();
    sleep(2 * ttl).await;
    assert!(logged.load(SeqCst) && other.check().is_err());
    guard.check().unwrap();
    let rival = locker.lock("k").try_acquire().await;
    assert!(matches!(rival, Err(LockError::Busy { .. })));
}

#[tokio::test]
async fn a_lease_is_renewed_while_the_subscriber_writes_to_a_full_pipe() {
    let (_unread, pipe) = io::pipe().unwrap();
    with_variables(&[], assert_kept_while_logging_to(pipe, || ())).await;
}

#[tokio::test]
async fn a_lease_is_renewed_after_the_subscriber_has_panicked_on_a_closed_pipe() {
    let (_, pipe) = io::pipe().unwrap();
    let test = assert_kept_while_logging_to(pipe, || panic!("the pipe is closed"));
    if let Some(stderr) = with_variables(&[], test).await {
        assert!(stderr.contains("the pipe is closed"), "{stderr}");
    }
}

//! What is particular to `file:`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lock_core::{LockError, Locker, Mode};

use crate::child::{self, is_child};

/// The SHA-256 of `lock:order:7`.
const RECORD: &str = "3a385775f833b3bc181be5707e51d9436085814568db7c8581cd49ef3d3b3cef.json";

/// Format 1. Its tickets expire in the year 2096.
const SAMPLE: &str = include_str!("../samples/file-format-1.txt");

async fn connect(folder: &Path) -> Locker {
    let builder = Locker::builder().url(format!("file://{}", folder.display()));
    builder.namespace("lock").connect().await.unwrap()
}

fn records(folder: &Path) -> usize {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension() == Some("json".as_ref()))
        .count()
}

#[tokio::test]
async fn a_stored_record_of_format_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(RECORD), SAMPLE).unwrap();
    let locker = connect(folder.path()).await;
    let holders = locker.list("").await.unwrap();
    let [holder] = &holders[..] else {
        panic!("{holders:?}")
    };
    assert_eq!((&*holder.key, &*holder.owner), ("order:7", "web-1:42"));
    assert_eq!((holder.mode, holder.waiters), (Mode::Exclusive, 2));
    assert_eq!(holder.token, Some(1_700_000_000_000_000));

    assert!(locker.revoke("order:7").await.unwrap());
    let rewritten = fs::read_to_string(folder.path().join(RECORD)).unwrap();
    assert_eq!(
        rewritten,
        SAMPLE.replace("\"revoked\":false", "\"revoked\":true")
    );
}

#[tokio::test]
async fn a_record_of_a_newer_format_counts_as_held_and_stays_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let newer = "\"lock:order:7\"\n{\"format\":2,\"mark\":0,\"tickets\":[]}\n";
    fs::write(folder.path().join(RECORD), newer).unwrap();
    let locker = connect(folder.path()).await;
    let request = locker.lock("order:7").wait(Duration::from_millis(50));
    assert!(matches!(
        request.acquire().await,
        Err(LockError::Busy { .. })
    ));
    assert!(!locker.force_release("order:7").await.unwrap());
    assert_eq!(
        fs::read_to_string(folder.path().join(RECORD)).unwrap(),
        newer
    );
}

#[tokio::test]
async fn a_sweep_removes_what_a_dead_process_left() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(RECORD), SAMPLE.replace(":4000", ":1000")).unwrap();
    let _sweeping = connect(folder.path()).await;
    let swept = async {
        while records(folder.path()) > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), swept)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_folder_that_is_removed_under_a_waiter_is_made_again() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("locks");
    let locker = connect(&folder).await;
    let held = locker.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(locker.lock("k").wait(Duration::from_secs(20)).acquire());
    while locker.list("k").await.unwrap()[0].waiters == 0 {}
    fs::rename(&folder, parent.path().join("removed")).unwrap();
    assert!(waiter.await.unwrap().unwrap().token() > held.token());
    assert_eq!(records(&folder), 1);
}

#[tokio::test]
async fn sixteen_processes_lose_no_update_while_records_are_removed() {
    const EACH: u64 = 100;
    if is_child() {
        let folder = PathBuf::from(std::env::var_os("FOLDER").unwrap());
        for _ in 0..EACH {
            // Each new locker sweeps.
            let request = connect(&folder).await.lock("counter").wait(Duration::MAX);
            let guard = request.acquire().await.unwrap();
            let text = fs::read_to_string(folder.join("counter")).unwrap();
            let (count, token) = text.split_once(' ').unwrap();
            assert!(guard.token() > token.parse().unwrap());
            let next = format!("{} {}", count.parse::<u64>().unwrap() + 1, guard.token());
            fs::write(folder.join("counter"), next).unwrap();
            guard.release().await.unwrap();
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("counter"), "0 0").unwrap();
    let start = |_| {
        child::command()
            .env("FOLDER", folder.path())
            .spawn()
            .unwrap()
    };
    for process in (0..16).map(start).collect::<Vec<_>>() {
        child::passes(process);
    }
    let text = fs::read_to_string(folder.path().join("counter")).unwrap();
    assert!(text.starts_with(&format!("{} ", 16 * EACH)), "{text}");
    assert_eq!(records(folder.path()), 0);
}

#[test]
fn a_thread_locals_destructor_can_release() {
    struct Held(Option<lock_core::Guard>);
    impl Drop for Held {
        fn drop(&mut self) {
            self.0.take().unwrap().blocking_release().unwrap();
        }
    }
    thread_local!(static HELD: std::cell::RefCell<Option<Held>> = const { std::cell::RefCell::new(None) });

    let folder = tempfile::tempdir().unwrap();
    let url = format!("file:{}", folder.path().display());
    let request = Locker::builder().url(url).lazy().unwrap().lock("k");
    let theirs = request.clone();
    // It is touched before Tokio's own, and so outlives those.
    let hold = || HELD.with_borrow_mut(|held| *held = Some(Held(theirs.blocking_acquire().ok())));
    std::thread::spawn(hold).join().unwrap();
    request.blocking_try_acquire().map(drop).unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn a_folder_that_hangs_holds_up_no_other_locker() {
    use futures_util::future::join_all;

    let [hung, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let lockers = join_all((0..5).map(|_| connect(hung.path()))).await;
    // Whoever reads it waits for a writer.
    let pipe = hung.path().join(RECORD);
    let made = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(made.unwrap().success());
    let reads = (0..600).map(|number| lockers[number % 5].holders("order:7"));
    assert!(join_all(reads).await.iter().all(Result::is_err));

    let elsewhere = async { connect(other.path()).await.lock("k").acquire().await };
    let taken = tokio::time::timeout(Duration::from_secs(20), elsewhere).await;
    let writer = fs::File::options().read(true).write(true).open(&pipe);
    fs::remove_file(pipe).unwrap();
    drop(writer.unwrap());
    taken.unwrap().unwrap().release().await.unwrap();
}

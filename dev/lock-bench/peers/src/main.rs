//! `lock-bench-peers NAME URL`: the other crates, each with its defaults and as its README shows.

#[path = "../../src/client.rs"]
mod client;

use std::time::Duration;

use distributed_lock_core::traits::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_postgres::PostgresLockProvider;
use futures_util::FutureExt;
use rslock::LockManager;
use tokio::sync::oneshot;

use client::{Kept, Lock, PATIENCE, TTL, serve};

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["rslock", url] => serve::<LockManager>(url),
        ["distributed-lock", url] => serve::<Advisory<true>>(url),
        ["its try_acquire", url] => serve::<Advisory<false>>(url),
        _ => panic!("only lock-bench runs this program"),
    }
}

impl Lock for LockManager {
    async fn connect(url: &str) -> Self {
        LockManager::new(vec![url])
    }

    async fn with(&self, key: &str, section: impl Future<Output = ()> + Send) {
        let guard = self.acquire(key, TTL).await.expect("cannot acquire");
        section.await;
        guard.release().await;
    }

    /// `using` is its only way to renew, and needs a task for each lock.
    async fn keep(&self, key: String, ttl: Duration) -> Kept {
        let (manager, (taken, is_taken)) = (self.clone(), oneshot::channel());
        let (stop, stopped) = oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            let routine = move || async move {
                let _ = taken.send(());
                let _ = stopped.await;
            };
            manager.using(key.as_bytes(), ttl, routine).await.is_ok()
        });
        is_taken.await.expect("cannot acquire");
        Box::new(move || {
            drop(stop);
            task.map(|held| held.expect("a task failed")).boxed()
        })
    }
}

/// A waiting `acquire` sends five statements, and `try_acquire` one.
struct Advisory<const WAITS: bool>(PostgresLockProvider);

impl<const WAITS: bool> Lock for Advisory<WAITS> {
    async fn connect(url: &str) -> Self {
        Self(
            PostgresLockProvider::new(url)
                .await
                .expect("cannot connect"),
        )
    }

    async fn with(&self, key: &str, section: impl Future<Output = ()> + Send) {
        let lock = self.0.create_lock(key);
        let handle = match WAITS {
            true => lock.acquire(Some(PATIENCE)).await.map(Some),
            false => lock.try_acquire().await,
        };
        let handle = handle.expect("cannot acquire").expect("the key is taken");
        section.await;
        handle.release().await.expect("cannot release");
    }
}

//! A client's log, which goes to a pipe, and a holder that works on while that pipe is full.

use std::io::{PipeWriter, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use lock_core::{LockError, Locker};
use tokio::runtime::{Builder, Handle};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::broken::{BrokenLock, TRIES};
use super::history::{Event, HOT, now};
use super::orders::{Orders, report, report_grant, report_result};
use crate::PATIENCE;

/// On reading this byte, the pipe's reader stops for a while.
const STALL: u8 = 0;
/// More than a pipe holds.
const FILLING: usize = 4 << 20;
const STEP: Duration = Duration::from_millis(100);

/// The checker makes this file to start the fault, and the client removes it at the end.
pub(super) fn flag(orders: &Orders) -> PathBuf {
    orders.folder.join(format!("block-{}", orders.client))
}

/// The holder's ttl, which leaves a busy machine time to renew.
pub(super) fn ttl(usual: Duration) -> Duration {
    usual.max(Duration::from_secs(2))
}

/// Installs the subscriber, and blocks it whenever the checker asks.
pub(super) fn install(orders: Orders, locker: Option<Locker>) {
    let (mut reader, pipe) = std::io::pipe().expect("cannot make a pipe");
    let (pipe, stall) = (Arc::new(pipe), ttl(orders.ttl) + Duration::from_secs(2));
    tracing_subscriber::fmt().with_writer(pipe.clone()).init();
    thread::spawn(move || {
        let mut page = [0; 4096];
        while let Ok(read @ 1..) = reader.read(&mut page) {
            if page[..read].contains(&STALL) {
                thread::sleep(stall);
            }
        }
    });
    let holder = Holder {
        orders,
        locker,
        pipe,
        others: Handle::current(),
    };
    // On a thread of its own, since the log may rightly block a caller that has something to say.
    thread::spawn(move || {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("cannot start a runtime");
        loop {
            thread::sleep(STEP);
            if flag(&holder.orders).exists() {
                runtime.block_on(holder.hold());
                std::fs::remove_file(flag(&holder.orders)).expect("cannot remove a file");
            }
        }
    });
}

struct Holder {
    orders: Orders,
    locker: Option<Locker>,
    pipe: Arc<PipeWriter>,
    /// The runtime of the client's other tasks.
    others: Handle,
}

impl Holder {
    async fn hold(&self) {
        let (asked, ttl) = (now(), ttl(self.orders.ttl));
        let Some(locker) = &self.locker else {
            let (url, flaw) = (self.orders.url.clone(), self.orders.flaw.unwrap());
            let acquire = async move { BrokenLock::acquire(&url, HOT, ttl, flaw, TRIES).await };
            if let Ok(Some(lock)) = self.others.spawn(acquire).await {
                self.work(lock.token, asked, now()).await;
                lock.release().await;
            }
            return;
        };
        let mut began = None;
        let request = locker.lock(HOT).ttl(ttl).wait(PATIENCE / 2);
        let held = request.run(async |lease| {
            // The library logs the end of this lease, and no caller is there to do it.
            let other = locker.lock(format!("brief:{}", self.orders.client));
            let _other = other.ttl(ttl).max_hold(2 * STEP).acquire().await?;
            let from = now();
            lease.check()?;
            began = Some(from);
            self.work(lease.token(), asked, from).await;
            lease.check()
        });
        match (held.await, began) {
            (Err(LockError::Lost { .. }), Some(from)) => report(Event::Lapsed(from..now())),
            (result, _) => report_result(result),
        }
    }

    /// Fills the pipe. A child task works until that drains or this is dropped, and never checks.
    async fn work(&self, token: u64, asked: Duration, from: Duration) {
        let lease = report_grant(&self.orders, HOT, token, asked, from);
        let mut child = JoinSet::new();
        child.spawn(async move {
            loop {
                // Reported a step late, so that a cancellation that is on its way comes first.
                let at = now();
                sleep(STEP).await;
                report(Event::Valid { lease, at });
            }
        });
        let (pipe, mut filling) = (self.pipe.clone(), vec![b' '; FILLING]);
        filling[0] = STALL;
        let filled = spawn_blocking(move || (&*pipe).write_all(&filling).expect("cannot write"));
        filled.await.expect("cannot fill the pipe");
    }
}

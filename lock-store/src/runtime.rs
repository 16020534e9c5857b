//! The threads that leases depend on.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::subscriber::NoSubscriber;

use crate::sync::Mutex;
use crate::{StoreError, StoreResult};

/// Starts a thread that runs tasks until `life` ends.
pub fn spawn_runtime(
    name: &str,
    life: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<Handle> {
    // Built on its own thread, because a runtime must not be dropped inside another.
    let (started, handle) = std::sync::mpsc::channel();
    let run = move || {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().thread_name("lock-io");
        match builder.on_thread_unpark(hide_subscriber).build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(life)
            }
            Err(error) => drop(started.send(Err(error))),
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(run)?;
    handle.recv().map_err(std::io::Error::other)?
}

/// Keeps the events of the stores' client crates from reaching the user's subscriber on this thread.
///
/// It waits until there is a subscriber: setting any would stop `tracing` from falling back on `log`.
fn hide_subscriber() {
    thread_local!(static HIDDEN: OnceCell<DefaultGuard> = const { OnceCell::new() });
    if !dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
        // Unlike `Dispatch::none()` it is registered, so no event is cached as unwanted by everyone.
        let hide = || dispatcher::set_default(&Dispatch::new(NoSubscriber::new()));
        HIDDEN.with(|hidden| _ = hidden.get_or_init(hide));
    }
}

/// One path's share of the threads that may block. All lockers need those to connect, and work on a
/// disk that hangs keeps its thread after its caller has given up.
#[derive(Clone)]
pub struct IoThreads(Arc<Semaphore>);

impl IoThreads {
    /// A quarter of Tokio's, and enough that renewals do not queue for long behind results that are being synced.
    const MOST: usize = 128;

    /// The same for every locker, and for every attempt to connect.
    pub fn of(path: &Path) -> Self {
        static SHARES: Mutex<BTreeMap<PathBuf, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());
        let mut shares = SHARES.lock();
        shares.retain(|_, share| share.strong_count() > 0);
        let share = shares.get(path).and_then(Weak::upgrade);
        let share = share.unwrap_or_else(|| Semaphore::new(Self::MOST).into());
        shares.insert(path.into(), Arc::downgrade(&share));
        Self(share)
    }

    /// If this is dropped while it waits for a thread, the work is left undone.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> StoreResult<T> {
        let thread = self.0.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), thread).0);
        done.await.map_err(StoreError::unknown)
    }
}

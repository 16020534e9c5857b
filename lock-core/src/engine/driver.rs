//! The threads and the clock that the engine runs on.

use std::future::pending;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::LockError;
use lock_store::errands::{Errands, Unless};
use lock_store::{Report, StoreError, StoreResult, clock, defer, spawn_runtime};

/// Runs all store traffic and all timers, so that leases outlive a blocked or finished application
/// runtime.
#[derive(Clone)]
pub(crate) struct Driver(Arc<Threads>);

pub(crate) struct Threads {
    io: Handle,
    pub(super) errands: Arc<Errands>,
    /// Runs no store's code, so leases end on time whatever becomes of the other thread.
    pub(super) deadlines: Handle,
    pub(crate) now: fn() -> Instant,
    epoch: Instant,
    report: fn(Report),
}

/// An instant in half the space: nanoseconds since the driver started.
pub(crate) type Moment = u64;

impl Deref for Driver {
    type Target = Threads;

    fn deref(&self) -> &Threads {
        &self.0
    }
}

impl Driver {
    /// The threads that all lockers of the process share.
    pub(crate) fn shared() -> Result<&'static Self, LockError> {
        static SHARED: OnceLock<Driver> = OnceLock::new();
        static STARTING: lock_store::sync::Mutex<()> = lock_store::sync::Mutex::new(());
        let _starting = STARTING.lock();
        if let Some(driver) = SHARED.get() {
            return Ok(driver);
        }
        let driver = Self::new().map_err(|error| {
            LockError::config(format!("cannot start the renewal thread: {error}"))
        })?;
        Ok(SHARED.get_or_init(|| driver))
    }

    pub(super) fn new() -> std::io::Result<Self> {
        let io = spawn_runtime("lock-driver", pending())?;
        Ok(Self(Arc::new(Threads {
            errands: Errands::new(io.clone()),
            io,
            epoch: clock::now(),
            deadlines: spawn_runtime("lock-deadlines", pending())?,
            now: clock::now,
            report: defer,
        })))
    }

    /// The calling test's runtime and its clock, which may be paused.
    pub(crate) fn of_test() -> Self {
        Self(Arc::new(Threads {
            io: Handle::current(),
            errands: Errands::new(Handle::current()),
            epoch: tokio::time::Instant::now().into_std(),
            deadlines: Handle::current(),
            now: || tokio::time::Instant::now().into_std(),
            report: |report| report(),
        }))
    }

    pub(crate) fn now(&self) -> Instant {
        (self.now)()
    }

    pub(crate) fn moment(&self, at: Instant) -> Moment {
        at.saturating_duration_since(self.epoch).as_nanos() as Moment
    }

    /// The instant `duration` from now, where `Duration::MAX` means never.
    pub(crate) fn after(&self, duration: Duration) -> Instant {
        self.now() + duration.min(Duration::from_secs(30 * 365 * 24 * 3600))
    }

    /// Logs or records where the user's subscriber can hold up no lease.
    pub(crate) fn report(&self, report: impl FnOnce() + Send + 'static) {
        (self.report)(Box::new(report));
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.io.spawn(task)
    }

    /// Runs a store's request on the driver, to its end.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = StoreResult<T>> + Send + 'static,
    ) -> StoreResult<T> {
        self.spawn(request).await.map_err(StoreError::unknown)?
    }

    /// Runs a task that may block, on a thread of its own. Its sockets and tasks are the driver's.
    ///
    /// Dropping the future drops the task. `None` means that it panicked.
    pub(crate) async fn run_aside<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let dropped = CancellationToken::new();
        let task = dropped.clone().run_until_cancelled_owned(task);
        let _on_drop = dropped.drop_guard();
        let running = self.io.spawn_blocking(|| Handle::current().block_on(task));
        running.await.ok().flatten()
    }

    /// Polls the work on the caller's thread, with the driver's timers and tasks.
    #[cfg(feature = "remember")]
    pub(super) fn inside<F: Future + Unpin>(&self, mut work: F) -> impl Future<Output = F::Output> {
        std::future::poll_fn(move |cx| {
            let _inside = self.io.enter();
            std::pin::Pin::new(&mut work).poll(cx)
        })
    }

    /// A timer that works from any runtime.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        let sleep = {
            let _inside = self.io.enter();
            tokio::time::sleep(deadline.saturating_duration_since(self.now()))
        };
        sleep.await;
    }

    /// `None` if the deadline comes first.
    pub(crate) fn until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        let timer = self.sleep_until(deadline);
        Unless { work, timer }
    }
}

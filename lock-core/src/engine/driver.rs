//! The runtime and the clock that the engine runs on.

use std::sync::OnceLock;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};

use crate::LockError;
use crate::store::{StoreError, StoreResult};

/// Runs all store traffic and all timers, so that leases outlive a blocked or finished application
/// runtime.
#[derive(Clone, Debug)]
pub(crate) struct Driver {
    handle: Handle,
    pub(crate) now: fn() -> Instant,
}

impl Driver {
    /// The process's one driver thread.
    pub(crate) fn shared() -> Result<&'static Self, LockError> {
        static SHARED: OnceLock<Driver> = OnceLock::new();
        static STARTING: crate::sync::Mutex<()> = crate::sync::Mutex::new(());
        let _starting = STARTING.lock();
        if let Some(driver) = SHARED.get() {
            return Ok(driver);
        }
        let driver = Self::spawn_thread().map_err(|error| {
            LockError::config(format!("cannot start the renewal thread: {error}"))
        })?;
        Ok(SHARED.get_or_init(|| driver))
    }

    fn spawn_thread() -> std::io::Result<Self> {
        // Built on its own thread, because a runtime must not be dropped inside another.
        let (started, handle) = std::sync::mpsc::channel();
        std::thread::Builder::new()
            .name("lock-driver".into())
            .spawn(move || {
                match Builder::new_current_thread()
                    .enable_all()
                    .thread_name("lock-io")
                    .build()
                {
                    Ok(runtime) => {
                        let _ = started.send(Ok(runtime.handle().clone()));
                        runtime.block_on(std::future::pending())
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
        Ok(Self {
            handle: handle.recv().map_err(std::io::Error::other)??,
            now: Instant::now,
        })
    }

    /// The calling test's runtime and its clock, which may be paused.
    pub(crate) fn of_test() -> Self {
        Self {
            handle: Handle::current(),
            now: || tokio::time::Instant::now().into_std(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        (self.now)()
    }

    /// The instant `duration` from now, where `Duration::MAX` means never.
    pub(crate) fn after(&self, duration: Duration) -> Instant {
        self.now() + duration.min(Duration::from_secs(30 * 365 * 24 * 3600))
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.handle.spawn(task)
    }

    /// Spawns a task after polling it once in place. So requests reach the store in the order of the
    /// calls, and one that needs no I/O needs no other thread.
    pub(crate) fn start(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut task = Box::pin(task);
        let _inside = self.handle.enter();
        if task
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
        {
            self.handle.spawn(task);
        }
    }

    /// Runs a store's request on the driver, to its end.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = StoreResult<T>> + Send + 'static,
    ) -> StoreResult<T> {
        self.spawn(request).await.map_err(StoreError::unknown)?
    }

    /// A timer that works from any runtime.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        let sleep = {
            let _inside = self.handle.enter();
            tokio::time::sleep_until(deadline.into())
        };
        sleep.await;
    }

    /// `None` if the deadline comes first.
    pub(crate) async fn until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.sleep_until(deadline) => None,
        }
    }
}

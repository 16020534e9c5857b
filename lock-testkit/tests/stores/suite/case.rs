//! What a case is given: a namespace of its own on a running store.

use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use lock_core::{Guard, LockError, LockRequest, Locker};
use lock_testkit::{Deployment, Job, PATIENCE, Route, Store, Worker, eventually};
use tokio::task::JoinHandle;

pub(crate) struct Case {
    pub(crate) store: Store,
    pub(crate) deployment: Arc<Deployment>,
    pub(crate) namespace: String,
}

/// A locker with a network of its own.
pub(crate) struct Client {
    locker: Locker,
    pub(crate) route: Route,
}

impl Deref for Client {
    type Target = Locker;

    fn deref(&self) -> &Locker {
        &self.locker
    }
}

/// A client whose request waits in the store.
pub(crate) struct Waiter {
    pub(crate) client: Client,
    pub(crate) task: JoinHandle<Result<Guard, LockError>>,
}

impl Waiter {
    pub(crate) async fn granted(&mut self) -> Guard {
        (&mut self.task).await.unwrap().unwrap()
    }
}

impl Case {
    pub(crate) async fn connect(&self, url: &str) -> Locker {
        let builder = Locker::builder().url(url).namespace(&self.namespace);
        builder.connect().await.unwrap()
    }

    pub(crate) async fn locker(&self) -> Locker {
        self.connect(&self.deployment.url()).await
    }

    pub(crate) async fn lockers<const N: usize>(&self) -> [Locker; N] {
        let lockers = futures_util::future::join_all([(); N].map(|()| self.locker()));
        lockers.await.try_into().unwrap()
    }

    /// A client whose connections are warm, so that its next request is about its next lock.
    pub(crate) async fn client(&self) -> Client {
        let route = self.deployment.route();
        let locker = self.connect(&route.url).await;
        super::assert_free(&locker, &format!("warm-up-{}", fastrand::u64(..))).await;
        Client { locker, route }
    }

    /// Has a new client wait for `key`, and returns once the store knows.
    pub(crate) async fn waiter(
        &self,
        key: &str,
        options: impl FnOnce(LockRequest) -> LockRequest,
    ) -> Waiter {
        let client = self.client().await;
        let mut task = None;
        let request = options(client.lock(key).wait(PATIENCE));
        let start = || task = Some(tokio::spawn(request.acquire()));
        self.enqueue(key, &client.route, start).await;
        let task = task.unwrap();
        Waiter { client, task }
    }

    /// Runs `start`, and returns once the client that it starts on `route` waits for `key`.
    pub(crate) async fn enqueue(&self, key: &str, route: &Route, start: impl FnOnce()) {
        if self.store.exceptions.list && self.store.exceptions.fair {
            let observer = self.locker().await;
            let waiters = async || observer.holders(key).await.unwrap()[0].waiters;
            let before = waiters().await;
            start();
            eventually("the waiter is listed", async || waiters().await > before).await;
        } else {
            // More than connecting and entering take, so it has been refused and is polling.
            let polling = route.requests() + 12;
            start();
            eventually("the waiter polls", async || route.requests() >= polling).await;
        }
    }

    pub(crate) fn worker_command(&self, url: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command.env("LOCK_URL", url);
        command.env("LOCK_NAMESPACE", &self.namespace);
        command
    }

    pub(crate) fn worker(&self, job: &Job) -> Worker {
        Worker::spawn(self.worker_command(&self.deployment.url()), job)
    }

    /// The longest that a silent holder with this `ttl` keeps its key.
    pub(crate) fn lease(&self, ttl: Duration) -> Duration {
        (self.store.exceptions.longest_lease)(ttl)
    }

    /// `count`, scaled down for a slow store.
    pub(crate) fn scaled(&self, count: usize) -> usize {
        count.div_ceil(self.store.slowness)
    }

    /// Further servers, which no other case uses. Starting them is heavy work.
    pub(crate) async fn own_deployment(&self) -> Deployment {
        let _turn = self.heavy().await;
        (self.store.start)().expect("it has started before")
    }

    /// Waits for the turn to keep the processors busy, so that such cases do not add up.
    pub(crate) async fn heavy(&self) -> impl Sized + use<> {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        TURN.lock().await
    }
}

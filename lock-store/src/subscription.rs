//! The channel on which a locker hears of its waiters' turns. It is opened when one first has to wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::sync::Mutex;
use crate::{Context, StoreResult, Wakeups, report};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

type Task = (AbortOnDropHandle<()>, Arc<AtomicBool>);

pub struct Subscription {
    start: Box<dyn Fn() -> Task + Send + Sync>,
    wakeups: Arc<Wakeups>,
    wanted: Arc<Notify>,
    /// The task, and whether it is listening.
    task: Mutex<Option<Task>>,
}

impl Subscription {
    /// `open` subscribes, and returns the future that passes wake-ups on until the channel is lost. With
    /// `None`, this server will never send any. Both run on `runtime`, or else on the driver.
    pub fn new<F, L>(
        context: &Context,
        runtime: Option<Handle>,
        open: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = StoreResult<Option<L>>> + Send,
        L: Future<Output = ()> + Send,
    {
        let (wakeups, wanted) = (context.wakeups.clone(), Arc::new(Notify::new()));
        let shared = Arc::new((open, context.clone(), wanted.clone()));
        let start = move || {
            let is_listening = Arc::<AtomicBool>::default();
            let (shared, state) = (shared.clone(), is_listening.clone());
            let listen = async move {
                let (open, context, wanted) = &*shared;
                let announce = |is_listening| {
                    state.store(is_listening, SeqCst);
                    context.wakeups.wake_all();
                };
                loop {
                    let mut pause = RECONNECT_PAUSE;
                    match context.connect(open()).await {
                        Ok(None) => return,
                        Ok(Some(listening)) => {
                            announce(true);
                            listening.await;
                            announce(false);
                        }
                        Err(error) => {
                            if !error.is_transient() {
                                pause = PAUSE_AFTER_REFUSAL;
                            }
                            report!(debug, %error, "cannot subscribe to wake-ups; waiters poll");
                        }
                    }
                    sleep(pause).await;
                    // To reconnect with nobody waiting would wake a server that has gone to sleep.
                    wanted.notified().await;
                }
            };
            let runtime = runtime.clone().unwrap_or_else(Handle::current);
            (AbortOnDropHandle::new(runtime.spawn(listen)), is_listening)
        };
        Self {
            start: Box::new(start),
            wakeups,
            wanted,
            task: Mutex::default(),
        }
    }

    pub fn is_listening(&self) -> bool {
        self.wanted.notify_waiters();
        let mut task = self.task.lock();
        task.get_or_insert_with(&self.start).1.load(SeqCst)
    }

    /// Closes the channel. The next ticket that has to wait opens another.
    pub fn stop(&self) {
        let task = self.task.lock().take();
        if task.is_some_and(|(_, is_listening)| is_listening.load(SeqCst)) {
            self.wakeups.wake_all();
        }
    }
}

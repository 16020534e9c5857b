//! The connection that hears `NOTIFY`. It is opened when a ticket first has to wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::server::Server;
use lock_store::Context;
use lock_store::sync::Mutex;

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Listener {
    server: Arc<Server>,
    context: Context,
    wanted: Arc<Notify>,
    /// The task, and whether it is listening.
    task: Mutex<Option<(AbortOnDropHandle<()>, Arc<AtomicBool>)>>,
}

impl Listener {
    pub(crate) fn new(server: Arc<Server>, context: Context) -> Self {
        Self {
            server,
            context,
            wanted: Arc::default(),
            task: Mutex::default(),
        }
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.wanted.notify_waiters();
        let mut task = self.task.lock();
        let (_, listening) = task.get_or_insert_with(|| {
            let listening = Arc::<AtomicBool>::default();
            let (server, context) = (self.server.clone(), self.context.clone());
            let listen = listen(server, context, listening.clone(), self.wanted.clone());
            (AbortOnDropHandle::new(tokio::spawn(listen)), listening)
        });
        listening.load(Ordering::SeqCst)
    }

    /// Closes the connection. The next ticket that has to wait opens another.
    pub(crate) fn stop(&self) {
        let task = self.task.lock().take();
        if task.is_some_and(|(_, listening)| listening.load(Ordering::SeqCst)) {
            self.context.wakeups.wake_all();
        }
    }
}

async fn listen(
    server: Arc<Server>,
    context: Context,
    listening: Arc<AtomicBool>,
    wanted: Arc<Notify>,
) {
    let announce = |state| {
        listening.store(state, Ordering::SeqCst);
        context.wakeups.wake_all();
    };
    let sql = format!("LISTEN lock_{}", context.client);
    loop {
        let wakeups = context.wakeups.clone();
        let connect = server.connect(move |id| wakeups.wake(id));
        if let Ok(mut session) = context.connect(connect).await {
            if !session.is_direct {
                // LISTEN would succeed, and then deliver to the pooler's other clients.
                return;
            }
            if let Ok(Ok(())) =
                timeout(context.timeouts.request, session.client.batch_execute(&sql)).await
            {
                announce(true);
                let _ = (&mut session.driver).await;
                announce(false);
            }
        }
        sleep(RECONNECT_PAUSE).await;
        // To reconnect with nobody waiting would wake a server that has gone to sleep.
        wanted.notified().await;
    }
}

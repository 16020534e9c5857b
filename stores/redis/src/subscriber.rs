//! Hears this locker's wake-ups. It connects when the first waiter is blocked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use redis::Value;
use redis::aio::PubSub;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::server::Server;
use super::{Setup, Topology, errors};
use lock_store::{StoreResult, report};

/// While there are waiters, a subscription is checked this often.
const CHECK: Duration = Duration::from_secs(2);

const RETRY: Duration = Duration::from_millis(250);

/// How soon a user who was refused the channel asks again.
const RETRY_REFUSED: Duration = Duration::from_secs(60);

pub(crate) struct Subscriber {
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    subscribed: AtomicBool,
    wanted: Notify,
}

impl Subscriber {
    pub(crate) fn new<T: Topology>(topology: Arc<T>, setup: Arc<Setup>) -> Self {
        let state = Arc::<State>::default();
        let task = tokio::spawn(run(state.clone(), topology, setup));
        Self {
            state,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Says that a waiter is blocked, and returns whether its wake-up will be heard.
    pub(crate) fn listen(&self) -> bool {
        self.state.wanted.notify_one();
        self.state.subscribed.load(Relaxed)
    }
}

pub(crate) async fn subscribe(node: &Server, setup: &Setup) -> StoreResult<PubSub> {
    let subscribing = async {
        let (stream, settings) = node.address.open(&setup.options.login).await?;
        let mut connection = PubSub::new(&settings, stream)
            .await
            .map_err(errors::from_client)?;
        let channel = [&setup.names.channels, &*setup.context.client].concat();
        connection
            .subscribe(channel)
            .await
            .map_err(errors::from_client)?;
        Ok(connection)
    };
    setup.context.connect(subscribing).await
}

async fn run<T: Topology>(state: Arc<State>, topology: Arc<T>, setup: Arc<Setup>) {
    let wakeups = &setup.context.wakeups;
    for attempt in 0.. {
        state.wanted.notified().await;
        let Some(node) = topology.publisher(attempt) else {
            continue;
        };
        let (mut sink, mut messages) = match subscribe(&node, &setup).await {
            Ok(connection) => connection.split(),
            Err(error) => {
                let passes = error.is_transient();
                report!(debug, %error, "cannot subscribe to wake-ups; waiters poll");
                sleep(if passes { RETRY } else { RETRY_REFUSED }).await;
                continue;
            }
        };
        let retry_at = Instant::now() + RETRY;
        // Whatever was published before this moment is lost, so everyone asks once more.
        state.subscribed.store(true, Relaxed);
        wakeups.wake_all();
        let hear = async {
            while let Some(message) = messages.next().await {
                let id = String::from_utf8_lossy(message.get_payload_bytes());
                // Redlock numbers a ticket's attempts after a dot.
                wakeups.wake(id.split('.').next().unwrap_or_default());
            }
        };
        let check = async {
            loop {
                sleep(CHECK).await;
                state.wanted.notified().await;
                let current = topology.publisher(attempt);
                let ping = async { sink.ping::<Value>().await.map_err(errors::from_client) };
                if current.is_none_or(|current| current.address() != node.address())
                    || node
                        .timeouts()
                        .timed(ping)
                        .await
                        .is_err_and(|error| error.is_transient())
                {
                    return;
                }
            }
        };
        tokio::select! {
            () = hear => {}
            () = check => {}
        }
        state.subscribed.store(false, Relaxed);
        wakeups.wake_all();
        sleep_until(retry_at).await;
    }
}

//! One session, kept alive across connections until it expires or the store is dropped.
//!
//! A session has one connection at a time, and a second would evict the first. So a task of its own
//! reconnects here, where other stores let each call do so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Shared;
use super::connection::Connection;
use super::owned_nodes::{OwnedNode, OwnedNodes};
use super::wire::{self, Hello};
use lock_store::network::Stream;
use lock_store::sync::{LiveMap, Mutex};
use lock_store::{DEFAULT_TIMEOUT, StoreError, StoreResult, TicketId, clock, report};

const HOUSEKEEPING: Duration = Duration::from_millis(500);
const REDIAL: Duration = Duration::from_millis(50);

pub(crate) struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) nodes: Arc<OwnedNodes>,
    /// By ticket id.
    pub(crate) tickets: LiveMap<TicketId, Entry>,
    status: watch::Sender<Status>,
}

/// A ticket whose node was created.
pub(crate) struct Entry {
    pub(crate) node: OwnedNode,
    pub(crate) stored: Stored,
    /// The session outlives the ticket, so we delete its node ourselves if it is not renewed by then.
    pub(crate) expires: Instant,
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) path: Arc<str>,
    pub(crate) token: u64,
    /// Revoking a node changes its version.
    pub(crate) version: i32,
}

#[derive(Clone)]
enum Status {
    Starting,
    Up(Arc<Connection>),
    /// Each server has just been tried.
    Down(StoreError),
    /// Nothing keeps it alive any more, so its nodes are gone or about to go.
    Over(StoreError),
}

impl Session {
    pub(crate) fn start(shared: Arc<Shared>, signature: String, timeout: Duration) -> Arc<Self> {
        let session = Arc::new(Self {
            shared,
            nodes: OwnedNodes::new(signature),
            tickets: LiveMap::default(),
            status: watch::Sender::new(Status::Starting),
        });
        let running = session.clone();
        tokio::spawn(async move {
            let hello = Mutex::new(Hello {
                timeout_ms: timeout.as_millis() as i32,
                session: 0,
                password: vec![0; 16],
            });
            let why = running.run(&hello).await;
            running.status.send_replace(Status::Over(why.clone()));
            report!(debug, %why, "a ZooKeeper session is over");
            running.tickets.lock().clear();
            running.shared.wakeups.wake_all();
            let hello = hello.lock().clone();
            running.close(&hello).await;
        });
        session
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(*self.status.borrow(), Status::Over(_))
    }

    /// The connection. If there is none, it waits for the outcome of the next attempt.
    pub(crate) async fn connection(&self) -> StoreResult<Arc<Connection>> {
        let mut status = self.status.subscribe();
        let mut waited = false;
        loop {
            match &*status.borrow_and_update() {
                Status::Up(connection) if connection.is_open() => return Ok(connection.clone()),
                Status::Over(error) => return Err(error.clone()),
                Status::Down(error) if waited => return Err(error.clone()),
                _ => waited = true,
            }
            status.changed().await.map_err(StoreError::not_applied)?;
        }
    }

    /// Returns why the session is over.
    async fn run(&self, hello: &Mutex<Hello>) -> StoreError {
        let Shared {
            ensemble,
            layout,
            dropped,
            ..
        } = &*self.shared;
        // After a whole timeout of silence every lease has ended. To go on would keep the nodes alive
        // on a server that hears us but whose replies do not arrive.
        let mut give_up = clock::now();
        loop {
            let dialled = dropped.run_until_cancelled(ensemble.dial(hello, layout.root()));
            match dialled.await {
                None => return StoreError::not_applied("the locker is gone"),
                Some(Ok(None)) => return StoreError::not_applied("the session has expired"),
                Some(Ok(Some((connection, stream)))) => {
                    let connection = Arc::new(connection);
                    self.status.send_replace(Status::Up(connection.clone()));
                    if let Err(why) = self.serve(&connection, stream).await {
                        return why;
                    }
                    give_up = connection.last_heard() + connection.timeout;
                    // Their watches are gone.
                    self.shared.wakeups.wake_all();
                }
                Some(Err(error)) if clock::now() >= give_up => return error,
                Some(Err(error)) => {
                    self.status.send_replace(Status::Down(error));
                    sleep(REDIAL).await;
                }
            }
        }
    }

    /// A server that was frozen or restarted gives a session that we gave up a whole timeout more, and so
    /// its nodes too. This goes on until a server confirms that it is over, or the locker is gone.
    async fn close(&self, hello: &Hello) {
        let closing = async {
            while hello.session != 0 && self.shared.ensemble.close(hello).await.is_err() {
                sleep(HOUSEKEEPING).await;
            }
        };
        self.shared.dropped.run_until_cancelled(closing).await;
    }

    /// Returns when the connection has failed, or with the reason for which the session was closed.
    async fn serve(&self, connection: &Connection, stream: Stream) -> StoreResult<()> {
        let mut closing = None;
        let housekeeping = async {
            let keeping = self
                .shared
                .dropped
                .run_until_cancelled(self.keep_house(connection));
            let why = keeping
                .await
                .unwrap_or_else(|| StoreError::not_applied("the locker is gone"));
            closing = Some(why.clone());
            let goodbye = async {
                if self.shared.dropped.is_cancelled() {
                    self.nodes.remove_idle_folders(connection, true).await;
                }
                connection.send(wire::close_session()).await
            };
            let _ = timeout(DEFAULT_TIMEOUT, goodbye).await;
            StoreError::unknown(why)
        };
        let error = tokio::select! {
            error = connection.serve(stream, &self.shared.wakeups) => error,
            error = housekeeping => error,
        };
        connection.close(error.clone());
        report!(debug, %error, "a connection to ZooKeeper has ended");
        closing.map_or(Ok(()), Err)
    }

    /// Does what other stores leave to expiry. Returns only if the session must be closed.
    async fn keep_house(&self, connection: &Connection) -> StoreError {
        loop {
            let now = clock::now();
            self.tickets.lock().retain(|_, entry| entry.expires > now);
            if let Err(error) = self.nodes.sweep_doubtful(connection).await
                && !error.is_transient()
                && self.nodes.seal_if_unused()
            {
                // We may not delete a node of our own, but it goes with the session.
                return error;
            }
            self.nodes.remove_idle_folders(connection, false).await;
            sleep(HOUSEKEEPING).await;
        }
    }
}

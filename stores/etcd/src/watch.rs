//! Waking a waiter when what stands in its way is deleted.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, classify};
use super::wire::{Range, Watch};
use lock_store::{StoreResult, Ticket, Wakeups, report};

/// A watch that keeps failing amounts to polling at this pace.
const RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Watcher {
    range: Range,
    connection: Weak<Connection>,
    task: AbortOnDropHandle<()>,
}

impl Watcher {
    /// Watches `range`, which the waiter last read at `revision`.
    pub(crate) fn start(
        connection: &Arc<Connection>,
        range: Range,
        revision: i64,
        ticket: &Arc<Ticket>,
        wakeups: &Arc<Wakeups>,
    ) -> Self {
        let (id, wakeups) = (ticket.id.clone(), wakeups.clone());
        let (link, create) = (connection.clone(), range.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = watch(&link, create, revision, || wakeups.wake(&id)).await {
                report!(debug, %error, "an etcd watch failed");
            }
            tokio::time::sleep(RETRY).await;
            wakeups.wake(&id);
        });
        Self {
            range,
            connection: Arc::downgrade(connection),
            task: AbortOnDropHandle::new(task),
        }
    }

    /// A connection that was replaced may be silent, so its watches count for nothing.
    pub(crate) fn covers(&self, connection: &Arc<Connection>, range: &Range) -> bool {
        self.range == *range
            && self.connection.as_ptr() == Arc::as_ptr(connection)
            && !self.task.is_finished()
    }
}

async fn watch(
    connection: &Connection,
    create: Range,
    revision: i64,
    wake: impl Fn(),
) -> StoreResult<()> {
    // From now, not from `revision`: etcd replays history only at intervals, and may have compacted
    // it. If anything has happened in between, the waiter reads again.
    let (mut replies, _open) = connection.subscribe(Watch { create }).await?;
    while let Some(reply) = replies
        .message()
        .await
        .map_err(classify)?
        .filter(|reply| !reply.canceled)
    {
        let gap = reply.created && reply.header.revision > revision;
        if gap || reply.events.iter().any(|event| event.deleted) {
            wake();
        }
    }
    Ok(())
}

//! The writes of one `Enter`, and the leases that they need.

use super::parts::Ops;
use super::queue::{Queue, Value};
use super::tickets::State;
use super::wire::{Compare, Grant, KeepAlive, Lease, Put, Range, Step, Txn};
use lock_store::sync::Mutex;
use lock_store::{StoreError, StoreResult, Ticket, unix_micros};

pub(crate) struct Entering<'a> {
    pub(crate) ops: &'a Ops<'a>,
    pub(crate) ticket: &'a Ticket,
    pub(crate) state: &'a Mutex<State>,
    pub(crate) path: &'a str,
    pub(crate) folder: &'a Range,
    /// The leases that have had their full ttl since the engine asked, by the seconds asked for.
    pub(crate) fresh: Vec<(i64, Lease)>,
}

impl Entering<'_> {
    /// Writes the ticket, as granted or as waiting, if `when` holds. Returns the queue after that.
    pub(crate) async fn write(&mut self, granted: bool, when: Compare) -> StoreResult<Queue> {
        let ttl = if granted {
            self.ticket.ttl
        } else {
            self.ticket.waiting_ttl()
        };
        let put = Put {
            key: self.path.into(),
            value: Value::new(self.ticket, granted.then(unix_micros)).encode(),
            lease: self.lease(Grant::of(ttl)).await?,
            keep_lease: false,
        };
        let read = Step::read(self.folder.clone());
        let txn = Txn {
            when: Some(when),
            then: vec![Step::put(put), read.clone()],
            otherwise: vec![read],
        };
        let mut done = self.ops.connection.call(txn).await?;
        // As in a renewal, a keep-alive counts only if a quorum answers afterwards in the same term.
        let term = done.header.raft_term;
        self.fresh
            .retain(|(_, lease)| lease.header.raft_term == term);
        let read = done.steps.pop().and_then(|step| step.read);
        let read = read.ok_or_else(|| StoreError::unknown("etcd left out part of its reply"))?;
        Ok(Queue::new(read.kvs, done.header.revision))
    }

    async fn lease(&mut self, grant: Grant) -> StoreResult<i64> {
        let seconds = grant.seconds;
        if let Some((_, lease)) = self.fresh.iter().find(|(asked, _)| *asked == seconds) {
            return Ok(lease.id);
        }
        let lease = match self.revive(seconds).await? {
            Some(lease) => lease,
            None => {
                let lease = self.ops.connection.call(grant).await?;
                self.state.lock().leases.push((seconds, lease.id));
                lease
            }
        };
        self.fresh.push((seconds, lease));
        Ok(lease.id)
    }

    /// A waiter still has the lease of its first try. Using that saves a handoff one synced write.
    async fn revive(&self, seconds: i64) -> StoreResult<Option<Lease>> {
        let leases = self.state.lock().leases.clone();
        let Some(&(_, lease)) = leases.iter().rfind(|(asked, _)| *asked == seconds) else {
            return Ok(None);
        };
        let lease = self.ops.connection.call(KeepAlive { lease }).await?;
        Ok(Some(lease).filter(|lease| lease.seconds > 0))
    }
}

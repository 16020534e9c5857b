//! Renewal that a quorum confirms.
//!
//! A keep-alive does not go through Raft. A leader that is cut off still acknowledges it, while its
//! successor counts the lease from the election. So it counts only if a linearizable read that is
//! sent afterwards succeeds in the same term: then any successor comes later, and starts every lease
//! afresh. That read also shows whether the ticket was revoked or deleted.

use std::sync::Arc;
use std::time::Duration;

use super::parts::Ops;
use super::queue::{self, StoredKey};
use super::tickets::Held;
use super::wire::{KeepAlive, Lease, Range, Step, Txn};
use lock_store::{Reply, StoreError, StoreResult, Ticket};

/// Tickets in one request. etcd allows 128 steps in a transaction by default.
pub(crate) const BATCH: usize = 64;

/// The reply, and the ticket's node if it still exists.
pub(crate) type Renewed = (Reply, Option<StoredKey>);

/// Renews at most [`BATCH`] tickets in two round trips, and answers for each in order.
pub(crate) async fn renew(ops: &Ops<'_>, tickets: &[Arc<Ticket>]) -> StoreResult<Vec<Renewed>> {
    let held: Vec<_> = tickets
        .iter()
        .map(|ticket| ops.tickets.held(ticket))
        .collect();
    let alive = held
        .iter()
        .flatten()
        .map(|held| KeepAlive { lease: held.lease });
    let leases = ops.connection.call_each(alive.collect()).await?;

    let read = |(ticket, held): (&Arc<Ticket>, &Option<Held>)| {
        let path = queue::path(ops.context, ticket, held.as_ref()?.name);
        Some(Step::read(Range::key(path)))
    };
    let txn = Txn {
        then: tickets.iter().zip(&held).filter_map(read).collect(),
        ..Txn::default()
    };
    let confirmed = ops.connection.call(txn).await?;
    if !in_term(&leases, confirmed.header.raft_term) {
        return Err(StoreError::unknown(
            "etcd changed its leader during a renewal",
        ));
    }
    if leases.len() != held.iter().flatten().count() || confirmed.steps.len() != leases.len() {
        return Err(StoreError::unknown("etcd left out part of its reply"));
    }

    let mut steps = confirmed.steps.into_iter();
    let renewed = held.into_iter().map(|held| {
        let (held, step) = (held?, steps.next()?);
        // A proxy answers in any order.
        let lease = leases.iter().find(|lease| lease.id == held.lease)?;
        let node = StoredKey::new(step.read?.kvs.pop()?);
        let is_ours = node.token() == held.token && node.kv.lease == lease.id;
        is_ours.then(|| (reply(&node, lease), Some(node)))
    });
    Ok(renewed
        .map(|renewed| renewed.unwrap_or((Reply::Gone, None)))
        .collect())
}

fn in_term(leases: &[Lease], term: u64) -> bool {
    leases.iter().all(|lease| lease.header.raft_term == term)
}

/// The reply for a ticket whose lease has just been granted or renewed.
pub(crate) fn reply(node: &StoredKey, lease: &Lease) -> Reply {
    match node.granted() {
        Some(value) if value.revoked => Reply::Revoked,
        Some(_) if lease.seconds > 0 => Reply::Held {
            token: node.token() as u64,
            ttl: Duration::from_secs(lease.seconds as u64),
        },
        _ => Reply::Gone,
    }
}

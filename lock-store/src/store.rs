//! What a store implements.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};

use crate::note::{self, Note, Rewrite};
use crate::{Diagnosis, LockInfo, Mode, Op, PATIENT, Reply, Role, StoreResult, Ticket};

/// The usual [`Store::at_once`].
pub const AT_ONCE: usize = 512;

/// Where leases are recorded.
pub trait Store: Send + Sync + 'static {
    /// Applies one operation atomically.
    ///
    /// Every operation but `Revoke` must be safe to repeat, and to deliver late. The engine drops the future after
    /// its timeout, so a drop means that the connection is suspect. It also drops a `Leave` once another try is
    /// confirmed, and a `StartMinHold` whose caller has gone. The first poll may come from the caller's thread,
    /// inside the context of the driver's runtime.
    ///
    /// While a renewal or a `Leave` is unanswered the engine may start another, and leaves the first
    /// running. So a connection that has owed a reply for `patience` must not be used, and a store's own
    /// limit on a renewal is the one [for late replies](crate::Timeouts::for_late_replies).
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>>;

    /// Applies [`Op::Renew`] to each ticket, and yields each index once, as soon as its reply is known.
    fn renew(
        &self,
        tickets: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
        renew_each(self, tickets, patience)
    }

    /// One round trip that changes nothing, an epoch included. `unused` is a ticket that has never entered.
    fn ping(&self, unused: Arc<Ticket>) -> BoxFuture<'_, StoreResult<()>> {
        let renewed = self.apply(Op::Renew(unused), PATIENT);
        renewed.map(|reply| reply.map(drop)).boxed()
    }

    /// How many operations of one sort may be under way at once. More would only wait, and time out.
    fn at_once(&self) -> usize {
        AT_ONCE
    }

    /// Whether a `Leave` and an `Enter` that are applied together share a request, in that order.
    fn folds(&self) -> bool {
        false
    }

    /// Tells apart the keys of servers that can fail separately.
    fn server_of(&self, _key: &str) -> u64 {
        0
    }

    /// The most [epochs](crate::epoch) that its keys fall under. A store that never forgets has none.
    fn epochs(&self) -> usize {
        0
    }

    /// Tells apart the keys that can be forgotten separately.
    fn epoch_of(&self, _key: &str) -> u64 {
        0
    }

    /// Each holder of each key that starts with `prefix`, in any order.
    ///
    /// The engine sets no limit on the whole: fetch bounded pages, each under its timeout.
    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>>;

    /// Each holder of this key in any order, or each waiter in its turn, with no search and as few round
    /// trips as can be.
    fn describe<'a>(
        &'a self,
        key: &'a str,
        role: Role,
    ) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>>;

    /// Makes the rewrite if it fits, in one atomic step. Returns the key's note as it stands afterwards,
    /// unless that has expired. The engine times it as it does [`apply`](Self::apply).
    fn note<'a>(
        &'a self,
        _key: &'a str,
        _rewrite: Option<Rewrite>,
    ) -> BoxFuture<'a, StoreResult<Option<Note>>> {
        async { Err(note::unsupported()) }.boxed()
    }

    /// Whether a read of a note goes on to its end, whether or not it is polled. The caller then
    /// awaits it on its own thread, and may drop it.
    fn reads_notes_by_itself(&self) -> bool {
        false
    }

    /// Deletes expired notes, unless they go by themselves. The work should be in proportion to the notes
    /// that this locker has `written` since the last sweep, and to those that it deletes.
    fn sweep_notes(&self, _written: usize) -> BoxFuture<'_, StoreResult<()>> {
        async { Ok(()) }.boxed()
    }

    /// Refuses, with no round trip, a kind of lock that this store cannot give.
    fn supports(&self, _mode: Mode, _min_hold: bool) -> StoreResult<()> {
        Ok(())
    }

    /// Looks for what weakens this deployment.
    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        async { Ok(Diagnosis::default()) }.boxed()
    }
}

/// A store whose URL has been checked. Nothing happens until it is polled.
pub type Connecting = BoxFuture<'static, StoreResult<Arc<dyn Store>>>;

/// [`Store::renew`], by one [`Store::apply`] for each ticket.
pub fn renew_each<S: Store + ?Sized>(
    store: &S,
    tickets: Vec<Arc<Ticket>>,
    patience: Duration,
) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
    let renew = |ticket| store.apply(Op::Renew(ticket), patience);
    let numbered = |(index, ticket)| renew(ticket).map(move |reply| (index, reply));
    let renewals = tickets.into_iter().enumerate().map(numbered);
    renewals.collect::<FuturesUnordered<_>>().boxed()
}

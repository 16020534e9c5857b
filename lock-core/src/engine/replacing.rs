//! Puts one granted ticket in the place of another, which is how a lock is handed over and resumed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_syntax::limits::OWNER_BYTES;

use super::Engine;
use super::gateway::{Confirmation, PendingTicket, PendingTickets, RECOVERING, Unclaimed};
use super::wanted::Wanted;
use crate::terms::REPLACING;
use crate::{Key, LockError, LossKind};
use lock_store::{Op, Pause, Reply, StoreError, Ticket, TicketId};

const MARK: &str = " (handed over)";

impl Engine {
    /// Replaces the tickets of a lease that has ended by ones that nobody renews. Whatever fails, or is
    /// not heard by the caller, leaves the store.
    pub(crate) async fn hand_over(
        self: Arc<Self>,
        mut tickets: PendingTickets,
        id: TicketId,
        within: Duration,
    ) -> Result<(), LockError> {
        let (engine, deadline) = (self.clone(), self.driver.after(REPLACING));
        let replace_all = async move {
            let mut replacing = Vec::new();
            for old in &mut tickets {
                let has_room = old.ticket.owner.len() + MARK.len() <= OWNER_BYTES;
                let ticket = Ticket {
                    id: id.clone(),
                    owner: [&*old.ticket.owner, if has_room { MARK } else { "" }]
                        .concat()
                        .into(),
                    ttl: within,
                    ..Ticket::clone(&old.ticket)
                };
                let gone = LockError::lost(&ticket.key, LossKind::Gone);
                replacing.push(engine.replace(old, ticket.into(), gone, deadline));
            }
            let replaced: Result<Vec<_>, _> = join_all(replacing).await.into_iter().collect();
            // A late request could bring one back.
            tickets.retain(|old| old.unanswered || replaced.is_err());
            if !tickets.is_empty() {
                (engine.driver.errands).start(engine.gateway.leaving(tickets, false, drop));
            }
            replaced
        };
        for mut confirmed in self.to_its_end(replace_all).await? {
            confirmed.pending.claim();
        }
        Ok(())
    }

    /// Takes the keys of a pass, all or none. Of those who race with it, the first key picks one.
    pub(super) async fn take_over(
        self: &Arc<Self>,
        wanted: &Wanted,
        pass: &str,
    ) -> Result<Vec<Confirmation>, LockError> {
        let ticket =
            |(key, _): &(Key, Option<u64>)| self.ticket(&key.text, &wanted.terms, &wanted.owner);
        let tickets = Vec::from_iter(wanted.keys.iter().map(ticket));
        let (engine, pass, deadline) = (self.clone(), TicketId::from(pass), wanted.deadline.get());
        let replace_all = async move {
            let old = |new: &Arc<Ticket>| {
                let mut old = Ticket::clone(new);
                old.id = pass.clone();
                PendingTicket::granted(old.into(), false, None)
            };
            let replace = |new: &Arc<Ticket>| {
                let (mut old, gone) = (old(new), LockError::spent_pass(&new.key));
                let (engine, new) = (&engine, new.clone());
                async move { engine.replace(&mut old, new, gone, deadline).await }
            };
            let first = replace(&tickets[0]).await?;
            let others = join_all(tickets[1..].iter().map(replace)).await;
            let replaced: Result<Vec<_>, _> = [Ok(first)].into_iter().chain(others).collect();
            if replaced.is_err() {
                // The pass is used up, so nobody else would free its other keys.
                let left = tickets[1..].iter().map(old).collect();
                (engine.driver.errands).start(engine.gateway.leaving(left, false, drop));
            }
            replaced
        };
        self.to_its_end(replace_all).await
    }

    /// Only a request that has ended tells whether there is a ticket to withdraw.
    async fn to_its_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, LockError>> + Send + 'static,
    ) -> Result<T, LockError> {
        let ended = self
            .driver
            .spawn(self.gateway.work.track_future(work))
            .await;
        ended.map_err(|panic| self.error(StoreError::unknown(panic)))?
    }

    /// It fails with `gone` if the store no longer has the old ticket.
    async fn replace(
        &self,
        old: &mut PendingTicket,
        ticket: Arc<Ticket>,
        gone: LockError,
        deadline: Instant,
    ) -> Result<Confirmation, LockError> {
        let (gateway, key) = (&self.gateway, &ticket.key);
        let op = Op::Replace {
            old: old.ticket.id.clone(),
            ticket: ticket.clone(),
        };
        let (mut pending, mut pause) = (Unclaimed::new(gateway, &ticket), Pause::default());
        let mut failure = gateway.timeouts.no_reply();
        while let Some(room) = self
            .driver
            .until(deadline, gateway.room_for(&pending))
            .await
        {
            let sent = self.driver.now();
            failure = match gateway
                .ask_for(&mut pending, op.clone(), (room, sent))
                .await
            {
                Ok(Reply::Held { token, ttl }) => {
                    return Ok(Confirmation {
                        pending,
                        token,
                        sent,
                        ttl,
                    });
                }
                Ok(Reply::Recovering { grace, .. }) => {
                    // The key is kept closed for a forgotten holder. Without a claim, as for a pass, that may be another.
                    if grace.left.is_zero() && old.claim.is_none() {
                        return Err(gone);
                    }
                    gateway.reclaim(old).await;
                    StoreError::not_applied(RECOVERING)
                }
                Ok(Reply::Revoked) => return Err(LockError::lost(key, LossKind::Revoked)),
                Ok(_) => return Err(gone),
                Err(error) => error,
            };
            if !failure.is_transient() || self.driver.now() >= deadline {
                break;
            }
            pause.take().await;
        }
        Err(self.error(failure))
    }
}

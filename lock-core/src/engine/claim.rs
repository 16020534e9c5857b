//! Tickets that may be in the store, and how they leave it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Engine;
use crate::store::{Op, ROUND_TRIP, StoreResult, Ticket, timed};

/// A ticket, and what its `Leave` must deal with.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(super) ticket: Arc<Ticket>,
    /// An `Enter` got no reply, so it may have applied, or may yet.
    pub(super) unanswered: bool,
}

impl Engine {
    /// Removes tickets, and tries until the store confirms it or they have expired by themselves.
    pub(super) async fn leave(&self, claims: Vec<Claim>, keep_min_hold: bool) -> StoreResult<()> {
        let leaves = claims
            .into_iter()
            .map(|claim| self.leave_one(claim, keep_min_hold));
        join_all(leaves).await.into_iter().collect()
    }

    async fn leave_one(
        &self,
        Claim { ticket, unanswered }: Claim,
        keep_min_hold: bool,
    ) -> StoreResult<()> {
        // A request sent just now may take a round trip to arrive, and then starts a whole ttl.
        let expired = self.driver.after(ticket.ttl + ROUND_TRIP);
        let op = Op::Leave {
            ticket,
            keep_min_hold,
            unanswered,
        };
        let mut pause = Duration::ZERO;
        loop {
            match timed(self.store.apply(op.clone())).await {
                Err(error) if error.is_transient() && self.driver.now() < expired => {}
                result => return result.map(drop),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(10), Duration::from_millis(500));
        }
    }
}

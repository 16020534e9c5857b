//! One of the servers, and the bound on what it may owe.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio_util::task::TaskTracker;

use crate::batching::Sending;
use crate::script::{self, Request};
use crate::server::Server;
use lock_store::{AT_ONCE, Op, Reply, StoreError, StoreResult};

/// No call waits for a server that has been silent for this long, if it can do without.
pub(super) const STRAGGLER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Voter {
    pub(super) server: Server,
    /// Each clears it of one attempt, for as long as that takes.
    pub(super) removals: TaskTracker,
}

impl Voter {
    pub(super) fn new(server: Server) -> Self {
        let removals = TaskTracker::new();
        Self { server, removals }
    }

    /// Sends `request` now, and reads the answer as the reply to `op`.
    pub(super) fn send(
        &self,
        request: &Request,
        op: &Op,
        sending: Sending,
    ) -> impl Future<Output = StoreResult<Reply>> + Send + use<> {
        let (answer, op) = (self.server.submit(request.clone(), sending), op.clone());
        answer.map(move |answer| script::reply(&op, &answer?))
    }

    /// As [`send`](Self::send), unless it is silent and has many removals to confirm. The others go on
    /// granting, so nothing else would slow the calls that add to those.
    pub(super) fn send_unless_behind(
        &self,
        request: &Request,
        op: &Op,
    ) -> impl Future<Output = StoreResult<Reply>> + Send + use<> {
        let is_behind = self.removals.len() >= AT_ONCE
            && (self.server.silent_since()).is_some_and(|since| since.elapsed() >= STRAGGLER);
        let reply = (!is_behind).then(|| self.send(request, op, Sending::PLAIN));
        let unsent = || Err(StoreError::not_applied("earlier requests have no reply"));
        OptionFuture::from(reply).map(move |reply| reply.unwrap_or_else(unsent))
    }
}

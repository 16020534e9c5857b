//! One of the servers, and the bound on what it may owe.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Either, err};
use tokio_util::task::TaskTracker;

use crate::batching::Sending;
use crate::script::{self, Request};
use crate::server::Server;
use lock_store::sync::Mutex;
use lock_store::{Op, Reply, StoreError, StoreResult};

/// A server that is failing, and has so many removals to confirm, is left out of new attempts.
const MANY: usize = 512;

#[derive(Clone)]
pub(super) struct Voter {
    pub(super) server: Server,
    /// Each clears it of one attempt, for as long as that takes.
    pub(super) removals: TaskTracker,
    /// Why the last request that ended has failed.
    failure: Arc<Mutex<Option<StoreError>>>,
}

impl Voter {
    pub(super) fn new(server: Server) -> Self {
        Self {
            server,
            removals: TaskTracker::new(),
            failure: Arc::default(),
        }
    }

    /// Sends `request` now, and reads the answer as the reply to `op`.
    pub(super) fn send(
        &self,
        request: &Request,
        op: &Op,
        sending: Sending,
    ) -> impl Future<Output = StoreResult<Reply>> + Send + use<> {
        let (answer, op) = (self.server.submit(request.clone(), sending), op.clone());
        let failure = self.failure.clone();
        let reply = answer.map(move |answer| script::reply(&op, &answer?));
        reply.inspect(move |reply| *failure.lock() = reply.as_ref().err().cloned())
    }

    /// As [`send`](Self::send), unless it is left out. The others go on granting, so nothing else
    /// would slow the calls that add to its removals.
    pub(super) fn send_unless_behind(
        &self,
        request: &Request,
        op: &Op,
    ) -> impl Future<Output = StoreResult<Reply>> + Send + use<> {
        let failure = self.failure.lock().clone();
        match failure.filter(|_| self.removals.len() >= MANY) {
            Some(failure) => Either::Left(err(StoreError::not_applied(failure))),
            None => Either::Right(self.send(request, op, Sending::PLAIN)),
        }
    }
}

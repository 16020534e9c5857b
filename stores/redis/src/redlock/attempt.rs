//! One try at getting a ticket onto a majority, and its removal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use tokio_util::sync::CancellationToken;

use super::quorum::gather;
use super::voter::Voter;
use crate::batching::Sending;
use crate::script::Request;
use lock_store::{
    DEFAULT_TIMEOUT, Fault, Op, Reply, StoreError, StoreResult, Ticket, leave_until_confirmed,
};

type Outcome<T> = Shared<BoxFuture<'static, StoreResult<T>>>;

pub(super) struct Attempt {
    /// Has an id of its own, so that the late removal of an earlier attempt cannot touch it.
    pub(super) ticket: Arc<Ticket>,
    /// Each server's reply to the `Enter`.
    pub(super) entered: Vec<Outcome<Reply>>,
    /// Set once a majority has it.
    pub(super) token: OnceLock<u64>,
    /// A reclaim may put it on any server, however late.
    pub(super) was_reclaimed: AtomicBool,
    left: OnceLock<Outcome<Vec<Reply>>>,
}

impl Attempt {
    pub(super) fn start(voters: &[Voter], of: &Ticket, number: u64, watch: bool) -> Arc<Self> {
        let ticket = Arc::new(Ticket {
            id: format!("{}.{number:x}", of.id).into(),
            key: of.key.clone(),
            owner: of.owner.clone(),
            ..*of
        });
        let op = Op::Enter {
            ticket: ticket.clone(),
            queue: false,
        };
        let request = match watch {
            true => Request::Watch(ticket.clone()),
            false => Request::Apply(op.clone()),
        };
        let enter = |voter: &Voter| voter.send_unless_behind(&request, &op);
        Arc::new(Self {
            entered: voters
                .iter()
                .map(|voter| enter(voter).boxed().shared())
                .collect(),
            ticket,
            token: OnceLock::new(),
            was_reclaimed: AtomicBool::new(false),
            left: OnceLock::new(),
        })
    }

    /// Removes an attempt that failed. Waits only for the servers that are known to have granted it.
    pub(super) async fn undo(&self, voters: &[Voter], closed: &CancellationToken) {
        let mut granted = Vec::new();
        for (voter, entered) in voters.iter().zip(&self.entered) {
            let removal = self.remove(voter, entered, None, closed);
            if let Some(Ok(Reply::Held { .. })) = entered.peek() {
                granted.push(removal);
            }
        }
        let _ = tokio::time::timeout(DEFAULT_TIMEOUT / 4, join_all(granted)).await;
    }

    /// Removes the ticket everywhere, and resolves once a majority has confirmed it. Each call
    /// waits for the same removal.
    pub(super) fn leave(
        &self,
        voters: &[Voter],
        keep_min_hold: bool,
        closed: &CancellationToken,
    ) -> Outcome<Vec<Reply>> {
        let start = || {
            let remove =
                |(voter, entered)| self.remove(voter, entered, Some(keep_min_hold), closed);
            let removals: Vec<_> = voters.iter().zip(&self.entered).map(remove).collect();
            let voters = voters.to_vec();
            let confirmed = async move { gather(&voters, removals, |_| true).await };
            confirmed.boxed().shared()
        };
        self.left.get_or_init(start).clone()
    }

    /// Starts a task that clears one server, and tries until it confirms.
    ///
    /// A release, which has `keep_min_hold`, succeeds only with the server's word: otherwise one that
    /// is down could make up the majority while a live one still has the ticket.
    fn remove(
        &self,
        voter: &Voter,
        entered: &Outcome<Reply>,
        keep_min_hold: Option<bool>,
        closed: &CancellationToken,
    ) -> BoxFuture<'static, StoreResult<Reply>> {
        let removals = &voter.removals;
        let (voter, entered, ticket) = (voter.clone(), entered.clone(), self.ticket.clone());
        let was_reclaimed = self.was_reclaimed.load(Relaxed);
        let removal = async move {
            let (may_be_there, unanswered) = match entered.await {
                Ok(reply) => (matches!(reply, Reply::Held { .. }), false),
                Err(error) => (
                    error.fault != Fault::NotApplied,
                    error.fault == Fault::Unknown,
                ),
            };
            let (may_be_there, unanswered) =
                (may_be_there || was_reclaimed, unanswered || was_reclaimed);
            if !may_be_there && keep_min_hold.is_none() {
                return Ok(Reply::Gone);
            }
            let op = Op::Leave {
                ticket,
                keep_min_hold: keep_min_hold.unwrap_or(false),
                unanswered,
            };
            let request = Request::Apply(op.clone());
            let leave = |patience| voter.send(&request, &op, Sending::within(patience));
            match may_be_there {
                true => leave_until_confirmed(leave).await,
                false => voter.send_unless_behind(&request, &op).await,
            }
        };
        let task = removals.spawn(closed.clone().run_until_cancelled_owned(removal));
        let stopped = || Err(StoreError::unknown("the locker was dropped"));
        task.map(move |ended| ended.ok().flatten().unwrap_or_else(stopped))
            .boxed()
    }
}

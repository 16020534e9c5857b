//! Redlock: a ticket counts while a majority of independent servers has it.
//!
//! There is no queue, because the servers would not agree on its order.

mod attempt;
mod quorum;
mod survey;
mod voter;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::attempt::Attempt;
use self::quorum::{gather, gather_within, majority};
use self::voter::Voter;
use super::batching::{AT_ONCE, Sending};
use super::script::Request;
use super::server::Server;
use super::subscriber::subscription;
use super::{Setup, inspect};
use lock_store::sync::LiveMap;
use lock_store::{
    DEFAULT_TIMEOUT, Diagnosis, Grace, Host, LockInfo, Mode, Op, Reply, Role, Store, StoreError,
    StoreResult, Subscription, Ticket, TicketId,
};

struct Redlock {
    voters: Vec<Voter>,
    subscriptions: Vec<Subscription>,
    setup: Arc<Setup>,
    /// The latest attempt of each ticket that may be on a server.
    attempts: LiveMap<TicketId, Arc<Attempt>>,
    attempts_made: AtomicU64,
    closed: CancellationToken,
}

pub(super) async fn connect(hosts: &[Host], setup: Arc<Setup>) -> StoreResult<Arc<dyn Store>> {
    let nodes = hosts
        .iter()
        .map(|host| Voter::new(Server::at(host, &setup)));
    let nodes = Vec::from_iter(nodes);
    let connecting = nodes.iter().map(|node| node.server.connect());
    let connecting: Vec<_> = connecting.collect();
    gather(&nodes, connecting, |_| false).await?;
    let subscribe = |node: &Voter| subscription(Arc::new(node.server.clone()), &setup);
    Ok(Arc::new(Redlock {
        subscriptions: nodes.iter().map(subscribe).collect(),
        voters: nodes,
        setup,
        attempts: LiveMap::default(),
        attempts_made: AtomicU64::new(0),
        closed: CancellationToken::new(),
    }))
}

fn tokens(replies: &[Reply]) -> impl Iterator<Item = u64> {
    replies.iter().filter_map(|reply| match reply {
        Reply::Held { token, .. } => Some(*token),
        _ => None,
    })
}

/// The replies of the servers that may have forgotten, as one: the youngest grace, and the longest.
fn recovering(replies: &[Reply], is_taken: bool) -> Option<Reply> {
    let graces = replies.iter().filter_map(|reply| match reply {
        Reply::Recovering { grace, .. } => Some(*grace),
        _ => None,
    });
    let grace = graces.reduce(|a, b| match (a.left.is_zero(), b.left.is_zero()) {
        (true, _) => b,
        (_, true) => a,
        _ => Grace {
            age: a.age.min(b.age),
            left: a.left.max(b.left),
        },
    })?;
    Some(Reply::Recovering { grace, is_taken })
}

impl Redlock {
    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.voters.iter().map(|voter| &voter.server)
    }

    fn is_held(&self, replies: &[Reply]) -> bool {
        tokens(replies).count() >= majority(&self.voters)
    }

    /// Whether too many servers have said no for the rest to make a majority.
    fn is_denied(&self, replies: &[Reply]) -> bool {
        replies.len() - tokens(replies).count() > self.voters.len() - majority(&self.voters)
    }

    /// Why a ticket got no majority, as far as that tells a waiter anything.
    fn refusal(&self, replies: &[Reply]) -> Option<Reply> {
        let held_for = replies.iter().filter_map(|reply| match reply {
            Reply::Blocked { held_for, .. } => Some(*held_for),
            _ => None,
        });
        let is_taken = |reply: &&Reply| matches!(reply, Reply::Recovering { is_taken: true, .. });
        let taken = held_for.clone().count() + replies.iter().filter(is_taken).count();
        let is_taken = taken > self.voters.len() - majority(&self.voters);
        match recovering(replies, is_taken) {
            None if is_taken => Some(Reply::Blocked {
                ahead: 1,
                pushed: false,
                time_left: None,
                held_for: held_for.min().unwrap_or_default(),
            }),
            recovering => recovering,
        }
    }

    fn broadcast(
        &self,
        op: &Op,
        sending: Sending,
    ) -> Vec<impl Future<Output = StoreResult<Reply>> + use<>> {
        let ask = |voter: &Voter| voter.send(&Request::Apply(op.clone()), op, sending);
        self.voters.iter().map(ask).collect()
    }

    async fn enter(&self, ticket: &Ticket, queue: bool) -> StoreResult<Reply> {
        // An earlier attempt that was cut short would stand in this one's way.
        self.leave(ticket, false).await?;
        let number = self.attempts_made.fetch_add(1, Relaxed);
        let attempt = Attempt::start(&self.voters, ticket, number, queue);
        let id = ticket.id.clone();
        self.attempts.lock().insert(id, attempt.clone());
        let reply = self.vote(&attempt, queue).await;
        if !matches!(reply, Ok(Reply::Held { .. })) {
            self.attempts.lock().remove(&ticket.id);
            attempt.undo(&self.voters, &self.closed).await;
            // A server wakes only the last waiter that it refused, so all of them poll too.
            let wanted = self.subscriptions.iter().filter(|_| queue);
            wanted.for_each(|subscription| _ = subscription.is_listening());
        }
        reply
    }

    /// If some servers grant the ticket but no majority, it is `Contested`.
    async fn vote(&self, attempt: &Attempt, queue: bool) -> StoreResult<Reply> {
        // A caller that tries once needs every answer to tell a split from a loss.
        let enough = |replies: &[Reply]| self.is_held(replies) || queue && self.is_denied(replies);
        let replies = gather(&self.voters, attempt.entered.clone(), enough).await?;
        let refusal = self.refusal(&replies);
        let is_closed = matches!(refusal, Some(Reply::Recovering { .. }));
        let lost = refusal.unwrap_or(Reply::BLOCKED);
        let token = match tokens(&replies).max() {
            Some(token) if self.is_held(&replies) => token,
            // The majority may be a holder's, and a waiter must not rest through its release.
            Some(_) if is_closed || queue && self.is_denied(&replies) => return Ok(lost),
            Some(_) => return Ok(Reply::Contested),
            None => return Ok(lost),
        };
        // Every later majority includes one of the servers whose mark this raises.
        let settle = Request::Settle(attempt.ticket.clone(), token);
        let renew = Op::Renew(attempt.ticket.clone());
        // A server that granted late may know of a holder in between, so its vote counts only if it
        // offered no larger token.
        let vote = |reply| match reply {
            Reply::Held { token: theirs, .. } if theirs == token => reply,
            _ => Reply::Gone,
        };
        let ask = |voter: &Voter| voter.send_unless_behind(&settle, &renew).map_ok(vote);
        let settling = Vec::from_iter(self.voters.iter().map(ask));
        let decided = |replies: &[Reply]| self.is_held(replies) || self.is_denied(replies);
        if !self.is_held(&gather(&self.voters, settling, decided).await?) {
            return Ok(Reply::Contested);
        }
        let (token, ttl) = (*attempt.token.get_or_init(|| token), attempt.ticket.ttl);
        Ok(Reply::Held { token, ttl })
    }

    /// Sends `op` for the attempt that holds the ticket.
    async fn extend(&self, ticket: &Ticket, mut op: Op, sending: Sending) -> StoreResult<Reply> {
        let (attempt, ttl) = (self.attempts.lock().get(&ticket.id).cloned(), ticket.ttl);
        if let (Some(attempt), Op::Reclaim { .. }) = (&attempt, &op) {
            attempt.was_reclaimed.store(true, Relaxed);
        }
        let won = attempt.and_then(|attempt| Some((attempt.ticket.clone(), *attempt.token.get()?)));
        let token = match (&mut op, won) {
            (
                Op::Renew(ticket) | Op::StartMinHold { ticket, .. } | Op::Reclaim { ticket, .. },
                Some(won),
            ) => {
                *ticket = won.0;
                won.1
            }
            // A stand-in, or the word that a holder has left.
            (Op::Reclaim { token, .. }, None) => *token,
            _ => return Ok(Reply::Gone),
        };
        let answers = self.broadcast(&op, sending);
        let answers: Vec<_> = answers.into_iter().map(FutureExt::shared).collect();
        let decided = |replies: &[Reply]| self.is_held(replies) || self.is_denied(replies);
        // No caller waits for this, and the slowest server may be the one that saves the lease.
        let limit = self.setup.context.timeouts.request;
        gather_within(limit, &self.voters, answers.clone(), decided).await?;
        // Or the one that has forgotten, and would vote for a rival after its grace.
        let rest = join_all(answers.iter().cloned());
        let _ = timeout((ttl / 30).min(DEFAULT_TIMEOUT / 8), rest).await;
        let replies: Vec<_> = answers
            .iter()
            .filter_map(|answer| answer.peek()?.clone().ok())
            .collect();
        if replies.contains(&Reply::Revoked) {
            Ok(Reply::Revoked)
        } else if let Some(reply) = recovering(&replies, false) {
            Ok(reply)
        } else if self.is_held(&replies) && tokens(&replies).any(|theirs| theirs == token) {
            Ok(Reply::Held { token, ttl })
        } else if decided(&replies) {
            Ok(Reply::Gone)
        } else {
            let causes = self
                .voters
                .iter()
                .zip(&answers)
                .filter_map(|(voter, answer)| {
                    let cause = match answer.peek() {
                        Some(answer) => answer.as_ref().err()?.to_string(),
                        None => "no reply yet".into(),
                    };
                    Some(format!("{}: {cause}", voter.server.address()))
                });
            Err(StoreError::unknown(format!(
                "too few of the servers that have the ticket are usable ({})",
                Vec::from_iter(causes).join("; ")
            )))
        }
    }

    async fn leave(&self, ticket: &Ticket, keep_min_hold: bool) -> StoreResult<Reply> {
        let Some(attempt) = self.attempts.lock().get(&ticket.id).cloned() else {
            return Ok(Reply::Left);
        };
        let left = attempt.leave(&self.voters, keep_min_hold, &self.closed);
        let left = left.await;
        let mut attempts = self.attempts.lock();
        let latest = attempts.get(&ticket.id);
        if latest.is_some_and(|latest| Arc::ptr_eq(latest, &attempt)) {
            attempts.remove(&ticket.id);
        }
        // Each server that has it was asked until it refused, and another try would find no attempt.
        let replies = left.map_err(|error| match attempt.token.get() {
            Some(_) => StoreError::refused(error),
            None => error,
        })?;
        let is_gone = replies.iter().all(|reply| *reply == Reply::Gone);
        Ok(recovering(&replies, false).unwrap_or(if is_gone { Reply::Gone } else { Reply::Left }))
    }

    async fn revoke(&self, op: Op) -> StoreResult<Reply> {
        let answers = self.broadcast(&op, Sending::PLAIN);
        let replies = gather(&self.voters, answers, |_| false).await?;
        Ok(if replies.contains(&Reply::Revoked) {
            Reply::Revoked
        } else {
            Reply::Gone
        })
    }
}

impl Store for Redlock {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        let sending = Sending::within(patience);
        async move {
            match op {
                Op::Enter { ticket, queue } => self.enter(&ticket, queue).await,
                Op::Renew(ref ticket)
                | Op::StartMinHold { ref ticket, .. }
                | Op::Reclaim { ref ticket, .. } => self.extend(ticket, op.clone(), sending).await,
                Op::Leave {
                    ticket,
                    keep_min_hold,
                    ..
                } => self.leave(&ticket, keep_min_hold).await,
                // Racers with one pass could split the servers among them, so that none has the key.
                Op::Replace { .. } => Err(lock_store::no_hand_over()),
                Op::Revoke { .. } => self.revoke(op).await,
            }
        }
        .boxed()
    }

    fn ping(&self, unused: Arc<Ticket>) -> BoxFuture<'_, StoreResult<()>> {
        let holders = |voter| inspect::describe(voter, unused.key.clone(), Role::Holder);
        let answers: Vec<_> = self.servers().map(holders).collect();
        gather(&self.voters, answers, |_| true).map_ok(drop).boxed()
    }

    fn at_once(&self) -> usize {
        AT_ONCE
    }

    fn epochs(&self) -> usize {
        (!self.setup.context.best_effort).into()
    }

    fn describe<'a>(
        &'a self,
        key: &'a str,
        role: Role,
    ) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        let holders = |voter| inspect::describe(voter, key.into(), role);
        self.agreed(self.servers().map(holders).collect()).boxed()
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        let list = |voter| inspect::list(voter, &self.setup, prefix);
        self.agreed(self.servers().map(list).collect()).boxed()
    }

    fn supports(&self, mode: Mode, _min_hold: bool) -> StoreResult<()> {
        match mode {
            // Majorities that overlap in pairs can together admit more holders than the count.
            Mode::Permits(_) => Err(StoreError::unsupported(
                "Redlock cannot count `permits`: use one Redis server, Sentinel or Cluster",
            )),
            _ => Ok(()),
        }
    }

    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        let without_results = |found| Diagnosis {
            loses_results: Some(lock_store::note::unsupported().to_string()),
            ..found
        };
        self.diagnosis().map(without_results).map(Ok).boxed()
    }
}

impl Drop for Redlock {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

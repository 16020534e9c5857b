//! Redlock: a ticket counts while a majority of independent servers has it.
//!
//! There is no queue, because the servers would not agree on its order.

mod attempt;
mod quorum;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::attempt::Attempt;
use self::quorum::{gather, majority, send};
use super::lane::Sending;
use super::node::Node;
use super::script::Request;
use super::subscriber::Subscriber;
use super::{Setup, inspect};
use crate::store::{
    Diagnosis, Host, Op, ROUND_TRIP, Reply, Store, StoreError, StoreResult, Ticket, Warning,
};
use crate::sync::Mutex;
use crate::{LockInfo, Mode};

struct Redlock {
    voters: Vec<Node>,
    subscribers: Vec<Subscriber>,
    setup: Arc<Setup>,
    /// The latest attempt of each ticket that may be on a server.
    attempts: Arc<Mutex<HashMap<Box<str>, Arc<Attempt>>>>,
    attempts_made: AtomicU64,
    closed: CancellationToken,
}

pub(super) async fn connect(hosts: &[Host], setup: Arc<Setup>) -> StoreResult<Arc<dyn Store>> {
    let nodes = hosts.iter().map(|host| Node::at(host, &setup));
    let nodes = nodes.collect::<StoreResult<Vec<_>>>()?;
    let connecting = nodes
        .iter()
        .map(|node| async move { node.connect().await.map(|()| node.clone()) });
    let connecting: Vec<_> = connecting.collect();
    inspect::warn_of_eviction(&gather(&nodes, connecting, |_| false).await?).await;
    let subscriber = |node| Subscriber::new(Arc::new(node), setup.clone());
    Ok(Arc::new(Redlock {
        subscribers: nodes.iter().cloned().map(subscriber).collect(),
        voters: nodes,
        setup,
        attempts: Arc::default(),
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

impl Redlock {
    fn is_held(&self, replies: &[Reply]) -> bool {
        tokens(replies).count() >= majority(&self.voters)
    }

    /// Whether too many servers have said no for the rest to make a majority.
    fn is_denied(&self, replies: &[Reply]) -> bool {
        replies.len() - tokens(replies).count() > self.voters.len() - majority(&self.voters)
    }

    fn broadcast(
        &self,
        request: &Request,
        op: &Op,
        sending: Sending,
    ) -> Vec<impl Future<Output = StoreResult<Reply>> + use<>> {
        let ask = |voter: &Node| send(voter, request, op, sending);
        self.voters.iter().map(ask).collect()
    }

    async fn enter(&self, ticket: &Ticket, queue: bool) -> StoreResult<Reply> {
        // An earlier attempt that was cut short would stand in this one's way.
        self.leave(ticket, false).await?;
        let number = self.attempts_made.fetch_add(1, Relaxed);
        let attempt = Attempt::start(&self.voters, ticket, number, queue);
        self.attempts
            .lock()
            .insert(ticket.id.clone(), attempt.clone());
        let reply = self.vote(&attempt).await;
        if !matches!(reply, Ok(Reply::Held { .. })) {
            self.attempts.lock().remove(&ticket.id);
            attempt.undo(&self.voters, &self.closed).await;
        }
        if queue && matches!(reply, Ok(Reply::Blocked { .. })) {
            for subscriber in &self.subscribers {
                subscriber.listen();
            }
        }
        reply
    }

    async fn vote(&self, attempt: &Attempt) -> StoreResult<Reply> {
        // A server wakes only the last waiter that it refused, so all of them poll too.
        let blocked = Reply::Blocked {
            ahead: 1,
            pushed: false,
            time_left: None,
        };
        let decided = |replies: &[Reply]| self.is_held(replies) || self.is_denied(replies);
        let replies = gather(&self.voters, attempt.entered.clone(), decided).await?;
        let Some(token) = tokens(&replies).max().filter(|_| self.is_held(&replies)) else {
            return Ok(blocked);
        };
        // Every later majority includes one of the servers whose mark this raises.
        let settle = Request::Settle(attempt.ticket.clone(), token);
        let renew = Op::Renew(attempt.ticket.clone());
        let settling = self.broadcast(&settle, &renew, Sending::PLAIN);
        if !self.is_held(&gather(&self.voters, settling, decided).await?) {
            return Ok(blocked);
        }
        Ok(Reply::Held {
            token: *attempt.token.get_or_init(|| token),
            ttl: attempt.ticket.ttl,
        })
    }

    fn extend(
        &self,
        ticket: &Ticket,
        min_hold: Option<Duration>,
        sending: Sending,
    ) -> impl Future<Output = StoreResult<Reply>> + use<'_> {
        let (attempt, ttl) = (self.attempts.lock().get(&ticket.id).cloned(), ticket.ttl);
        let sent = attempt.and_then(|attempt| {
            let (ticket, token) = (attempt.ticket.clone(), *attempt.token.get()?);
            let op = match min_hold {
                Some(min_hold) => Op::Bind { ticket, min_hold },
                None => Op::Renew(ticket),
            };
            Some((
                token,
                self.broadcast(&Request::Apply(op.clone()), &op, sending),
            ))
        });
        async move {
            let Some((token, answers)) = sent else {
                return Ok(Reply::Gone);
            };
            let decided = |replies: &[Reply]| self.is_held(replies) || self.is_denied(replies);
            let replies = gather(&self.voters, answers, decided).await?;
            if replies.contains(&Reply::Revoked) {
                Ok(Reply::Revoked)
            } else if self.is_held(&replies) && tokens(&replies).any(|theirs| theirs == token) {
                Ok(Reply::Held { token, ttl })
            } else if decided(&replies) {
                Ok(Reply::Gone)
            } else {
                Err(StoreError::unknown(
                    "too few of the servers that have the ticket answer",
                ))
            }
        }
    }

    async fn leave(&self, ticket: &Ticket, keep_min_hold: bool) -> StoreResult<Reply> {
        let Some(attempt) = self.attempts.lock().get(&ticket.id).cloned() else {
            return Ok(Reply::Gone);
        };
        let left = attempt.leave(&self.voters, keep_min_hold, &self.closed);
        // A task, so that the attempt is forgotten even if the engine stops asking.
        let (attempts, id) = (self.attempts.clone(), ticket.id.clone());
        let forgotten = tokio::spawn(left.inspect(move |_| {
            let mut attempts = attempts.lock();
            if attempts
                .get(&id)
                .is_some_and(|latest| Arc::ptr_eq(latest, &attempt))
            {
                attempts.remove(&id);
            }
            if attempts.capacity() > 8 * attempts.len() + 64 {
                attempts.shrink_to_fit();
            }
        }));
        forgotten
            .await
            .map_err(StoreError::unknown)?
            .map(|()| Reply::Gone)
    }

    async fn revoke(&self, op: Op) -> StoreResult<Reply> {
        let answers = self.broadcast(&Request::Apply(op.clone()), &op, Sending::PLAIN);
        let replies = gather(&self.voters, answers, |_| false).await?;
        Ok(if replies.contains(&Reply::Revoked) {
            Reply::Revoked
        } else {
            Reply::Gone
        })
    }

    async fn holders(&self, prefix: &str) -> StoreResult<Vec<LockInfo>> {
        let lists = self
            .voters
            .iter()
            .map(|voter| inspect::list(voter, &self.setup, prefix));
        let lists = gather(&self.voters, lists.collect::<Vec<_>>(), |_| false).await?;
        let unheard = self.voters.len() - lists.len();
        let mut copies = HashMap::<_, Vec<_>>::new();
        for (id, info) in lists.into_iter().flatten() {
            copies.entry((id, info.key.clone())).or_default().push(info);
        }
        let held = copies
            .into_values()
            .filter(|copies| copies.len() + unheard >= majority(&self.voters));
        Ok(held
            .filter_map(|copies| copies.into_iter().next())
            .collect())
    }

    async fn diagnosis(&self) -> Diagnosis {
        let each = self.voters.iter().map(|voter| {
            // The engine allows one round trip for the whole, and a silent server is a finding.
            let diagnosis = timeout(ROUND_TRIP * 3 / 4, inspect::diagnose(voter, &self.setup));
            diagnosis.map(|ended| ended.unwrap_or_else(|_| Err(StoreError::unknown("no reply"))))
        });
        let (mut all, mut run_ids) = (Diagnosis::default(), HashSet::new());
        for (voter, diagnosis) in self
            .voters
            .iter()
            .zip(join_all(each.collect::<Vec<_>>()).await)
        {
            let address = voter.address();
            match diagnosis {
                Ok((one, run_id)) => {
                    all = inspect::merge(all, one);
                    all.warnings.extend(run_id.is_some_and(|id| !run_ids.insert(id)).then(|| Warning {
                        problem: format!("{address} is another name for a listed server, which so votes twice"),
                        fix: "list independent servers, each once".into(),
                    }));
                }
                Err(error) => all.warnings.push(Warning {
                    problem: format!("the server at {address} is not usable ({error})"),
                    fix: "bring it back before another one fails".into(),
                }),
            }
        }
        all
    }
}

impl Store for Redlock {
    fn apply(&self, op: Op) -> BoxFuture<'_, StoreResult<Reply>> {
        async move {
            match op {
                Op::Enter { ticket, queue } => self.enter(&ticket, queue).await,
                Op::Renew(ticket) => self.extend(&ticket, None, Sending::PLAIN).await,
                Op::Bind { ticket, min_hold } => {
                    self.extend(&ticket, Some(min_hold), Sending::PLAIN).await
                }
                Op::Leave {
                    ticket,
                    keep_min_hold,
                    ..
                } => self.leave(&ticket, keep_min_hold).await,
                Op::Revoke { .. } => self.revoke(op).await,
            }
        }
        .boxed()
    }

    fn renew(
        &self,
        tickets: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
        let renewals = tickets.into_iter().enumerate().map(|(index, ticket)| {
            let reply = self.extend(&ticket, None, Sending::within(patience));
            reply.map(move |reply| (index, reply))
        });
        renewals.collect::<FuturesUnordered<_>>().boxed()
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.holders(prefix).boxed()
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
        self.diagnosis().map(Ok).boxed()
    }
}

impl Drop for Redlock {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

//! The operations, as etcd requests on one connection.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use tokio::time::Instant;

use super::entering::Entering;
use super::parts::Ops;
use super::queue::{self, HOLD, Queue, StoredKey, Value};
use super::renewal::renew;
use super::tickets::{Held, State};
use super::watch::Watcher;
use super::wire::{Compare, Grant, KeepAlive, Put, Range, Step, Txn};
use lock_store::sync::Mutex;
use lock_store::{Op, Reply, StoreError, StoreResult, Ticket};

const RESTORED: &str = "etcd has a ticket again that had left, as after a restore from a snapshot";

impl Ops<'_> {
    pub(crate) async fn apply(self, op: Op) -> StoreResult<Reply> {
        match op {
            Op::Enter { ticket, queue } => self.enter(&ticket, queue).await,
            Op::Renew(ticket) => Ok(self.renew(&ticket).await?.0),
            Op::StartMinHold { ticket, min_hold } => self.bind(&ticket, min_hold).await,
            Op::Reclaim { .. } => Ok(Reply::Gone),
            Op::Replace { .. } => Err(lock_store::no_hand_over()),
            Op::Leave {
                ticket,
                keep_min_hold,
                ..
            } => self.withdraw(&ticket, keep_min_hold).await,
            Op::Revoke { key, force } => self.revoke(&key, force).await,
        }
    }

    /// Reads the queue and writes the ticket as its turn requires, until the two agree.
    async fn enter(&self, ticket: &Arc<Ticket>, may_wait: bool) -> StoreResult<Reply> {
        let state = self.tickets.state(ticket);
        let folder = Range::prefix(&queue::folder(self.context, &ticket.key));
        let name = state.lock().name;
        let path = queue::path(self.context, ticket, name);
        let mut entering = Entering {
            ops: self,
            ticket,
            state: &state,
            path: &path,
            folder: &folder,
            fresh: Vec::new(),
        };
        let is_new = state.lock().leases.is_empty();
        let has_waited = state.lock().waiting.is_some();
        // Repeating the first write confirms an unanswered grant in two round trips.
        let mut queue = if !has_waited {
            entering
                .write(true, Compare::created_at(folder.clone(), 0))
                .await?
        } else {
            try_join(self.keep_place(ticket, &state), self.read(folder.clone()))
                .await?
                .1
        };
        loop {
            let mine = queue.find(&path);
            if let Some(lease) = mine.map(|mine| mine.kv.lease)
                && !state.lock().leases.iter().any(|&(_, own)| own == lease)
            {
                self.connection.revoke(lease).await?;
                return Err(StoreError::unknown(RESTORED));
            }
            let verdict = queue.verdict(ticket, &path);
            let is_turn = match verdict {
                Reply::Held { .. } => true,
                Reply::Blocked { .. } if may_wait => false,
                refusal if is_new && mine.is_none() => {
                    self.discard(ticket, &state);
                    return Ok(without_time(refusal, false));
                }
                refusal => {
                    self.withdraw(ticket, false).await?;
                    return Ok(without_time(refusal, false));
                }
            };
            let Some(mine) = mine.filter(|mine| mine.granted().is_some() == is_turn) else {
                let seen = mine.map_or(0, |mine| mine.kv.mod_revision);
                let unchanged = Compare::changed_at(Range::key(&*path), seen);
                queue = entering.write(is_turn, unchanged).await?;
                continue;
            };
            if !is_turn {
                let range = queue.obstacle(ticket.mode, &path).unwrap_or(folder.clone());
                self.wait(ticket, &state, mine.kv.lease, range, queue.revision);
                return Ok(without_time(verdict, true));
            }
            {
                let mut state = state.lock();
                state.held = Some(Held {
                    name,
                    lease: mine.kv.lease,
                    token: mine.token(),
                });
                (state.waiting, state.watcher) = (None, None);
            }
            let fresh = entering
                .fresh
                .iter()
                .find(|(_, lease)| lease.id == mine.kv.lease);
            return match fresh {
                Some((_, lease)) => Ok(super::renewal::reply(mine, lease)),
                // An earlier try wrote the grant, or the leader has changed.
                None => Ok(self.renew(ticket).await?.0),
            };
        }
    }

    /// A place needs no quorum: if its lease ends early, the ticket queues again.
    async fn keep_place(&self, ticket: &Ticket, state: &Mutex<State>) -> StoreResult<()> {
        let waiting = state.lock().waiting;
        let due = waiting.filter(|(_, since)| since.elapsed() >= ticket.waiting_ttl() / 6);
        if let Some((lease, _)) = due {
            let sent = Instant::now();
            self.connection.call(KeepAlive { lease }).await?;
            state.lock().waiting = Some((lease, sent));
        }
        Ok(())
    }

    fn wait(
        &self,
        ticket: &Arc<Ticket>,
        state: &Mutex<State>,
        lease: i64,
        range: Range,
        revision: i64,
    ) {
        let mut state = state.lock();
        if state.waiting.is_none_or(|(known, _)| known != lease) {
            state.waiting = Some((lease, Instant::now()));
        }
        let watcher = state.watcher.as_ref();
        if !watcher.is_some_and(|watcher| watcher.covers(&self.connection, &range)) {
            let wakeups = &self.context.wakeups;
            state.watcher = Some(Watcher::start(
                &self.connection,
                range,
                revision,
                ticket,
                wakeups,
            ));
        }
    }

    async fn renew(&self, ticket: &Arc<Ticket>) -> StoreResult<super::renewal::Renewed> {
        let renewed = renew(self, std::slice::from_ref(ticket)).await?.pop();
        Ok(renewed.unwrap_or((Reply::Gone, None)))
    }

    async fn bind(&self, ticket: &Arc<Ticket>, min_hold: Duration) -> StoreResult<Reply> {
        let grant = self.connection.call(Grant::of(min_hold));
        let ((reply, node), lease) = try_join(self.renew(ticket), grant).await?;
        self.tickets.state(ticket).lock().holds.push(lease.id);
        let (Reply::Held { .. }, Some(node)) = (reply, node) else {
            return Ok(reply);
        };
        let mut value = Value::new(ticket, node.granted().and_then(|value| value.since));
        value.token = Some(node.token());
        let put = Put {
            key: [&node.kv.key[..], HOLD.as_bytes()].concat(),
            value: value.encode(),
            lease: lease.id,
            keep_lease: false,
        };
        let txn = Txn {
            when: Some(Compare::changed_at(
                Range::key(node.kv.key),
                node.kv.mod_revision,
            )),
            then: vec![Step::put(put)],
            otherwise: Vec::new(),
        };
        // Only a revocation or its end changes a granted ticket.
        let bound = self.connection.call(txn).await?.succeeded;
        Ok(if bound { reply } else { Reply::Gone })
    }

    async fn withdraw(&self, ticket: &Arc<Ticket>, keep_min_hold: bool) -> StoreResult<Reply> {
        let leases = {
            let state = self.tickets.state(ticket);
            let mut state = state.lock();
            (state.watcher, state.held) = (None, None);
            let holds = if keep_min_hold { &[] } else { &state.holds[..] };
            let leases = state.leases.iter().map(|(_, lease)| lease);
            leases.chain(holds).copied().collect::<Vec<_>>()
        };
        let revoke = |lease| self.connection.revoke(lease);
        let found = try_join_all(leases.into_iter().map(revoke)).await?;
        self.tickets.forget(ticket);
        let is_gone = !found.is_empty() && !found.contains(&true);
        Ok(if is_gone { Reply::Gone } else { Reply::Left })
    }

    /// For a ticket that was never written. Its leases hold nothing, so nobody waits for their end.
    fn discard(&self, ticket: &Ticket, state: &Mutex<State>) {
        for (_, lease) in state.lock().leases.drain(..) {
            let (connection, timeouts) = (self.connection.clone(), self.context.timeouts);
            tokio::spawn(async move { timeouts.timed(connection.revoke(lease)).await });
        }
        self.tickets.forget(ticket);
    }

    async fn revoke(&self, key: &str, force: bool) -> StoreResult<Reply> {
        let queue = self
            .read(Range::prefix(&queue::folder(self.context, key)))
            .await?;
        let (mut ends, mut leases) = (Vec::new(), Vec::new());
        for place in queue.places() {
            if let Some(value) = place[0].granted() {
                leases.extend(place.iter().map(|node| node.kv.lease).filter(|_| force));
                ends.push(self.end_grant(&place[0], value.clone(), force));
            }
        }
        let none = try_join_all(ends).await?.is_empty();
        // So the holder's release finds out.
        try_join_all(leases.into_iter().map(|it| self.connection.revoke(it))).await?;
        Ok(if none { Reply::Gone } else { Reply::Revoked })
    }

    /// Ends a ticket and its hold, but not those of a later ticket with its name.
    async fn end_grant(&self, node: &StoredKey, mut value: Value, force: bool) -> StoreResult<()> {
        let key = &node.kv.key;
        let key = key.strip_suffix(HOLD.as_bytes()).unwrap_or(key);
        let hold = Range::key([key, HOLD.as_bytes()].concat());
        value.revoked = true;
        let end_ticket = match force {
            true => Step::delete(Range::key(key)),
            false => Step::put(Put {
                key: key.into(),
                value: value.encode(),
                lease: 0,
                keep_lease: true,
            }),
        };
        let txn = Txn {
            when: Some(Compare::created_at(Range::key(key), node.token())),
            then: vec![end_ticket, Step::delete(hold.clone())],
            otherwise: vec![Step::read(hold.clone())],
        };
        let last = self.connection.call(txn).await?.steps.pop();
        let remaining = last.and_then(|step| step.read?.kvs.pop());
        if remaining.is_some_and(|kv| StoredKey::new(kv).token() == node.token()) {
            let txn = Txn {
                then: vec![Step::delete(hold)],
                ..Txn::default()
            };
            self.connection.call(txn).await?;
        }
        Ok(())
    }

    async fn read(&self, folder: Range) -> StoreResult<Queue> {
        let read = self.connection.call(folder).await?;
        Ok(Queue::new(read.kvs, read.header.revision))
    }
}

fn without_time(verdict: Reply, pushed: bool) -> Reply {
    match verdict {
        Reply::Blocked { ahead, .. } => Reply::Blocked {
            ahead,
            pushed,
            time_left: None,
            held_for: Duration::ZERO,
        },
        reply => reply,
    }
}

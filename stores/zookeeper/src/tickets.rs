//! `Enter`, `Renew` and `Leave`, on the session that owns the ticket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};

use super::connection::Connection;
use super::create::Created;
use super::layout::{Data, Place, blockers};
use super::owned_nodes::{Fate, remove};
use super::session::{Entry, Session, Stored};
use super::wire::{self, Code};
use lock_store::{Reply, StoreError, StoreResult, Ticket, clock};

/// A waiter for one of more permits than this polls, and does not watch each holder.
const MOST_WATCHES: usize = 64;

impl Stored {
    fn index_in(&self, queue: &[Place]) -> Option<usize> {
        let name = self.path.rsplit('/').next()?;
        queue.iter().rposition(|place| place.name == name)
    }
}

/// What a write proves about the session if it succeeds. It is taken before the write is sent.
#[derive(Clone, Copy)]
struct Promise {
    ttl: Duration,
    timeout: Duration,
    /// Whether a second write would prove much more, as it does when the session has been idle.
    behind: bool,
}

impl Promise {
    fn of(connection: &Connection) -> Self {
        let (lives_until, behind) = connection.lives_until();
        Self {
            ttl: lives_until.saturating_duration_since(clock::now()),
            timeout: connection.timeout,
            behind,
        }
    }

    fn expiry(self, ticket: &Ticket) -> Instant {
        clock::now() + self.timeout.max(ticket.ttl)
    }
}

impl Session {
    fn stored(&self, ticket: &Ticket) -> Option<Stored> {
        Some(self.tickets.lock().get(&ticket.id)?.stored.clone())
    }

    /// Keeps the ticket for another ttl, unless it has left or expired in the meantime.
    fn extend(&self, ticket: &Ticket, promise: Promise, version: i32) -> Reply {
        let mut tickets = self.tickets.lock();
        let Some(entry) = tickets.get_mut(&ticket.id) else {
            return Reply::Gone;
        };
        (entry.expires, entry.stored.version) = (promise.expiry(ticket), version);
        Reply::Held {
            token: entry.stored.token,
            ttl: promise.ttl,
        }
    }

    /// Grants a ticket whose write has just succeeded.
    async fn grant(&self, ticket: &Ticket, promise: Promise, version: i32) -> StoreResult<Reply> {
        match self.extend(ticket, promise, version) {
            Reply::Held { .. } if promise.behind => {
                self.renew_one(ticket).await.map_err(left_behind)
            }
            reply => Ok(reply),
        }
    }

    pub(crate) async fn enter(
        &self,
        connection: &Connection,
        ticket: &Ticket,
        queue: bool,
    ) -> StoreResult<Reply> {
        let folder: Arc<str> = self.shared.layout.folder(&ticket.key).into();
        let promise = Promise::of(connection);
        let known = self.stored(ticket);
        let is_new = known.is_none();
        let (stored, children) = match known {
            Some(stored) => (stored, connection.send(wire::children(&folder)).await?),
            None => {
                let created = self.create(connection, ticket, &folder).await?;
                let Created {
                    node,
                    path,
                    token,
                    children,
                } = created;
                let stored = Stored {
                    path: path.into(),
                    token,
                    version: 0,
                };
                let entry = Entry {
                    node,
                    stored: stored.clone(),
                    expires: promise.expiry(ticket),
                };
                self.tickets.lock().insert(ticket.id.clone(), entry);
                (stored, children)
            }
        };
        let places = self
            .nodes
            .without_strays(connection, &folder, children)
            .await?;
        let Some(index) = stored.index_in(&places) else {
            return Ok(Reply::Gone);
        };
        let blockers = blockers(&places[..index], ticket.mode);
        let blocked = |pushed| Reply::Blocked {
            ahead: index + 1 - blockers.len(),
            pushed,
            time_left: None,
            held_for: Duration::ZERO,
        };
        if blockers.is_empty() && is_new {
            self.grant(ticket, promise, stored.version).await
        } else if blockers.is_empty() {
            self.take_turn(connection, ticket, &stored).await
        } else if !queue {
            self.leave(ticket).await.map_err(left_behind)?;
            Ok(blocked(false))
        } else {
            self.extend(ticket, promise, stored.version);
            Ok(blocked(
                self.watch(connection, ticket, &folder, blockers).await?,
            ))
        }
    }

    /// Grants a ticket that has waited. A read could come from a server that is cut off, so this takes
    /// a write, which also dates the grant for listings.
    async fn take_turn(
        &self,
        connection: &Connection,
        ticket: &Ticket,
        stored: &Stored,
    ) -> StoreResult<Reply> {
        let (promise, data, path) = (
            Promise::of(connection),
            Data::of(ticket).encode(),
            &*stored.path,
        );
        let written = connection.send(wire::set(path, &data, stored.version));
        let read = connection.send(wire::get(path, false));
        match (written.await?, read.await?) {
            (Err(Code::NO_NODE), _) | (_, Err(Code::NO_NODE)) => Ok(Reply::Gone),
            // Another version with the same data is our own earlier write, whose reply was lost.
            (Ok(()) | Err(Code::BAD_VERSION), Ok((found, stat))) => match found == data {
                true => self.grant(ticket, promise, stat.version).await,
                false => Ok(Reply::Revoked),
            },
            (Err(code), _) | (_, Err(code)) => Err(code.at(path)),
        }
    }

    /// Returns whether the ticket is sure to be woken when one of its blockers goes.
    async fn watch(
        &self,
        connection: &Connection,
        ticket: &Ticket,
        folder: &str,
        blockers: &[Place],
    ) -> StoreResult<bool> {
        if blockers.len() > MOST_WATCHES {
            return Ok(false);
        }
        let paths = blockers
            .iter()
            .map(|place| format!("{folder}/{}", place.name));
        let unwatched: Vec<_> = {
            let tickets = self.tickets.lock();
            let waiting = |id: &str| tickets.contains_key(id);
            paths
                .filter(|path| connection.subscribe(path, &ticket.id, waiting))
                .collect()
        };
        let reads = unwatched
            .iter()
            .map(|path| connection.send(wire::get(path, true)));
        let mut pushed = true;
        for (path, read) in unwatched.iter().zip(try_join_all(reads).await?) {
            match read {
                Ok(_) => {}
                Err(Code::NO_NODE) => connection.fire(path, &self.shared.wakeups),
                Err(_) => {
                    connection.unsubscribe(path);
                    pushed = false;
                }
            }
        }
        Ok(pushed)
    }

    /// Renews tickets with one write. Only if one of them has ended does each get its own.
    pub(crate) async fn renew(&self, tickets: &[Arc<Ticket>]) -> Vec<StoreResult<Reply>> {
        if tickets.len() > 1
            && let Some(stored) = tickets
                .iter()
                .map(|ticket| self.stored(ticket))
                .collect::<Option<Vec<_>>>()
        {
            match self.check(&stored).await {
                Ok(Ok(promise)) => {
                    let extend = |(ticket, stored): (&Arc<Ticket>, &Stored)| {
                        Ok(self.extend(ticket, promise, stored.version))
                    };
                    return tickets.iter().zip(&stored).map(extend).collect();
                }
                Ok(Err(_)) => {}
                Err(error) => return vec![Err(error); tickets.len()],
            }
        }
        join_all(tickets.iter().map(|ticket| self.renew_one(ticket))).await
    }

    pub(crate) async fn renew_one(&self, ticket: &Ticket) -> StoreResult<Reply> {
        let Some(stored) = self.stored(ticket) else {
            return Ok(Reply::Gone);
        };
        match self.check(std::slice::from_ref(&stored)).await? {
            Ok(promise) => Ok(self.extend(ticket, promise, stored.version)),
            Err(Code::NO_NODE) => Ok(Reply::Gone),
            Err(Code::BAD_VERSION) => Ok(Reply::Revoked),
            Err(code) => Err(code.at(&stored.path)),
        }
    }

    async fn check(&self, nodes: &[Stored]) -> StoreResult<wire::Answer<Promise>> {
        let connection = self.connection().await?;
        let check = async || {
            let promise = Promise::of(&connection);
            let check = wire::check(nodes.iter().map(|node| (&*node.path, node.version)));
            Ok(connection.send(check).await?.map(|()| promise))
        };
        match check().await {
            Ok(Ok(promise)) if promise.behind => check().await,
            checked => checked,
        }
    }

    /// From the first poll on, `OwnedNodes` sees to the node's deletion even if this fails.
    /// Returns whether the ticket's node turned out to be gone already.
    pub(crate) async fn leave(&self, ticket: &Ticket) -> StoreResult<bool> {
        let entry = self.tickets.lock().remove(&ticket.id);
        let connection = match self.connection().await {
            Err(_) if self.is_over() => return Ok(false),
            connection => connection?,
        };
        let Some(mut entry) = entry else {
            // Its create, or an earlier delete, went unconfirmed.
            return self
                .nodes
                .sweep(&connection, &self.shared.layout.folder(&ticket.key))
                .await
                .map(|()| false);
        };
        let was_there = remove(&connection, &entry.stored.path).await?;
        entry.node.fate = Fate::Absent;
        Ok(!was_there)
    }
}

/// A failure after a node was made is never one that "did not apply".
fn left_behind(error: StoreError) -> StoreError {
    if error.is_transient() {
        StoreError::unknown(error)
    } else {
        error
    }
}

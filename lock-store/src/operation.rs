//! What the engine asks of a store, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use crate::{Mode, StoreError};

/// The id of the ticket that keeps a key closed for holders that the store has forgotten.
pub const STAND_IN: &str = "0";

/// Up to 23 bytes need no allocation, which covers a locker's first hundred million tickets.
pub type TicketId = smol_str::SmolStr;

/// Half the size of an `Arc<str>`. A process may have a million tickets.
pub type Owner = arcstr::ArcStr;

/// One request for one key, waiting or granted.
#[derive(Clone, Debug)]
pub struct Ticket {
    /// The locker's [`Context::client`](crate::Context::client) and up to 16 more hex digits, or the digest
    /// of a pass. Never used twice for one key.
    pub id: TicketId,
    /// Any text of 1 to 1,024 bytes, without the namespace.
    pub key: Arc<str>,
    /// Any text of at most 256 bytes.
    pub owner: Owner,
    pub mode: Mode,
    pub ttl: Duration,
}

impl Ticket {
    /// How long the ticket keeps its place in the queue without another `Enter`.
    pub fn waiting_ttl(&self) -> Duration {
        self.ttl.min(Duration::from_secs(3))
    }

    /// The ticket that says in a grace that this one has left. It holds the key for `ttl`.
    pub fn farewell(&self, ttl: Duration) -> Self {
        let id = format!("{}.", self.id).into();
        Self {
            id,
            ttl,
            ..self.clone()
        }
    }

    pub(crate) fn is_farewell(&self) -> bool {
        self.id.ends_with('.')
    }

    /// The reclaim that keeps this ticket's key closed for `ttl`, or until its holder is back.
    pub fn stand_in(&self, ttl: Duration) -> Op {
        let ticket = Self {
            id: STAND_IN.into(),
            key: self.key.clone(),
            owner: "(a forgotten holder)".into(),
            mode: Mode::Exclusive,
            ttl,
        };
        Op::Reclaim {
            ticket: Arc::new(ticket),
            token: 1,
            min_hold: Duration::ZERO,
        }
    }
}

/// An operation on one key. `rules.rs` defines each of them exactly.
#[derive(Clone, Debug)]
pub enum Op {
    /// Grants the ticket if it is its turn. Otherwise, with `queue`, gives it a place or refreshes its
    /// place. Without `queue` it takes or leaves: a blocked ticket is gone afterwards, and needs no `Leave`.
    Enter { ticket: Arc<Ticket>, queue: bool },
    /// Extends a granted ticket. Never creates one.
    Renew(Arc<Ticket>),
    /// Renews, and keeps the key taken until `min_hold` after the grant, whatever the holder does.
    StartMinHold {
        ticket: Arc<Ticket>,
        min_hold: Duration,
    },
    /// Renews a ticket or, if the store may have forgotten it, brings it back. Of claims that cannot
    /// hold together, the larger token wins. It follows only a [`Reply::Recovering`].
    Reclaim {
        ticket: Arc<Ticket>,
        token: u64,
        /// What is left of it.
        min_hold: Duration,
    },
    /// Gives the place of the granted ticket `old` to this one, with a new token and only its own ttl.
    /// It waits out a grace, in which a store may still have a ticket that was replaced long ago.
    Replace { old: TicketId, ticket: Arc<Ticket> },
    /// Removes the ticket, waiting or granted, and wakes whoever is next.
    Leave {
        ticket: Arc<Ticket>,
        /// Whether a bound `min_hold` stays. It does not if the caller never got the lease.
        keep_min_hold: bool,
        /// An `Enter` got no reply and may still arrive: refuse it for [`TOMBSTONE`](crate::TOMBSTONE).
        unanswered: bool,
    },
    /// Makes the holders' renewals fail and ends their `min_hold`. With `force`, removes them.
    Revoke { key: Arc<str>, force: bool },
}

impl Op {
    pub fn key(&self) -> &Arc<str> {
        match self {
            Self::Enter { ticket, .. }
            | Self::Renew(ticket)
            | Self::StartMinHold { ticket, .. }
            | Self::Reclaim { ticket, .. }
            | Self::Replace { ticket, .. }
            | Self::Leave { ticket, .. } => &ticket.key,
            Self::Revoke { key, .. } => key,
        }
    }

    /// The reply if the key holds what is not ours to change.
    pub fn reply_if_foreign(&self) -> Reply {
        match self {
            Self::Enter { .. } => Reply::BLOCKED,
            _ => Reply::Gone,
        }
    }
}

/// What a store says to [`Op::Replace`] if it cannot do that in one step.
pub fn no_hand_over() -> StoreError {
    StoreError::unsupported(
        "ZooKeeper, etcd and Redlock cannot hand a lock over: use another store for this key",
    )
}

/// A store's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The ticket is granted. The store keeps it for at least `ttl` from the moment that the engine
    /// asked, on a repeated operation too. The token is the same for as long as the grant lasts.
    Held { token: u64, ttl: Duration },
    /// Not this ticket's turn. The fields only decide when the engine asks again.
    Blocked {
        /// About how many tickets must leave first.
        ahead: usize,
        /// Whether [`Wakeups`](crate::Wakeups) is sure to hear when they have. If not, the engine polls.
        pushed: bool,
        /// When the ticket in the way ends unless it is renewed.
        time_left: Option<Duration>,
        /// When the last holder's ticket does, or zero. Only stores that can forget need tell.
        held_for: Duration,
    },
    /// The store may have forgotten holders, and takes their reclaims. To `Enter` it is as `Blocked`, to
    /// `Leave` as `Left`, and to `Renew` and `Replace` it confirms nothing.
    Recovering {
        /// Zero if only a [`STAND_IN`] keeps this key closed.
        grace: Grace,
        /// To `Enter`, whether someone is ahead. To `Renew`, whether the ticket is there.
        is_taken: bool,
    },
    /// Rivals asked at the same moment, and the ticket neither got the key nor changed its place.
    Contested,
    /// The key's record has no room for another ticket.
    Full,
    /// The ticket was revoked; or, to `Revoke`, there was a holder.
    Revoked,
    /// To `Leave`: the ticket was there.
    Left,
    /// There is no such ticket (any more); or, to `Revoke`, no holder.
    Gone,
}

impl Reply {
    /// Blocked, with nothing known of the queue.
    pub const BLOCKED: Self = Self::Blocked {
        ahead: 1,
        pushed: false,
        time_left: None,
        held_for: Duration::ZERO,
    };
}

/// A time in which a store grants nothing new. See [`epoch`](crate::epoch).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grace {
    /// How long ago it began.
    pub age: Duration,
    pub left: Duration,
}

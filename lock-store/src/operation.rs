//! What the engine asks of a store, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use crate::Mode;

/// One request for one key, waiting or granted.
#[derive(Clone, Debug)]
pub struct Ticket {
    /// The locker's [`Context::client`](crate::Context::client) and up to 16 more hex digits. Never used twice.
    pub id: Box<str>,
    /// Any text of 1 to 1,024 bytes, without the namespace.
    pub key: Arc<str>,
    /// Any text of at most 256 bytes.
    pub owner: Arc<str>,
    pub mode: Mode,
    pub ttl: Duration,
}

impl Ticket {
    /// How long the ticket keeps its place in the queue without another `Enter`.
    pub fn waiting_ttl(&self) -> Duration {
        self.ttl.min(Duration::from_secs(3))
    }
}

/// An operation on one key. `rules.rs` defines each of them exactly.
#[derive(Clone, Debug)]
pub enum Op {
    /// Grants the ticket if it is its turn. Otherwise, with `queue`, gives it a place or refreshes its
    /// place. Without `queue`, a blocked ticket keeps a place that it has. A new one leaves nothing
    /// behind, and no `Leave` follows it.
    Enter { ticket: Arc<Ticket>, queue: bool },
    /// Extends a granted ticket. Never creates one.
    Renew(Arc<Ticket>),
    /// Renews, and keeps the key taken until `min_hold` after the grant, whatever the holder does.
    StartMinHold {
        ticket: Arc<Ticket>,
        min_hold: Duration,
    },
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
    },
    /// The key is in use with this other count of permits. The ticket was not queued.
    Conflict { permits: u32 },
    /// The ticket was revoked; or, to `Revoke`, there was a holder.
    Revoked,
    /// There is no such ticket (any more); or, to `Revoke`, no holder.
    Gone,
}

impl Reply {
    /// Blocked, with nothing known of the queue.
    pub const BLOCKED: Self = Self::Blocked {
        ahead: 1,
        pushed: false,
        time_left: None,
    };
}

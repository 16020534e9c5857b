//! The rules of the queue, as pure functions of a record, an operation and the store's time.

use std::time::Duration;

use super::record::{Entry, Granted, Record, Tombstone};
use super::{Op, Reply, TOMBSTONE, Ticket};
use crate::info::Mode;

/// What an operation did.
#[derive(Debug)]
pub struct Outcome {
    /// A `Blocked` here has `pushed: false`.
    pub reply: Reply,
    /// Whether the record must be written before the reply is given.
    pub changed: bool,
    /// The waiting tickets whose turn a `Leave` or `Revoke` has brought.
    pub wake: Vec<String>,
}

impl Record {
    /// Applies an operation at `now`, in microseconds.
    pub fn apply(&mut self, op: &Op, now: u64) -> Outcome {
        self.apply_with_slack(op, now, 0)
    }

    /// For a time that is only known to be from `now` to `now + slack`. Tickets are taken to have ended
    /// by the earliest, and are given their time from the latest.
    pub fn apply_with_slack(&mut self, op: &Op, now: u64, slack: u64) -> Outcome {
        let purged = self.purge(now);
        let (reply, changed) = match op {
            Op::Enter { ticket, queue } => self.enter(ticket, *queue, now, slack),
            Op::Renew(ticket) => self.renew(ticket, None, now, slack),
            Op::StartMinHold { ticket, min_hold } => {
                self.renew(ticket, Some(*min_hold), now, slack)
            }
            Op::Leave {
                ticket,
                keep_min_hold,
                unanswered,
            } => self.leave(ticket, *keep_min_hold, *unanswered, now),
            Op::Revoke { force, .. } => self.revoke(*force),
        };
        let mut wake = Vec::new();
        if matches!(op, Op::Leave { .. } | Op::Revoke { .. }) {
            self.purge(now);
            let waiting = self.front().iter().filter(|entry| entry.grant.is_none());
            wake.extend(waiting.map(|entry| entry.id.clone()));
        }
        Outcome {
            reply,
            changed: changed || purged,
            wake,
        }
    }

    fn purge(&mut self, now: u64) -> bool {
        let before = self.tickets.len() + self.tombstones.len();
        self.tickets.retain(|entry| entry.ends() > now);
        self.tombstones.retain(|tombstone| tombstone.expires > now);
        self.tickets.len() + self.tombstones.len() < before
    }

    /// The tickets that may hold the key together: the first, and those of its mode right behind it.
    /// Tickets join only at the back, so one that is in the front stays there until it ends.
    pub fn front(&self) -> &[Entry] {
        let Some(mode) = self.tickets.first().map(|first| first.mode) else {
            return &[];
        };
        let alike = self
            .tickets
            .iter()
            .take(room(mode))
            .take_while(|entry| entry.mode == mode);
        &self.tickets[..alike.count()]
    }

    fn position(&self, ticket: &Ticket) -> Option<usize> {
        self.tickets
            .iter()
            .position(|entry| *entry.id == *ticket.id)
    }

    fn enter(&mut self, ticket: &Ticket, queue: bool, now: u64, slack: u64) -> (Reply, bool) {
        if self
            .tombstones
            .iter()
            .any(|tombstone| *tombstone.id == *ticket.id)
        {
            return (Reply::Gone, false);
        }
        let known = self.position(ticket);
        if known.is_none() {
            if let Some(permits) = self.other_permits(ticket.mode) {
                return (Reply::Conflict { permits }, false);
            }
            self.tickets.push(Entry {
                id: ticket.id.to_string(),
                owner: ticket.owner.to_string(),
                mode: ticket.mode,
                expires: 0,
                grant: None,
            });
        }
        let index = known.unwrap_or(self.tickets.len() - 1);
        let front = self.front();
        if index >= front.len() {
            let time_left = front
                .iter()
                .map(|entry| Duration::from_micros(entry.ends() - now))
                .min();
            let blocked = Reply::Blocked {
                ahead: index + 1 - front.len(),
                pushed: false,
                time_left,
            };
            if known.is_none() && !queue {
                self.tickets.pop();
                return (blocked, false);
            }
            // Most polls find the place fresh enough, and so cost no write.
            let (entry, ttl) = (&mut self.tickets[index], micros(ticket.waiting_ttl()));
            let stale = entry.expires < now + slack + ttl - ttl / 6;
            if stale {
                entry.expires = now + slack + ttl;
            }
            return (blocked, stale);
        }
        let entry = &mut self.tickets[index];
        if entry.grant.is_none() {
            // The mark covers a clock that steps back, and the clock covers a mark that was lost.
            self.mark = now.max(self.mark + 1);
            entry.grant = Some(Granted {
                token: self.mark,
                since: now,
                held_until: 0,
                revoked: false,
            });
            entry.expires = now + micros(ticket.ttl);
        }
        self.renew(ticket, None, now, slack)
    }

    fn other_permits(&self, mode: Mode) -> Option<u32> {
        self.tickets
            .iter()
            .find_map(|entry| match (entry.mode, mode) {
                (Mode::Permits(theirs), Mode::Permits(ours)) if theirs != ours => Some(theirs),
                _ => None,
            })
    }

    fn renew(
        &mut self,
        ticket: &Ticket,
        min_hold: Option<Duration>,
        now: u64,
        slack: u64,
    ) -> (Reply, bool) {
        let entry = self.position(ticket).map(|index| &mut self.tickets[index]);
        let Some(Entry {
            expires,
            grant: Some(grant),
            ..
        }) = entry
        else {
            return (Reply::Gone, false);
        };
        if *expires <= now {
            // Only its `min_hold` keeps the ticket here.
            return (Reply::Gone, false);
        }
        if grant.revoked {
            return (Reply::Revoked, false);
        }
        // Never earlier than before: the clock may have stepped back.
        *expires = (*expires).max(now + slack + micros(ticket.ttl));
        if let Some(min_hold) = min_hold {
            grant.held_until = (grant.since.saturating_add(slack)).saturating_add(micros(min_hold));
        }
        (
            Reply::Held {
                token: grant.token,
                ttl: ticket.ttl,
            },
            true,
        )
    }

    fn leave(
        &mut self,
        ticket: &Ticket,
        keep_min_hold: bool,
        unanswered: bool,
        now: u64,
    ) -> (Reply, bool) {
        let index = self.position(ticket);
        match index {
            Some(index) if keep_min_hold => self.tickets[index].expires = 0,
            Some(index) => drop(self.tickets.remove(index)),
            None => {}
        }
        if unanswered {
            self.tombstones
                .retain(|tombstone| *tombstone.id != *ticket.id);
            let expires = now + micros(TOMBSTONE);
            self.tombstones.push(Tombstone {
                id: ticket.id.to_string(),
                expires,
            });
        }
        (Reply::Gone, index.is_some() || unanswered)
    }

    fn revoke(&mut self, force: bool) -> (Reply, bool) {
        let mut found = false;
        for entry in &mut self.tickets {
            if let Some(grant) = &mut entry.grant {
                (found, grant.revoked, grant.held_until) = (true, true, 0);
                if force {
                    entry.expires = 0;
                }
            }
        }
        (if found { Reply::Revoked } else { Reply::Gone }, found)
    }
}

/// How many tickets of a mode may hold a key together.
pub fn room(mode: Mode) -> usize {
    match mode {
        Mode::Exclusive => 1,
        Mode::Shared => usize::MAX,
        Mode::Permits(count) => count as usize,
    }
}

/// Rounds up, so that the store never keeps less than the holder counts on.
fn micros(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1000) as u64
}

#[cfg(test)]
mod tests;

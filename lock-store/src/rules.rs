//! The rules of the queue, as pure functions of a record, an operation and the store's time.

use std::cmp::Reverse;
use std::time::Duration;

use super::record::{Entry, Granted, Record, Tombstone};
use super::{Grace, Op, Reply, STAND_IN, TOMBSTONE, Ticket};
use crate::info::Mode;

/// What an operation did.
#[derive(Debug)]
pub struct Outcome {
    /// A `Blocked` here has `pushed: false`.
    pub reply: Reply,
    /// Whether the record must be written before the reply is given.
    pub changed: bool,
    /// The waiting tickets whose turn has come because others have gone.
    pub wake: Vec<String>,
    /// Whether a `Reclaim` has brought a ticket back.
    pub restored: bool,
}

impl Record {
    /// Applies an operation at `now`, in microseconds.
    pub fn apply(&mut self, op: &Op, now: u64) -> Outcome {
        self.apply_with(op, now, 0, None)
    }

    /// For a time that is only known to be from `now` to `now + slack`. Tickets are taken to have ended
    /// by the earliest, and are given their time from the latest. In a `grace` nothing is granted.
    pub fn apply_with(&mut self, op: &Op, now: u64, slack: u64, grace: Option<Grace>) -> Outcome {
        let purged = self.purge(now);
        let has_stand_in = self.tickets.first().is_some_and(|it| it.id == STAND_IN);
        let takes_claims = grace.is_some() || has_stand_in;
        let (mut restored, before) = (false, self.tickets.len());
        let (mut reply, changed) = match op {
            Op::Enter { ticket, queue } => self.enter(ticket, *queue, grace.is_some(), now, slack),
            Op::Reclaim {
                ticket,
                token,
                min_hold,
            } => {
                let claim = Granted {
                    token: *token,
                    since: now,
                    held_until: micros(*min_hold).saturating_add(now + slack),
                    revoked: false,
                };
                restored = takes_claims
                    && self.restore(ticket, claim, grace, now)
                    && !ticket.is_farewell();
                let (reply, changed) = self.renew(ticket, None, now, slack);
                (reply, changed || takes_claims)
            }
            Op::Renew(ticket) => self.renew(ticket, None, now, slack),
            Op::Replace { .. } if takes_claims => (Reply::BLOCKED, false),
            Op::Replace { old, ticket } => self.replace(old, ticket, now, slack),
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
        if matches!(op, Op::Leave { .. } | Op::Revoke { .. }) || self.tickets.len() < before {
            self.purge(now);
            let waiting = self.front().iter().filter(|entry| entry.grant.is_none());
            wake.extend(waiting.map(|entry| entry.id.clone()));
        }
        let is_recovering = match op {
            Op::Enter { .. } => grace.is_some() && matches!(reply, Reply::Blocked { .. }),
            Op::Renew(_) | Op::Replace { .. } | Op::Leave { .. } => {
                takes_claims && reply != Reply::Revoked
            }
            _ => false,
        };
        if is_recovering {
            reply = Reply::Recovering {
                grace: grace.unwrap_or_default(),
                is_taken: matches!(
                    reply,
                    Reply::Held { .. } | Reply::Blocked { ahead: 1.., .. }
                ),
            };
        }
        Outcome {
            reply,
            changed: changed || purged,
            wake,
            restored,
        }
    }

    pub(crate) fn purge(&mut self, now: u64) -> bool {
        let before = self.tickets.len() + self.tombstones.len();
        self.tickets.retain(|entry| entry.ends() > now);
        self.tombstones.retain(|tombstone| tombstone.expires > now);
        self.tickets.len() + self.tombstones.len() < before
    }

    /// The tickets that may hold the key together. Only a reclaim joins elsewhere than at the back.
    pub fn front(&self) -> &[Entry] {
        // Reclaims may have put a permit behind more holders than its own count.
        let mode = |entry: &Entry| match (entry.mode, &entry.grant) {
            (Mode::Permits(_), Some(_)) => Mode::Permits(u32::MAX),
            (mode, _) => mode,
        };
        &self.tickets[..front_length(self.tickets.iter().map(mode))]
    }

    fn position(&self, ticket: &Ticket) -> Option<usize> {
        self.tickets
            .iter()
            .position(|entry| *entry.id == *ticket.id)
    }

    pub(crate) fn waits(&self, ticket: &Ticket) -> bool {
        (self.position(ticket)).is_some_and(|index| self.tickets[index].grant.is_none())
    }

    fn has_left(&self, ticket: &Ticket) -> bool {
        self.tombstones.iter().any(|it| *it.id == *ticket.id)
    }

    fn enter(
        &mut self,
        ticket: &Ticket,
        queue: bool,
        in_grace: bool,
        now: u64,
        slack: u64,
    ) -> (Reply, bool) {
        if self.has_left(ticket) {
            return (Reply::Gone, false);
        }
        let known = self.position(ticket);
        if known.is_none() {
            self.tickets.push(waiting(ticket));
        }
        let index = known.unwrap_or(self.tickets.len() - 1);
        let front = self.front();
        if (index >= front.len() || in_grace) && self.tickets[index].grant.is_none() {
            let time_left = front
                .iter()
                .map(|entry| Duration::from_micros(entry.ends().saturating_sub(now)))
                .min();
            // Or each stand-in would be the ground for a longer one.
            let is_holder = |entry: &&Entry| entry.grant.is_some() && entry.id != STAND_IN;
            let holders = self.tickets.iter().filter(is_holder);
            let held_until = holders.map(Entry::ends).max();
            let blocked = Reply::Blocked {
                ahead: (index + 1).saturating_sub(front.len()),
                pushed: false,
                time_left,
                held_for: Duration::from_micros(held_until.map_or(0, |end| end - now)),
            };
            if !queue {
                self.tickets.remove(index);
                return (blocked, known.is_some());
            }
            // Most polls find the place fresh enough, and so cost no write.
            let (entry, ttl) = (&mut self.tickets[index], micros(ticket.waiting_ttl()));
            let stale = entry.expires < now + slack + ttl - ttl / 6;
            if stale {
                entry.expires = now + slack + ttl;
            }
            return (blocked, stale);
        }
        if self.tickets[index].grant.is_none() {
            self.grant(index, ticket, now);
        }
        self.renew(ticket, None, now, slack)
    }

    fn grant(&mut self, index: usize, ticket: &Ticket, now: u64) {
        // The mark covers a clock that steps back, and the clock covers a mark that was lost.
        self.mark = now.max(self.mark + 1);
        let entry = &mut self.tickets[index];
        entry.grant = Some(Granted {
            token: self.mark,
            since: now,
            held_until: 0,
            revoked: false,
        });
        entry.expires = now + micros(ticket.ttl);
    }

    fn replace(&mut self, old: &str, ticket: &Ticket, now: u64, slack: u64) -> (Reply, bool) {
        let is_old = |it: &Entry| it.id == old && it.grant.is_some() && it.expires > now;
        let is_new = self.position(ticket).is_none() && !self.has_left(ticket);
        if let Some(index) = self.tickets.iter().position(is_old).filter(|_| is_new) {
            let entry = &mut self.tickets[index];
            if entry.grant.as_ref().is_some_and(|grant| grant.revoked) {
                return (Reply::Revoked, false);
            }
            (entry.id, entry.owner) = (ticket.id.to_string(), ticket.owner.to_string());
            self.grant(index, ticket, now);
        }
        self.renew(ticket, None, now, slack)
    }

    /// Puts a claim among the holders, unless it loses. Returns whether it is new there.
    fn restore(&mut self, ticket: &Ticket, claim: Granted, grace: Option<Grace>, now: u64) -> bool {
        let token = |entry: &Entry| entry.grant.as_ref().map_or(0, |grant| grant.token);
        let is_claim = |entry: &Entry| *entry.id == *ticket.id;
        let is_there = |entry: &Entry| is_claim(entry) && token(entry) == claim.token;
        if &*ticket.id != STAND_IN
            && let Some(entry) = self.tickets.iter_mut().find(|it| is_there(it))
            && let Some(grant) = &mut entry.grant
        {
            grant.since = now;
            // An old copy of the data may lack its `min_hold`, or have nothing else left of it.
            if entry.expires > 0 && !grant.revoked {
                entry.expires = entry.expires.max(now + micros(ticket.ttl));
                grant.held_until = grant.held_until.max(claim.held_until);
            }
            // Readers may be thousands, and as a rule the store still has them.
            if self.tickets[0].id != STAND_IN {
                return false;
            }
        }
        // An old copy of the data may have holders that have gone.
        let began = grace.map_or(0, |grace| now.saturating_sub(micros(grace.age)));
        let is_back = |entry: &Entry| entry.grant.iter().any(|grant| grant.since >= began);
        let (mut stand_in, mut holders, mut waiters) = (None, Vec::new(), Vec::new());
        for entry in self.tickets.iter().cloned() {
            match entry.grant {
                _ if entry.id == STAND_IN => stand_in = Some(entry),
                Some(_) => holders.push(entry),
                None => waiters.push(entry),
            }
        }
        let revoked = stand_in
            .iter()
            .flat_map(|it| &it.grant)
            .any(|it| it.revoked);
        let claimed = Entry {
            expires: now + micros(ticket.ttl),
            grant: Some(Granted { revoked, ..claim }),
            ..waiting(ticket)
        };
        let mut is_new = false;
        if &*ticket.id == STAND_IN {
            is_new = stand_in.is_none();
            stand_in.get_or_insert(claimed);
        } else if !holders.iter().any(is_there) {
            holders.retain(|entry| !is_claim(entry));
            if ticket.is_farewell() && holders.iter().any(|entry| token(entry) == claim.token) {
                return false;
            }
            holders.push(claimed);
            holders.sort_by_key(|entry| Reverse(token(entry)));
            let mode = holders[0].mode;
            holders.retain(|entry| are_alike(entry.mode, mode));
            if matches!(mode, Mode::Permits(_)) {
                // Among permits, a larger token does not show that a smaller one has left.
                holders.sort_by_key(|entry| !is_back(entry));
            }
            holders.truncate(most_room(&holders));
            if self.has_left(ticket) || !holders.iter().any(is_claim) {
                return false;
            }
            waiters.retain(|entry| !is_claim(entry));
            (self.mark, is_new) = (self.mark.max(claim.token), true);
        }
        // Nobody is missing once the key is full.
        let back = holders.iter().filter(|entry| is_back(entry)).count();
        stand_in.take_if(|_| back >= most_room(&holders));
        self.tickets = stand_in.into_iter().chain(holders).chain(waiters).collect();
        is_new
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
        (
            index.map_or(Reply::Gone, |_| Reply::Left),
            index.is_some() || unanswered,
        )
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

fn waiting(ticket: &Ticket) -> Entry {
    Entry {
        id: ticket.id.to_string(),
        owner: ticket.owner.to_string(),
        mode: ticket.mode,
        expires: 0,
        grant: None,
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

fn most_room(holders: &[Entry]) -> usize {
    holders.iter().map(|it| room(it.mode)).fold(1, usize::max)
}

/// Permits go together whatever their counts, which differ while a new count is rolled out.
fn are_alike(one: Mode, other: Mode) -> bool {
    std::mem::discriminant(&one) == std::mem::discriminant(&other)
}

/// How many of a queue's first tickets may hold the key together: each is like the first, and has
/// fewer before it than its own mode has room for.
pub fn front_length(modes: impl Iterator<Item = Mode>) -> usize {
    let mut first = None;
    let fits = |&(before, mode): &(usize, Mode)| {
        are_alike(*first.get_or_insert(mode), mode) && before < room(mode)
    };
    modes.enumerate().take_while(fits).count()
}

/// Rounds up, so that the store never keeps less than the holder counts on.
fn micros(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1000) as u64
}

#[cfg(test)]
mod tests;

//! Keeps waiters from taking all the writes of a row.
//!
//! Only one of the writes that race for a row passes its version check, and a holder that is far from the
//! store would lose every race. So waiters keep still together, by what they all see in the row. On a slow
//! store few of a crowd get into the row, so each also backs off by the races that it loses.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::record::Tombstone;
use crate::{Context, Record};

/// So many lockers in a queue are a crowd, and so many places given up of late are a flood.
const MANY: usize = 32;

/// How long a place that was given up counts, in microseconds.
pub(super) const LATELY: u64 = 2_000_000;

/// The part of a second in which a crowd may write, in microseconds.
const CROWD_WRITES: u64 = 600_000;

/// How soon a waiter that keeps still should ask again.
pub(super) const PAUSE: Duration = Duration::from_millis(500);

/// A key that nobody has got for so many microseconds stands still.
const STILL: u64 = 1_000_000;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// A time in which a locker takes no new place at a key that [stands still](stands_still). It goes on reading,
/// so it takes a free key. Any write that it makes ends it.
#[derive(Clone, Copy)]
pub(super) struct Backoff {
    longest: Duration,
    until: Instant,
}

impl Backoff {
    /// For waiters that have given way after losing races for `time`. It grows fast from a recent one,
    /// because a crowd must thin out before the holder's lease ends.
    pub(super) fn after(last: Option<Self>, time: Duration, context: &Context) -> Self {
        let last = last.filter(|last| last.until.elapsed() < last.longest);
        let longest = last.map_or(time, |last| last.longest.max(time));
        let longest = (16 * longest).min(LONGEST_BACKOFF);
        let until = Instant::now() + context.up_to(longest);
        Self { longest, until }
    }

    pub(super) fn lasts(self) -> bool {
        Instant::now() < self.until
    }
}

/// While a key is granted again and again, a waiter without a place would starve.
pub(super) fn stands_still(record: &Record, now: u64) -> bool {
    now.saturating_sub(record.mark) > STILL
}

/// Until when waiters may take or refresh their places, unless they must keep still.
pub(super) fn may_write_until(record: &Record, now: u64, has_newcomers: bool) -> Option<u64> {
    let given_up = record.tombstones.iter().filter(|it| it.id.is_empty());
    let lockers = record.tickets.iter().map(|entry| entry.id.get(..16));
    if has_newcomers && given_up.count() >= MANY {
        None
    } else if lockers.collect::<HashSet<_>>().len() > MANY {
        Some(now + CROWD_WRITES.checked_sub(now % 1_000_000)?)
    } else {
        Some(u64::MAX)
    }
}

/// Notes that a place was given up, as a tombstone that names no ticket.
pub(super) fn note_giving_up(record: &mut Record, now: u64) {
    let notes = record.tombstones.iter_mut().filter(|it| it.id.is_empty());
    let (mut notes, expires) = (Vec::from_iter(notes), now + LATELY);
    let is_enough = notes.len() >= MANY;
    match notes.iter_mut().min_by_key(|note| note.expires) {
        Some(oldest) if is_enough => oldest.expires = expires,
        _ => record.tombstones.push(Tombstone {
            id: String::new(),
            expires,
        }),
    }
}

//! Keeps waiters from taking all the writes of a row.
//!
//! Only one of the writes that race for a row passes its version check, and a holder that is far from the
//! store would lose every race. So waiters keep still together, by what they all see in the row.

use std::collections::HashSet;
use std::time::Duration;

use crate::Record;
use crate::record::Tombstone;

/// So many lockers in a queue are a crowd, and so many places given up of late are a flood.
const MANY: usize = 32;

/// How long a place that was given up counts, in microseconds.
pub(super) const LATELY: u64 = 2_000_000;

/// The part of a second in which a crowd may write, in microseconds.
const CROWD_WRITES: u64 = 600_000;

/// How soon a waiter that keeps still should ask again.
pub(super) const PAUSE: Duration = Duration::from_millis(500);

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

//! The checks of safety. They are pure functions of a history.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::history::{History, Hold, KEYS, Mode, Voids};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    Exclusion,
    Fencing,
    FencedWrites,
    Recovery,
    NoOrphans,
    Errors,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exclusion => "exclusion (no two conflicting leases are valid at once)",
            Self::Fencing => "fencing (tokens grow)",
            Self::FencedWrites => "fenced writes (no acknowledged write is lost)",
            Self::Recovery => "recovery (keys are granted again once the store serves)",
            Self::NoOrphans => "no orphans (no ticket is left behind)",
            Self::Errors => "errors (a fault gives Busy, Unavailable or Lost, and nothing worse)",
        })
    }
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) promise: Promise,
    pub(super) at: Duration,
    pub(super) what: String,
    pub(super) holds: Vec<Hold>,
}

impl Violation {
    pub(super) fn new(promise: Promise, at: Duration, what: String) -> Self {
        let holds = Vec::new();
        Self {
            promise,
            at,
            what,
            holds,
        }
    }
}

/// The earliest violation.
pub(super) fn judge(history: &History) -> Option<Violation> {
    let of_key = |key: &str| {
        let mut holds: Vec<_> = history
            .holds
            .iter()
            .filter(|hold| hold.key == key)
            .collect();
        holds.sort_by_key(|hold| hold.from);
        [exclusion(history, &holds), fencing(history, &holds)]
    };
    let wrong = history.wrongs.first().cloned();
    let wrong = wrong.map(|(at, what)| Violation::new(Promise::Errors, at, what));
    let all = KEYS
        .into_iter()
        .flat_map(of_key)
        .chain([fenced_writes(history), wrong]);
    all.flatten().min_by_key(|violation| violation.at)
}

/// Whether a fault that voids at least `promises` struck between two times.
fn voided(history: &History, promises: Voids, from: Duration, until: Duration) -> bool {
    let mut faults = history.faults.iter();
    faults.any(|fault| fault.voids >= promises && fault.from <= until && from <= fault.voids_until)
}

/// Whether the store may have forgotten a lease by `time`.
fn forgotten(history: &History, hold: &Hold, time: Duration) -> bool {
    voided(history, Voids::Holders, hold.asked, time)
}

fn exclusion(history: &History, holds: &[&Hold]) -> Option<Violation> {
    let mut valid: Vec<&Hold> = Vec::new();
    for &hold in holds {
        if forgotten(history, hold, hold.from) {
            continue;
        }
        valid.retain(|other| other.until >= hold.from && !forgotten(history, other, hold.from));
        valid.push(hold);
        let room = match hold.mode {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Permits(count) => count as usize,
        };
        if valid.len() > room || valid.iter().any(|other| other.mode != hold.mode) {
            let what = format!("{} leases on key {:?}", valid.len(), hold.key);
            return Some(Violation {
                holds: valid.into_iter().cloned().collect(),
                ..Violation::new(Promise::Exclusion, hold.from, what)
            });
        }
    }
    None
}

fn fencing(history: &History, holds: &[&Hold]) -> Option<Violation> {
    let (&(mut largest), later) = holds.split_first()?;
    for &hold in later {
        if hold.token > largest.token || voided(history, Voids::Tokens, largest.asked, hold.from) {
            largest = hold;
        } else if hold.mode == Mode::Exclusive {
            // If tokens are in order, this lease was granted first and outlived the other's grant.
            let outlived = hold.token < largest.token && hold.asked < largest.from;
            if outlived && forgotten(history, hold, hold.from) {
                continue;
            }
            let promise = match outlived {
                true => Promise::Exclusion,
                false => Promise::Fencing,
            };
            let what = format!(
                "token {} was valid after token {}",
                hold.token, largest.token
            );
            return Some(Violation {
                holds: vec![largest.clone(), hold.clone()],
                ..Violation::new(promise, hold.from, what)
            });
        }
    }
    None
}

fn fenced_writes(history: &History) -> Option<Violation> {
    let mut counts = HashMap::new();
    let lost = history.writes.iter().find(|write| {
        let count = counts.entry(&write.key).or_insert(0);
        *count += 1;
        write.value != *count
    })?;
    let what = format!(
        "token {} wrote {} to {:?} as its write number {}",
        lost.token, lost.value, lost.key, counts[&lost.key]
    );
    Some(Violation::new(Promise::FencedWrites, lost.at, what))
}

#[cfg(test)]
mod tests;

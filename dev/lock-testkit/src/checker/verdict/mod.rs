//! The checks that are pure functions of a history.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::history::{Call, Fault, HOT, History, Hold, KEY_IN_USE, Mode, Voids};

/// With no grant to anyone for this long, the store or the machine may have stalled.
const STALL: Duration = Duration::from_millis(400);

/// The shortest grace of a store that has forgotten.
const GRACE: Duration = Duration::from_secs(2);

/// Time for a holder or a waiter to connect and ask once.
const NOTICE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    Exclusion,
    Renewal,
    Fencing,
    FencedWrites,
    Once,
    OneValue,
    Recovery,
    NoOrphans,
    Errors,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exclusion => "exclusion (no two conflicting leases are valid at once)",
            Self::Renewal => "renewal (a blocked subscriber costs no lease)",
            Self::Fencing => "fencing (tokens grow)",
            Self::FencedWrites => "fenced writes (no acknowledged write is lost)",
            Self::Once => "once (no body runs twice without rerun)",
            Self::OneValue => "one value (all callers get the same result)",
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
    let holds = by_key(history);
    let forgotten = |hold: &Hold, time| forgotten(history, hold, time);
    let of_key = |holds| [overlaps(holds, forgotten).next(), fencing(history, holds)];
    let wrong = history.wrongs.first().cloned();
    let wrong = wrong.map(|(at, what)| Violation::new(Promise::Errors, at, what));
    let all = holds
        .chunk_by(|a, b| a.key == b.key)
        .flat_map(of_key)
        .chain([fenced_writes(history), renewal(history), wrong])
        .chain([once(history), one_value(history)]);
    all.flatten().min_by_key(|violation| violation.at)
}

/// How many grants met a lease that they conflict with. In a run that passes, each was exempt.
pub(super) fn second_holders(history: &History) -> usize {
    let holds = by_key(history);
    let keys = holds.chunk_by(|a, b| a.key == b.key);
    keys.flat_map(|holds| overlaps(holds, |_, _| false)).count()
}

fn by_key(history: &History) -> Vec<&Hold> {
    let mut holds: Vec<_> = history.holds.iter().collect();
    holds.sort_by_key(|&hold| (&hold.key, hold.from));
    holds
}

/// Whether a fault that voids at least `promises` struck between two times.
fn voided(history: &History, promises: Voids, from: Duration, until: Duration) -> bool {
    let mut faults = history.faults.iter();
    faults.any(|fault| fault.voids >= promises && fault.from <= until && from <= fault.voids_until)
}

/// Whether the store may have forgotten a lease by `time`.
fn forgotten(history: &History, hold: &Hold, time: Duration) -> bool {
    let faults_of = |client| {
        history
            .faults
            .iter()
            .filter(move |it| it.client == Some(client))
    };
    let is_remainder = |loss: &Fault| {
        let (noticed, missed) = (loss.until + NOTICE, time.saturating_sub(NOTICE));
        let is_cut_off = faults_of(hold.client).any(|it| it.from <= noticed && it.until >= missed);
        let is_awaited = history.waits.iter().any(|(client, key, wait)| {
            let is_struck = |it: &Fault| it.from <= noticed && it.until + NOTICE >= wait.start;
            let has_seen_it = wait.start.max(hold.from) + NOTICE <= loss.from;
            *key == hold.key
                && has_seen_it
                && wait.end >= noticed
                && !faults_of(*client).any(is_struck)
        });
        time >= loss.from + GRACE && is_cut_off && !is_awaited
    };
    let struck = |it: &&Fault| it.voids == Voids::CutOffHolders && hold.asked <= it.voids_until;
    voided(history, Voids::Holders, hold.asked, time)
        || history.faults.iter().filter(struck).any(is_remainder)
}

fn overlaps<'a>(
    holds: &'a [&Hold],
    forgotten: impl Fn(&Hold, Duration) -> bool + 'a,
) -> impl Iterator<Item = Violation> + 'a {
    let mut valid: Vec<&Hold> = Vec::new();
    holds.iter().filter_map(move |&hold| {
        if forgotten(hold, hold.from) {
            return None;
        }
        valid.retain(|other| other.until >= hold.from && !forgotten(other, hold.from));
        valid.push(hold);
        let room = match hold.mode {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Permits(count) => count as usize,
        };
        (valid.len() > room || valid.iter().any(|other| other.mode != hold.mode)).then(|| {
            let what = format!("{} leases on key {:?}", valid.len(), hold.key);
            Violation {
                holds: valid.iter().copied().cloned().collect(),
                ..Violation::new(Promise::Exclusion, hold.from, what)
            }
        })
    })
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

/// The first call that `clashes` with an earlier one on its key, unless the store has lost data meanwhile.
fn clash<'a, T>(
    history: &History,
    calls: &'a [Call<T>],
    clashes: impl Fn(&T, &T) -> bool,
) -> Option<&'a Call<T>> {
    let mut by_key = HashMap::<_, Vec<&Call<T>>>::new();
    calls.iter().find(|call| {
        let earlier = by_key.entry(&call.0).or_default();
        let has_clash = earlier.iter().any(|other| {
            let start = other.1.start.min(call.1.start).saturating_sub(KEY_IN_USE);
            clashes(&other.2, &call.2) && !voided(history, Voids::CutOffHolders, start, call.1.end)
        });
        earlier.push(call);
        has_clash
    })
}

fn once(history: &History) -> Option<Violation> {
    let (key, time, _) = clash(history, &history.runs, |&one, &other| !one && !other)?;
    let what = format!("the body of {key:?} has run twice");
    Some(Violation::new(Promise::Once, time.end, what))
}

fn one_value(history: &History) -> Option<Violation> {
    let (key, time, _) = clash(history, &history.values, |one, other| one != other)?;
    let what = format!("callers of {key:?} have got two values");
    Some(Violation::new(Promise::OneValue, time.end, what))
}

/// A lease may lapse under a blocked subscriber only if the other clients stalled too.
fn renewal(history: &History) -> Option<Violation> {
    let (client, time) = history.lapses.iter().find(|(client, time)| {
        let others = history.holds.iter().filter(|hold| hold.client != *client);
        let grants = others.map(|hold| hold.from).filter(|at| time.contains(at));
        let mut times: Vec<_> = grants.chain([time.start, time.end]).collect();
        times.sort();
        times.len() > 2 && times.windows(2).all(|pair| pair[1] - pair[0] < STALL)
    })?;
    let what = format!("client {client} lost {HOT:?} while the store served the others");
    Some(Violation::new(Promise::Renewal, time.end, what))
}

/// The load must have half of its rate of `before` in some second that starts within `after`, on its
/// hot key and on the others. A grant counts for when it was asked, so a backlog makes up for nothing.
pub(super) fn pace(
    history: &History,
    before: Range<Duration>,
    after: Range<Duration>,
) -> Option<Violation> {
    [(true, "the hot key"), (false, "distinct keys")]
        .into_iter()
        .find_map(|(hot, keys)| {
            let holds = history.load().filter(|hold| (hold.key == HOT) == hot);
            let mut asked: Vec<_> = holds.map(|hold| hold.asked).collect();
            asked.sort();
            let rate = |Range { start, end }: Range<Duration>| {
                let [first, last] = [start, end].map(|time| asked.partition_point(|&at| at < time));
                (last - first) as f64 / (end - start).as_secs_f64()
            };
            let starts = asked.iter().filter(|&at| after.contains(at));
            let seconds = starts.map(|&at| rate(at..at + Duration::from_secs(1)));
            let (earlier, best) = (rate(before.clone()), seconds.fold(0.0, f64::max));
            (best == 0.0 || best < earlier / 2.0).then(|| {
                let what =
                    format!("{earlier} grants a second on {keys} have become at most {best}");
                Violation::new(Promise::Recovery, after.end, what)
            })
        })
}

#[cfg(test)]
mod tests;

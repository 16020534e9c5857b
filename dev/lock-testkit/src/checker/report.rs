//! What a run prints.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{Fault, History, Hold};
use super::verdict::Violation;

/// How long before a violation a fault may have caused it.
const CAUSES: Duration = Duration::from_secs(4);

/// Writes times as seconds into the run.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    pub(super) history: &'a History,
    pub(super) began: Duration,
}

impl Report<'_> {
    pub(super) fn seconds(self, time: Duration) -> f64 {
        time.saturating_sub(self.began).as_secs_f64()
    }

    pub(super) fn hold(self, hold: &Hold) -> String {
        let Hold {
            client,
            key,
            mode,
            token,
            ..
        } = hold;
        let span = self.span(hold.from, hold.until);
        format!("{span}  client {client} holds {key:?}, {mode:?}, token {token}")
    }

    pub(super) fn fault(self, fault: &Fault) -> String {
        format!(
            "{}  {}: {}",
            self.span(fault.from, fault.until),
            fault.kind,
            fault.victim
        )
    }

    fn span(self, from: Duration, until: Duration) -> String {
        format!(
            "{:8.3} to {:8.3} s",
            self.seconds(from),
            self.seconds(until)
        )
    }

    /// The violation, and the few events that matter.
    pub(super) fn violation(self, violation: &Violation) -> String {
        let Violation {
            promise,
            at,
            what,
            holds,
        } = violation;
        let faults = self.history.faults.iter();
        let faults = faults.filter(|fault| fault.from <= *at && *at <= fault.until + CAUSES);
        let mut events: Vec<_> = faults.map(|fault| self.fault(fault)).collect();
        events.extend(holds.iter().map(|hold| self.hold(hold)));
        events.sort();
        let (at, events) = (self.seconds(*at), events.join("\n"));
        format!("BROKEN: {promise}\nat {at:.3} s: {what}\n{events}")
    }

    /// How often each kind of fault struck, and how often it outlasted the lease.
    pub(super) fn tally(self, lease: Duration) -> String {
        let mut kinds = BTreeMap::new();
        for fault in &self.history.faults {
            let (all, long) = kinds.entry(fault.kind).or_insert((0, 0));
            *all += 1;
            *long += usize::from(fault.until - fault.from > lease);
        }
        let row = |(kind, (all, long))| format!("{kind:<22}{all:>7}{long:>23}\n");
        let rows: String = kinds.into_iter().map(row).collect();
        format!("{:<22}strikes  longer than the lease\n{rows}", "fault")
    }
}

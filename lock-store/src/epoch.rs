//! How lockers notice that a store has forgotten, and for how long it then grants nothing.
//!
//! A store keeps an epoch beside its locks, and every grant checks it. It is missing after a flush, an
//! empty restart or an eviction, and names another server after a failover or a restore. Whoever
//! notices starts a grace, in which holders reclaim their tickets. Times are microseconds on the
//! store's clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Grace, Op};

/// How often a locker with a lease checks the epoch.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// The grace of what may be a new server: time for one heartbeat, and to connect.
pub const FIRST_GRACE: Duration = Duration::from_secs(2);

/// The grace of a store that is known to have had locks.
pub const GRACE: Duration = Duration::from_secs(5);

/// What a request knows of the time before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Witness {
    Newcomer,
    /// Its locker has used this store before.
    Remembers,
    /// It brings back a ticket, so more may follow.
    Restores,
}

impl Witness {
    pub fn of(op: &Op, has_used_store: bool) -> Self {
        match op {
            Op::Renew(_) | Op::StartMinHold { .. } | Op::Reclaim { .. } => Self::Remembers,
            _ if has_used_store => Self::Remembers,
            _ => Self::Newcomer,
        }
    }
}

/// What a store keeps to show that it has not forgotten.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Who has had the data since the grace. There are several if one address leads to each in turn.
    servers: Vec<String>,
    since: u64,
    until: u64,
}

/// The stored form. Whatever reads a store's records finds a free key in it.
#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    mark: u64,
    tickets: [(); 0],
    epoch: Epoch,
}

impl Epoch {
    /// The epoch as it must be once `server` has been reached at `now`.
    pub fn visit(stored: Option<&Self>, server: &str, witness: Witness, now: u64) -> Self {
        let after = |start: u64, grace: Duration| start.saturating_add(grace.as_micros() as u64);
        let mut epoch = stored.cloned().unwrap_or_default();
        if !epoch.servers.iter().any(|known| known == server) {
            if epoch.grace(now).is_none() {
                epoch.servers.clear();
            }
            epoch.servers.push(server.into());
            epoch.since = now;
            epoch.until = after(now, stored.map_or(FIRST_GRACE, |_| GRACE));
        }
        if let Some(grace) = epoch.grace(now) {
            if witness >= Witness::Remembers {
                epoch.until = epoch.until.max(after(epoch.since, GRACE));
            }
            if witness == Witness::Restores && grace.left < HEARTBEAT {
                epoch.until = epoch.until.max(after(now, FIRST_GRACE));
            }
        }
        epoch
    }

    pub fn grace(&self, now: u64) -> Option<Grace> {
        let left = Duration::from_micros(self.until.saturating_sub(now));
        let age = Duration::from_micros(now.saturating_sub(self.since));
        // More would mean that the clock has been set back.
        (!left.is_zero() && left <= 2 * GRACE).then_some(Grace { age, left })
    }

    pub fn decode(json: &str) -> Option<Self> {
        Some(serde_json::from_str::<Stored>(json).ok()?.epoch)
    }

    pub fn encode(&self) -> String {
        let stored = Stored {
            format: 1,
            mark: 0,
            tickets: [],
            epoch: self.clone(),
        };
        serde_json::to_string(&stored).expect("an epoch holds only strings and integers")
    }
}

#[cfg(test)]
mod tests {
    use super::Witness::{Newcomer, Remembers, Restores};
    use super::*;
    use crate::Record;

    const SECOND: u64 = 1_000_000;

    /// The seconds of grace that are left after each visit, which is made at a time in seconds.
    fn graces(visits: &[(&str, Witness, u64)]) -> Vec<u64> {
        let mut epoch = None;
        let visit = |&(server, witness, at): &(&str, Witness, u64)| {
            let visited = Epoch::visit(epoch.as_ref(), server, witness, at * SECOND);
            let grace = epoch.insert(visited).grace(at * SECOND);
            grace.unwrap_or_default().left.as_secs()
        };
        visits.iter().map(visit).collect()
    }

    #[test]
    fn a_new_server_has_a_short_grace_unless_someone_remembers_it_in_time() {
        assert_eq!(graces(&[("a", Remembers, 100)]), [5]);
        assert_eq!(
            graces(&[("a", Newcomer, 100), ("a", Remembers, 101)]),
            [2, 4]
        );
        assert_eq!(
            graces(&[("a", Newcomer, 100), ("a", Restores, 102)]),
            [2, 0]
        );
    }

    #[test]
    fn each_change_of_server_has_a_grace_but_servers_that_take_turns_settle() {
        let there_and_back = [
            ("a", Newcomer, 100),
            ("b", Newcomer, 110),
            ("a", Newcomer, 120),
        ];
        assert_eq!(graces(&there_and_back), [2, 5, 5]);
        let in_turn = [("a", 100), ("b", 101), ("a", 110), ("b", 111)];
        assert_eq!(
            graces(&in_turn.map(|(server, at)| (server, Newcomer, at))),
            [2, 5, 0, 0]
        );
    }

    #[test]
    fn a_grace_goes_on_while_tickets_come_back() {
        let visit = |witness| {
            let begun = Epoch::visit(None, "a", Remembers, 100 * SECOND);
            let late = 104 * SECOND + SECOND / 2;
            Epoch::visit(Some(&begun), "a", witness, late).grace(106 * SECOND)
        };
        assert_eq!(visit(Remembers), None);
        assert_eq!(visit(Restores).unwrap().left, HEARTBEAT / 2);
    }

    #[test]
    fn a_clock_that_is_set_back_does_not_bring_the_grace_back() {
        assert_eq!(
            graces(&[("a", Newcomer, 3600), ("a", Remembers, 100)]),
            [2, 0]
        );
    }

    #[test]
    fn the_stored_form_is_pinned_and_reads_as_a_free_key() {
        let text = r#"{"format":1,"mark":0,"tickets":[],"epoch":{"servers":["a"],"since":7,"until":2000007}}"#;
        assert_eq!(Epoch::visit(None, "a", Newcomer, 7).encode(), text);
        assert_eq!(Epoch::decode(text).unwrap().encode(), text);
        assert_eq!(Record::decode(text.as_bytes()), Some(Record::default()));
    }
}

//! When each of a locker's leases next needs attention. Renewals fall on a grid, so many grants share a slot.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Moment;
use super::grant::{Grant, NEVER};

/// Only slots that have a grant exist.
#[derive(Default)]
pub(super) struct Timetable(BTreeMap<Moment, SmallVec<[Arc<Grant>; 2]>>);

impl Timetable {
    /// Moves a grant to the slot `at`, or with [`NEVER`] out of the timetable.
    pub(super) fn set(&mut self, grant: &Arc<Grant>, at: Moment) {
        let (slot, index) = grant.move_to(at, 0);
        if let Entry::Occupied(mut old) = self.0.entry(slot) {
            let grants = old.get_mut();
            grants.swap_remove(index);
            if let Some(moved) = grants.get(index) {
                moved.move_to(slot, index);
            } else if grants.is_empty() {
                old.remove();
            }
        }
        if at != NEVER {
            let grants = self.0.entry(at).or_default();
            grant.move_to(at, grants.len());
            grants.push(grant.clone());
        }
    }

    pub(super) fn until(&self, now: Moment) -> impl Iterator<Item = &Arc<Grant>> {
        self.0.range(..=now).flat_map(|(_, grants)| grants)
    }

    pub(super) fn first(&self) -> Option<Moment> {
        self.0.keys().next().copied()
    }
}

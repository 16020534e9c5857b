//! The one timer wheel of a locker's leases. Renewals fall on a grid, so many grants share a slot.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use super::Moment;
use super::grant::{Grant, NEVER};

/// Only slots that have a grant exist.
#[derive(Default)]
pub(super) struct Wheel(BTreeMap<Moment, SmallVec<[Arc<Grant>; 2]>>);

/// Where a grant is in the wheel. Only the wheel changes it.
pub(super) struct Position {
    slot: AtomicU64,
    index: AtomicUsize,
}

impl Position {
    pub(super) fn none() -> Self {
        let (slot, index) = (NEVER.into(), 0.into());
        Self { slot, index }
    }

    pub(super) fn is_set(&self) -> bool {
        self.slot.load(Relaxed) != NEVER
    }
}

impl Wheel {
    /// Moves a grant to the slot `at`, or with [`NEVER`] out of the wheel.
    pub(super) fn set(&mut self, grant: &Arc<Grant>, at: Moment) {
        let Position { slot, index } = &grant.position;
        if let Entry::Occupied(mut old) = self.0.entry(slot.swap(at, Relaxed)) {
            let (grants, index) = (old.get_mut(), index.load(Relaxed));
            grants.swap_remove(index);
            if let Some(moved) = grants.get(index) {
                moved.position.index.store(index, Relaxed);
            } else if grants.is_empty() {
                old.remove();
            }
        }
        if at != NEVER {
            let grants = self.0.entry(at).or_default();
            index.store(grants.len(), Relaxed);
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

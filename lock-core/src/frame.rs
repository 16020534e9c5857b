//! Reentrancy: the leases that the running code is inside of.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::engine::Engine;
use crate::request::Terms;
use crate::{Guard, Key, LockError, Mode};

tokio::task_local! {
    static CURRENT: (Arc<Frame>, Option<task::Id>);
}

/// One locked call. Nested calls keep it alive, so its lease is released when its last user is gone.
pub(crate) struct Frame {
    pub(crate) guard: Guard,
    /// One for each of the guard's keys.
    pub(crate) slots: Vec<Slot>,
    /// This call's turn at each key that it re-entered.
    pub(crate) turns: Vec<OwnedMutexGuard<()>>,
    pub(crate) outer: Option<Arc<Frame>>,
    pub(crate) work: TaskTrackerToken,
    /// Whether work that ended after the lease has been reported. A stream is reported once.
    pub(crate) was_late: AtomicBool,
}

/// A key of a frame, as the store holds it.
pub(crate) struct Slot {
    mode: Mode,
    min_hold: Option<Duration>,
    /// The calls nested directly in the frame take turns on this.
    pub(crate) turn: Arc<Mutex<()>>,
}

/// Where an enclosing call holds a key.
pub(crate) struct Holder<'a> {
    pub(crate) frame: &'a Frame,
    pub(crate) slot: &'a Slot,
    pub(crate) token: u64,
}

impl Frame {
    /// The innermost frame of the running task.
    pub(crate) fn current() -> Option<Arc<Self>> {
        // A `LocalSet` inside a body polls other tasks, and they are other owners.
        let ours =
            |(frame, task): &(Arc<Self>, _)| (*task == task::try_id()).then(|| frame.clone());
        CURRENT.try_with(ours).ok().flatten()
    }

    pub(crate) fn as_current<T>(self: &Arc<Self>, poll: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope((self.clone(), task::try_id()), poll)
    }

    /// This frame and those around it that belong to a locker, from the inside out.
    pub(crate) fn of<'a>(&'a self, engine: &Arc<Engine>) -> impl Iterator<Item = &'a Self> {
        let frames = std::iter::successors(Some(self), |frame| frame.outer.as_deref());
        frames.filter(|frame| Arc::ptr_eq(&frame.guard.engine, engine))
    }

    /// The innermost call that holds a key.
    pub(crate) fn holder<'a>(&'a self, engine: &Arc<Engine>, key: &Key) -> Option<Holder<'a>> {
        self.of(engine).find_map(|frame| {
            let index = frame.guard.position(key)?;
            Some(Holder {
                frame,
                slot: &frame.slots[index],
                token: frame.guard.tokens[index].1,
            })
        })
    }
}

impl Slot {
    /// For a key that came from the store.
    pub(crate) fn new(terms: &Terms) -> Self {
        Self {
            mode: terms.mode,
            min_hold: terms.min_hold,
            turn: Arc::default(),
        }
    }

    /// The slot of a call that re-enters this key, if the lease covers what that call asks for.
    pub(crate) fn nest(&self, key: &Key, terms: &Terms) -> Result<Self, LockError> {
        let reason = if self.mode != Mode::Exclusive && self.mode != terms.mode {
            format!(
                "the enclosing call holds it as {} and this one needs {}: make the outer lock exclusive",
                self.mode, terms.mode
            )
        } else if terms.min_hold > self.min_hold {
            "this call has a min_hold that the enclosing lease lacks: give it to the outer lock"
                .into()
        } else {
            return Ok(Self {
                turn: Arc::default(),
                ..*self
            });
        };
        Err(LockError::Conflict {
            key: key.to_string(),
            reason,
        })
    }
}

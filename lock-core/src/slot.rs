//! What a lease offers to the calls that re-enter one of its keys.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Mutex;

use crate::terms::Terms;
use crate::{Key, LockError, Mode};

/// A key of a lease, as the store holds it.
pub(crate) struct Slot {
    mode: Mode,
    min_hold: Option<Duration>,
    /// The calls nested directly in the lease take turns on this.
    turn: OnceLock<Arc<Mutex<()>>>,
}

impl Slot {
    /// For a key that came from the store.
    pub(crate) fn new(mode: Mode, min_hold: Option<Duration>) -> Self {
        let turn = OnceLock::new();
        Self {
            mode,
            min_hold,
            turn,
        }
    }

    pub(crate) fn turn(&self) -> Arc<Mutex<()>> {
        self.turn.get_or_init(Arc::default).clone()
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
            return Ok(Self::new(self.mode, self.min_hold));
        };
        Err(LockError::Conflict {
            key: key.to_string(),
            reason,
        })
    }
}

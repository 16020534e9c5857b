//! What a lease offers to the calls that re-enter one of its keys.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::terms::Terms;
use crate::{Key, LockError, Mode};

/// A key of a lease, as the store holds it.
pub(crate) struct Slot {
    mode: Mode,
    min_hold: Option<Duration>,
    /// The calls nested directly in the lease take turns on this.
    pub(crate) turn: Arc<Mutex<()>>,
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

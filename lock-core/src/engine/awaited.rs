//! What the calls of one locker share while they wait for a key's result.

use std::sync::Arc;
use std::time::Instant;

use lock_store::note::Note;
use tokio::sync::{Mutex, watch};

#[derive(Default)]
pub(super) struct Awaited {
    /// The turn to ask for the key.
    pub(super) turn: Arc<Mutex<()>>,
    pub(super) readings: watch::Sender<Option<Reading>>,
}

/// A note, as the store showed it to a request that was made at `sent`.
#[derive(Clone)]
pub(crate) struct Reading {
    pub(crate) note: Note,
    pub(crate) sent: Instant,
    /// Whether the reader had the key, so that no other run was under way.
    pub(crate) is_locked: bool,
}

//! Clears a key's note.

use std::sync::Arc;
use std::time::Duration;

use lock_store::note::{Note, Rewrite};
use lock_store::{Pause, StoreResult, TOMBSTONE};

use super::stored::{self, CLEARED, Stage, Stored};
use crate::engine::Engine;
use crate::{Key, LockError, Locker};

/// A run that is under way would take a missing note for a loss of the store's, and write its own again.
const LONGEST_RUN: Duration = Duration::from_secs(24 * 60 * 60);

impl Locker {
    /// Clears the key's remembered result or interrupted run, so that the next call runs. Returns whether
    /// there was one. A run that is under way goes on, and its result is not remembered.
    ///
    /// # Errors
    /// After [`Unavailable`](LockError::Unavailable) it may or may not have applied.
    /// [`Unsupported`](LockError::Unsupported) on Redlock and memcached.
    ///
    /// # Cancel safety
    /// Once polled, it goes on if the future is dropped.
    pub async fn forget(&self, key: impl Into<Key>) -> Result<bool, LockError> {
        let key = key.into();
        key.check()?;
        let cleared = self.0.driver.run(clear(self.0.clone(), key.text)).await;
        cleared.map_err(|error| self.0.error(error))
    }
}

async fn clear(engine: Arc<Engine>, key: Arc<str>) -> StoreResult<bool> {
    let (id, text) = (engine.new_id().to_string(), stored::text(None, CLEARED));
    let (cleared, mut pause) = (Note { id, text }, Pause::default());
    let deadline = engine.driver.after(engine.context.timeouts.request / 2);
    let (mut standing, mut first) = (engine.read_note(&key, deadline).await, None);
    loop {
        standing = match standing {
            Ok(None) => return Ok(first.is_some()),
            // After a write whose reply was lost, this is a later run's.
            Ok(Some(note))
                if first
                    .as_deref()
                    .is_some_and(|it| it != stored::run_of(&note)) =>
            {
                return Ok(true);
            }
            Ok(Some(note)) => {
                first = Some(stored::run_of(&note).to_owned());
                let lifetime = match Stored::of(&note).map(|it| it.run) {
                    Some(Stage::Cleared) => return Ok(false),
                    Some(Stage::Began) => LONGEST_RUN,
                    _ => TOMBSTONE,
                };
                let (note, over) = (cleared.clone(), vec![Some(note.id)]);
                engine
                    .write_note(
                        &key,
                        Rewrite {
                            note,
                            lifetime,
                            over,
                        },
                    )
                    .await
            }
            Err(error) if error.is_transient() && engine.driver.now() < deadline => {
                pause.take().await;
                engine.read_note(&key, deadline).await
            }
            Err(error) => return Err(error),
        };
    }
}

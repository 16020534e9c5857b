//! A value in a key's note that is changed by compare-and-swap, for a front that keeps state of its own.

use std::time::Duration;

use lock_store::StoreResult;
use lock_store::note::{Note, Rewrite};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Ending;
use super::stored::{self, Answer, Caller, Earlier};
use crate::{Key, Lease, LockError, Locker};

const LIFETIME: Duration = Duration::from_secs(3660 * 24 * 60 * 60);

/// To everyone else it is a remembered result, so `forget` clears it.
#[derive(Debug)]
pub struct Register {
    locker: Locker,
    caller: Caller,
}

/// Names what a read has seen.
#[derive(Debug)]
pub struct Version(Option<String>);

impl Register {
    /// A note that is not `by` this name is a [`Conflict`](LockError::Conflict).
    pub fn new(locker: Locker, key: Key, by: &'static str) -> Self {
        let (name, rerun) = (Some(by.into()), false);
        let caller = Caller { key, name, rerun };
        Self { locker, caller }
    }

    /// One attempt.
    pub async fn read<T: DeserializeOwned>(&self) -> Result<(Option<T>, Version), LockError> {
        let (engine, key) = (&self.locker.0, &self.caller.key);
        let latest = engine.driver.after(engine.context.timeouts.request / 2);
        let note = self.observed(engine.read_note(&key.text, latest)).await?;
        let parse = |answer| {
            if let Answer::Value(json) = &answer
                && let Ok(value) = serde_json::from_str(json)
            {
                return Ok(value);
            }
            // This words the error. On success it would count a replay.
            Earlier(self.caller.clone(), answer).value()
        };
        let answer = note.as_ref().and_then(|it| self.caller.answer(it, true));
        let value = answer.map(parse).transpose()?;
        Ok((value, Version(note.map(|it| it.id))))
    }

    /// One attempt to write over what a read has seen. Returns whether it did. After an error it may
    /// have, and still may.
    pub async fn swap(&self, seen: Version, value: &impl Serialize) -> Result<bool, LockError> {
        let (engine, key) = (self.locker.0.clone(), self.caller.key.clone());
        let stage = Ending::value(value).stage().unwrap_or_default();
        let text = stored::text(self.caller.name.as_deref(), &stage);
        let id = engine.new_id().to_string();
        let rewrite = Rewrite {
            note: Note { id, text },
            lifetime: LIFETIME,
            over: vec![seen.0],
        };
        let write = async move {
            let id = rewrite.note.id.clone();
            let standing = engine.write_note(key.as_str(), rewrite).await?;
            Ok(standing.is_some_and(|it| it.id == id))
        };
        self.observed(self.locker.0.driver.run(write)).await
    }

    async fn observed<T>(
        &self,
        request: impl Future<Output = StoreResult<T>>,
    ) -> Result<T, LockError> {
        let engine = &self.locker.0;
        let (sent, outcome) = (engine.driver.now(), request.await);
        let server = engine.store.server_of(&self.caller.key.text);
        engine.read_outages.note(server, sent, &outcome);
        outcome.map_err(|error| engine.error(error))
    }
}

/// Sets what [`Lease::interrupted`] answers.
pub fn set_interrupted(lease: &Lease, interrupted: bool) {
    lease.grant.begin_run(interrupted);
}

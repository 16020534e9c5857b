//! What a note says, and what that means for a later call.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use lock_store::note::Note;
use lock_syntax::limits::RESULT_BYTES;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Key, LockError, observe};

/// A note's text.
#[derive(Deserialize)]
pub(super) struct Stored<'a> {
    /// Who ran: a function's name, or a request's fingerprint.
    #[serde(borrow)]
    by: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub(super) run: Stage<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage<'a> {
    Began,
    /// As no note, but a late write cannot replace it.
    Cleared,
    Value(#[serde(borrow)] &'a RawValue),
    /// It succeeded, and its value was not kept for this reason.
    Unkept(String),
}

pub(crate) const BEGAN: &str = r#""began""#;
pub(super) const CLEARED: &str = r#""cleared""#;

/// `stage` is the JSON of a [`Stage`].
pub(crate) fn text(by: Option<&str>, stage: &str) -> Arc<str> {
    format!(r#"{{"by":{},"run":{stage}}}"#, Value::from(by)).into()
}

impl<'a> Stored<'a> {
    /// `None` is a newer format, or someone else's data.
    pub(super) fn of(note: &'a Note) -> Option<Self> {
        serde_json::from_str(&note.text).ok()
    }

    fn other_than(&self, caller: Option<&str>) -> Option<&str> {
        (self.by.as_deref()).filter(|&by| caller.is_some_and(|caller| caller != by))
    }
}

/// How a body has ended.
pub enum Ending {
    /// It has succeeded. The text is the JSON of its stage.
    #[doc(hidden)]
    Done(String),
    /// It has succeeded, and there is no value to keep, for this reason.
    Unkept(String),
    /// It has failed, and the next call is to run.
    Failed,
    /// It may have done any part of its work.
    Unknown,
}

impl Ending {
    /// The ending of a body that has returned this value.
    pub fn value(value: &impl Serialize) -> Self {
        let mut json = Limited(Vec::new());
        match serde_json::to_writer(&mut json, value) {
            // Raw JSON in a value may have several lines.
            Ok(()) => Self::Done(format!(
                r#"{{"value":{}}}"#,
                String::from_utf8_lossy(&json.0).replace('\n', " ")
            )),
            Err(error) if error.is_io() => {
                Self::Unkept(format!("it is over {} KiB of JSON", RESULT_BYTES >> 10))
            }
            // The error's text may quote the value.
            Err(_) => Self::Unkept("it cannot be written as JSON".into()),
        }
    }

    /// `None` unless it has succeeded.
    pub(crate) fn stage(self) -> Option<String> {
        match self {
            Self::Done(stage) => Some(stage),
            Self::Unkept(reason) => Some(json!({ "unkept": reason }).to_string()),
            Self::Failed | Self::Unknown => None,
        }
    }
}

impl std::fmt::Debug for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ending").finish_non_exhaustive()
    }
}

/// Fails at the limit, so a huge value costs no more than that.
struct Limited(Vec<u8>);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() <= RESULT_BYTES {
            true => self.0.write(bytes),
            false => Err(io::ErrorKind::FileTooLarge.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A call, as far as a note's meaning depends on it.
#[derive(Clone, Debug)]
pub(super) struct Caller {
    pub(super) key: Key,
    /// Without one, any note is its own.
    pub(super) name: Option<Cow<'static, str>>,
    pub(super) rerun: bool,
}

impl Caller {
    /// Whether the note answers the call, so that its body must not run. With `is_locked` it was read
    /// under the key's lock, and a run that has begun was interrupted.
    pub(super) fn is_answered_by(&self, note: &Note, is_locked: bool) -> bool {
        Stored::of(note).is_none_or(|stored| match stored.run {
            Stage::Cleared => false,
            _ if stored.other_than(self.name.as_deref()).is_some() => true,
            Stage::Began => is_locked && !self.rerun,
            Stage::Value(_) | Stage::Unkept(_) => true,
        })
    }
}

/// The note of an earlier run, which answers a call.
#[derive(Debug)]
pub struct Earlier(pub(super) Caller, pub(super) Note);

impl Earlier {
    /// Whether the run had another name than this call.
    pub fn is_of_another(&self) -> bool {
        Stored::of(&self.1).is_some_and(|it| it.other_than(self.0.name.as_deref()).is_some())
    }

    /// The run's value. No error shows any of it.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, LockError> {
        let Caller { key, name, .. } = &self.0;
        let conflict = |reason: String| Err(LockError::conflict(key, reason));
        let Some(stored) = Stored::of(&self.1) else {
            return conflict("its result is in a format that this release cannot read".into());
        };
        if let (Some(other), Some(name)) = (stored.other_than(name.as_deref()), name) {
            let other = other.escape_debug();
            return conflict(format!(
                "`{other}` has run under it, and `{name}` must not take that run for its own: give \
                 each a key of its own, or `forget` this one if the function was renamed"
            ));
        }
        match stored.run {
            Stage::Value(json) => match serde_json::from_str(json.get()) {
                Ok(value) => {
                    observe::results::replay(key);
                    Ok(value)
                }
                Err(error) => conflict(format!(
                    "its remembered result does not parse as `{}`, at byte {}: have the type read \
                     the old form too, or `forget` the key to run again",
                    std::any::type_name::<T>(),
                    error.column()
                )),
            },
            Stage::Unkept(reason) => conflict(format!(
                "it has run, and its result was not kept because {}: remember something \
                 smaller, such as an id, or `forget` the key to run again",
                reason.replace(char::is_control, " ")
            )),
            Stage::Began | Stage::Cleared => {
                observe::results::interrupted(key);
                let key = key.to_string();
                Err(LockError::Interrupted { key })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_is_stored_as_pinned() {
        let done = Ending::value(&(7, "a")).stage().unwrap();
        let unkept = Ending::Unkept("big".into()).stage().unwrap();
        for (stage, sample) in [
            (BEGAN, r#"{"by":"pay","run":"began"}"#),
            (CLEARED, r#"{"by":"pay","run":"cleared"}"#),
            (&done, r#"{"by":"pay","run":{"value":[7,"a"]}}"#),
            (&unkept, r#"{"by":"pay","run":{"unkept":"big"}}"#),
        ] {
            let (id, text) = (String::new(), text(Some("pay"), stage));
            assert_eq!(&*text, sample);
            assert!(Stored::of(&Note { id, text }).is_some(), "{sample}");
        }
    }
}

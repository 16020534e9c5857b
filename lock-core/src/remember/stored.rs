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

/// The id of the note that began a run. Its later notes add a suffix.
pub(super) fn run_of(note: &Note) -> &str {
    note.id.split('.').next().unwrap_or_default()
}

impl<'a> Stored<'a> {
    /// `None` is a newer format, or someone else's data.
    pub(super) fn of(note: &'a Note) -> Option<Self> {
        serde_json::from_str(&note.text).ok()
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
    /// What the note answers the call with, unless its body may run. With `is_locked` it was read under
    /// the key's lock, so a run that has begun was interrupted.
    pub(super) fn answer(&self, note: &Note, is_locked: bool) -> Option<Answer> {
        let Some(Stored { by, run }) = Stored::of(note) else {
            return Some(Answer::Unreadable);
        };
        let other = by.filter(|by| self.name.as_ref().is_some_and(|name| name != by));
        match (run, other) {
            (Stage::Cleared, _) => None,
            (_, Some(other)) => Some(Answer::Other(other.into())),
            (Stage::Began, _) => (is_locked && !self.rerun).then_some(Answer::Interrupted),
            (Stage::Value(json), _) => Some(Answer::Value(json.get().into())),
            (Stage::Unkept(reason), _) => Some(Answer::Unkept(reason)),
        }
    }
}

pub(super) enum Answer {
    Value(Box<str>),
    Unkept(String),
    Interrupted,
    /// The run had this other name.
    Other(String),
    Unreadable,
}

/// What an earlier run has left for a call.
pub struct Earlier(pub(super) Caller, pub(super) Answer);

impl Earlier {
    /// Whether the run had another name than this call.
    pub fn is_of_another(&self) -> bool {
        matches!(self.1, Answer::Other(_))
    }

    /// The run's value. No error shows any of it.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, LockError> {
        let Caller { key, name, .. } = &self.0;
        let reason = match &self.1 {
            Answer::Value(json) => match serde_json::from_str(json) {
                Ok(value) => {
                    observe::results::replay(key);
                    return Ok(value);
                }
                Err(error) => format!(
                    "its remembered result does not parse as `{}`, at byte {}: have the type read \
                     the old form too, or `forget` the key to run again",
                    std::any::type_name::<T>(),
                    error.column()
                ),
            },
            Answer::Interrupted => {
                observe::results::interrupted(key);
                let key = key.to_string();
                return Err(LockError::Interrupted { key });
            }
            Answer::Unkept(reason) => format!(
                "it has run, and its result was not kept because {reason}: remember something \
                 smaller, such as an id, or `forget` the key to run again"
            ),
            Answer::Other(other) => format!(
                "`{other}` has run under it, and `{}` must not take that run for its own: give \
                 each a key of its own, or `forget` this one if the function was renamed",
                name.as_deref().unwrap_or_default()
            ),
            Answer::Unreadable => "its result is in a format that this release cannot read".into(),
        };
        Err(LockError::conflict(
            key,
            reason.replace(char::is_control, " "),
        ))
    }
}

impl std::fmt::Debug for Earlier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Earlier")
            .field(&self.0)
            .finish_non_exhaustive()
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

//! A key's note: what the store keeps about its last run, apart from its lock.
//!
//! A store keeps a note's text for its lifetime, and replaces it only as a [`Rewrite`] allows. What the
//! text means is for `lock-core` to say.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::{StoreError, StoreResult};

/// Starts the name of a note among those of locks. No namespace has a control character.
pub const NAME_START: &str = "\x7fresult-";

#[derive(Clone, PartialEq, Eq)]
pub struct Note {
    /// Hex digits, letters and dots. No two notes with different texts have the same.
    pub id: String,
    /// One line of JSON.
    pub text: Arc<str>,
}

/// A note, and what it may replace. It always replaces itself, so it is safe to repeat.
#[derive(Clone, Debug)]
pub struct Rewrite {
    pub note: Note,
    pub lifetime: Duration,
    /// The ids of other notes. `None` stands for no note, or one that has expired.
    pub over: Vec<Option<String>>,
}

impl Rewrite {
    pub fn fits(&self, standing: Option<&Note>) -> bool {
        let id = standing.map(|note| &note.id);
        id == Some(&self.note.id) || self.over.iter().any(|it| it.as_ref() == id)
    }

    /// When the note ends if it is written at `now`, in microseconds.
    pub fn expiry(&self, now: u64) -> u64 {
        now.saturating_add(self.lifetime.as_micros() as u64)
    }
}

impl Note {
    /// Stands for a newer format, or someone else's data.
    pub fn unreadable() -> Self {
        let (id, text) = ("?".into(), "".into());
        Self { id, text }
    }

    /// The stored form. To a reader of locks it is a free record with a tombstone, so a listing passes
    /// over it and a sweep deletes it once it has expired.
    pub fn encode(&self, expires: u64) -> String {
        let Self { id, text } = self;
        format!(
            r#"{{"format":1,"mark":0,"tickets":[],"tombstones":[{{"id":"{id}","expires":{expires}}}],"note":{text}}}"#
        )
    }

    /// `None` if the record has no note, or one that has expired by `now`.
    pub fn decode(record: &[u8], now: u64) -> Option<Self> {
        #[derive(Deserialize)]
        struct Stored<'a> {
            format: u32,
            #[serde(default)]
            tombstones: Vec<crate::record::Tombstone>,
            #[serde(borrow)]
            note: Option<&'a RawValue>,
        }
        let stored = serde_json::from_slice::<Stored<'_>>(record).ok();
        let Some(mut stored) = stored.filter(|it| it.format == 1) else {
            return Some(Self::unreadable());
        };
        let life = stored.tombstones.pop().filter(|it| it.expires > now)?;
        let (id, text) = (life.id, stored.note?.get().into());
        Some(Self { id, text })
    }
}

/// A result must never be shown.
impl fmt::Debug for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Note").field(&self.id).finish()
    }
}

/// Names a note where the key's own name would be too long: 32 hex digits.
pub fn digest(name: &str) -> String {
    format!("{:.32x}", Sha256::digest(name))
}

pub fn unsupported() -> StoreError {
    StoreError::unsupported(
        "Redlock and memcached keep no results: use another store to `remember`",
    )
}

/// One note in a store that can swap a value by its version.
pub trait Cell: Send + Sync {
    /// What a swap must know of the read before it.
    type Seen: Send;

    fn read(&self) -> impl Future<Output = StoreResult<(Option<Note>, Self::Seen)>> + Send;

    /// Returns whether the note is known to be written. It is not if anything has changed since the read.
    fn swap(
        &self,
        seen: Self::Seen,
        rewrite: &Rewrite,
    ) -> impl Future<Output = StoreResult<bool>> + Send;
}

/// [`Store::note`](crate::Store::note), for a [`Cell`].
pub async fn exchange(cell: impl Cell, rewrite: Option<Rewrite>) -> StoreResult<Option<Note>> {
    loop {
        let (standing, seen) = cell.read().await?;
        let Some(rewrite) = rewrite.as_ref().filter(|it| it.fits(standing.as_ref())) else {
            return Ok(standing);
        };
        if cell.swap(seen, rewrite).await? {
            return Ok(Some(rewrite.note.clone()));
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    const SAMPLE: &str = r#"{"format":1,"mark":0,"tickets":[],"tombstones":[{"id":"9f2c.end","expires":700}],"note":{"by":"pay","run":{"value":[1,"a"]}}}"#;

    #[test]
    fn the_stored_form_is_as_pinned_and_a_free_record_to_readers_of_locks() {
        let note = Note::decode(SAMPLE.as_bytes(), 699).unwrap();
        assert_eq!(&*note.text, r#"{"by":"pay","run":{"value":[1,"a"]}}"#);
        assert_eq!(note.encode(700), SAMPLE);
        assert_eq!(Note::decode(SAMPLE.as_bytes(), 700), None);
        let record = Record::decode(SAMPLE.as_bytes()).unwrap();
        assert!(record.ends() == 700 && record.holders("k", 0).is_empty());
        assert_eq!(digest("abc"), "ba7816bf8f01cfea414140de5dae2223");
    }

    #[test]
    fn a_newer_format_is_no_missing_note() {
        let newer = SAMPLE.replace(r#""format":1"#, r#""format":2"#);
        for record in [&newer, "", "mine"] {
            assert_eq!(Note::decode(record.as_bytes(), 0), Some(Note::unreadable()));
        }
    }
}

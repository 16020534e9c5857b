//! Keeps a key's [note](crate::note) in a row of its own.

use super::keys::Keys;
use super::table::{Row, Step, Table, Write};
use crate::StoreResult;
use crate::note::{Cell, NAME_START, Note, Rewrite, digest};

const SHARED_BYTES: usize = 4 << 10;

pub(super) struct NoteRow<'a, T> {
    keys: &'a Keys<T>,
    name: String,
}

impl<'a, T: Table> NoteRow<'a, T> {
    pub(super) fn of(keys: &'a Keys<T>, key: &str) -> Self {
        let name = NAME_START.to_owned() + &digest(&keys.context.qualify(key));
        Self { keys, name }
    }
}

impl<T: Table> Cell for NoteRow<'_, T> {
    type Seen = (i64, Option<Row>);

    async fn read(&self) -> StoreResult<(Option<Note>, Self::Seen)> {
        let (now, row) = self.keys.read(&self.name).await?;
        let note = |row: &Row| Note::decode(row.record.as_bytes(), now as u64);
        Ok((row.as_ref().and_then(note), (now, row)))
    }

    async fn swap(&self, (now, row): Self::Seen, rewrite: &Rewrite) -> StoreResult<bool> {
        let Keys { table, context, .. } = self.keys;
        let rounding = table.allowance().map_or(0, |it| it.rounding);
        let expires = rewrite.expiry(now as u64 + rounding);
        let record = rewrite.note.encode(expires);
        if record.len() > table.capacity() {
            return crate::refuse("the result is larger than the store's records");
        }
        let write = Write {
            record,
            free_at: expires as i64,
            ..self.keys.write_over(now, row.as_ref())
        };
        let step = Step {
            name: self.name.clone(),
            write: Some(write),
        };
        // A statement with many large results could outgrow the server's limit, and fail renewals too.
        let alone = rewrite.note.text.len() > SHARED_BYTES;
        let seen = table
            .exchange(step, alone, context.timeouts.request)
            .await?;
        Ok(seen.is_some_and(|seen| seen.written))
    }
}

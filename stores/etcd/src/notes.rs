//! A key's note is an etcd key under a lease of its own, which is all that ends it: etcd tells no time.

use std::sync::Arc;

use super::connection::Connection;
use super::queue::escape;
use super::wire::{Compare, Grant, Put, Range, Step, Txn};
use lock_store::note::{Cell, Note, Rewrite};
use lock_store::{Context, StoreResult, unix_micros};

/// What the names of a namespace's notes start with. No escaped name has `%%`.
pub(crate) fn folder(context: &Context) -> String {
    escape(&context.qualify("")) + "%%result:"
}

pub(crate) struct NoteKey {
    connection: Arc<Connection>,
    name: String,
}

impl NoteKey {
    pub(crate) fn of(connection: Arc<Connection>, context: &Context, key: &str) -> Self {
        let name = folder(context) + &escape(key);
        Self { connection, name }
    }
}

impl Cell for NoteKey {
    /// The revision of the last change, and the lease.
    type Seen = Option<(i64, i64)>;

    async fn read(&self) -> StoreResult<(Option<Note>, Self::Seen)> {
        let stored = self
            .connection
            .call(Range::key(&*self.name))
            .await?
            .kvs
            .pop();
        let note = stored.as_ref().and_then(|kv| Note::decode(&kv.value, 0));
        Ok((note, stored.map(|kv| (kv.mod_revision, kv.lease))))
    }

    async fn swap(&self, seen: Self::Seen, rewrite: &Rewrite) -> StoreResult<bool> {
        let (revision, old_lease) = seen.unwrap_or_default();
        let lease = self.connection.call(Grant::of(rewrite.lifetime)).await?.id;
        let put = Put {
            key: self.name.clone().into(),
            value: rewrite.note.encode(rewrite.expiry(unix_micros())).into(),
            lease,
            keep_lease: false,
        };
        let write = Txn {
            when: Some(Compare::changed_at(Range::key(&*self.name), revision)),
            then: vec![Step::put(put)],
            otherwise: Vec::new(),
        };
        let is_written = self.connection.call(write).await?.succeeded;
        let (spare, connection) = (
            if is_written { old_lease } else { lease },
            self.connection.clone(),
        );
        if spare != 0 {
            // If this fails, a lease without keys stays until it expires.
            let revoke = async move { connection.revoke(spare).await };
            tokio::spawn(tokio::time::timeout(lock_store::DEFAULT_TIMEOUT, revoke));
        }
        Ok(is_written)
    }
}

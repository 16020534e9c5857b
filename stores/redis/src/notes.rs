//! The keys' notes.
//!
//! An evicted result would be a second run, and the `volatile-` policies evict whatever has a ttl. So
//! unless the server never evicts, a note has none, and an index tells lockers when to delete it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{try_join, try_join_all};
use redis::Value;

use super::batching::Sending;
use super::connection::Eviction;
use super::script::{self, NoteOp, Request};
use super::{Setup, Topology};
use lock_store::note::{Note, Rewrite};
use lock_store::{StoreResult, refuse};

pub(crate) const EVICTS_ALL: &str = "the server's `allkeys-` policy may evict a remembered result, \
    which would be a second run: set maxmemory-policy to noeviction or a `volatile-` one, or admit it \
    with `best_effort=true`";

/// How many expired notes are deleted together.
const PAGE: usize = 128;

pub(crate) struct Notes<'a, T>(pub(crate) &'a T, pub(crate) &'a Setup);

impl<T: Topology> Notes<'_, T> {
    fn name(&self, key: &str) -> Arc<str> {
        self.1.names.note(key).into()
    }

    async fn send(&self, name: Arc<str>, op: NoteOp) -> StoreResult<Value> {
        Ok(self
            .0
            .send(Request::Notes(name, op), Sending::PLAIN)
            .await?)
    }

    async fn tell_index(&self, op: NoteOp) -> StoreResult<Value> {
        self.send(self.1.names.own("results").into(), op).await
    }

    pub(crate) async fn read(&self, key: &str) -> StoreResult<Option<Note>> {
        // The script takes several times as long, so it reads only once a note has needed it.
        let reads_time = &self.1.notes_need_time;
        if !reads_time.load(Relaxed) {
            let stored = self.send(self.name(key), NoteOp::Get).await?;
            if !script::needs_time(&stored) {
                return script::note(&stored);
            }
            reads_time.store(true, Relaxed);
        }
        script::note(&self.send(self.name(key), NoteOp::Read).await?)
    }

    pub(crate) async fn write(&self, key: &str, rewrite: Rewrite) -> StoreResult<Option<Note>> {
        let (name, rewrite) = (self.name(key), Arc::new(rewrite));
        let server = self.0.master_of(&name).ok_or_else(script::unexpected)?;
        let has_ttl = match server.eviction().await? {
            Eviction::AllKeys if !self.1.context.best_effort => return refuse(EVICTS_ALL),
            Eviction::Never | Eviction::AllKeys => true,
            Eviction::Possible => false,
        };
        let index = async {
            match has_ttl {
                true => Ok(Value::Nil),
                false => {
                    self.tell_index(NoteOp::Index(key.into(), rewrite.lifetime))
                        .await
                }
            }
        };
        let write = NoteOp::Write {
            rewrite: rewrite.clone(),
            has_ttl,
        };
        match try_join(index, self.send(name, write)).await?.1 {
            reply if script::is_held(&reply) => Ok(Some(rewrite.note.clone())),
            reply => script::note(&reply),
        }
    }

    pub(crate) async fn sweep(&self) -> StoreResult<()> {
        loop {
            let due = script::due(&self.tell_index(NoteOp::Due(PAGE)).await?)?;
            let deleted = try_join_all(due.iter().map(|key| self.delete_if_expired(key))).await?;
            if due.len() < PAGE || !deleted.contains(&true) {
                return Ok(());
            }
        }
    }

    async fn delete_if_expired(&self, key: &str) -> StoreResult<bool> {
        let is_gone = script::note(&self.send(self.name(key), NoteOp::Read).await?)?.is_none();
        if is_gone {
            self.tell_index(NoteOp::Unindex(key.into())).await?;
        }
        Ok(is_gone)
    }
}

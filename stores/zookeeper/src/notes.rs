//! The keys' notes: `%results/BUCKET/DIGEST` holds one, and its only child names its id and its expiry.
//!
//! A node's version starts again when it is made anew, so a late write or delete could strike a later
//! note. Each therefore removes that child in the same transaction, and fails if it is gone.

use std::time::{Duration, Instant};

use super::Shared;
use super::admin::{catch_up, children, read};
use super::connection::Connection;
use super::wire::{self, ANY_VERSION, Code, Life};
use futures_util::future::{try_join, try_join_all};
use lock_store::note::{Cell, Note, Rewrite, digest};
use lock_store::sync::Mutex;
use lock_store::{Context, StoreResult, clock};

/// No key's folder has this name, since `%re` is no escape.
const FOLDER: &str = "%results";

/// Only a write tells the leader's time. It is asked again when it is this old.
const FRESH: Duration = Duration::from_secs(60);

/// How many notes a sweep looks at together.
const PAGE: usize = 16;

pub(crate) struct Notes {
    folder: String,
    context: Context,
    /// The leader's time in microseconds, and when it got here.
    clock: Mutex<Option<(u64, Instant)>>,
    /// The buckets and the notes that the sweep has yet to look at.
    unswept: tokio::sync::Mutex<[Vec<String>; 2]>,
}

impl Notes {
    pub(crate) fn new(shared: &Shared, context: Context) -> Self {
        Self {
            folder: format!("{}/{FOLDER}", shared.layout.root().trim_end_matches('/')),
            context,
            clock: Mutex::default(),
            unswept: Default::default(),
        }
    }

    pub(crate) fn node<'a>(
        &'a self,
        shared: &'a Shared,
        connection: &'a Connection,
        key: &str,
    ) -> NoteNode<'a> {
        let digest = digest(key);
        NoteNode {
            notes: self,
            shared,
            connection,
            path: format!("{}/{}/{digest}", self.folder, &digest[..2]),
        }
    }

    /// A little behind the leader's. It makes the folder if that is missing.
    async fn now(&self, shared: &Shared, connection: &Connection) -> StoreResult<u64> {
        loop {
            if let Some((time, heard)) = *self.clock.lock()
                && let age = clock::now() - heard
                && age < FRESH
            {
                return Ok(time + age.as_micros() as u64);
            }
            match connection.send(wire::touch(&self.folder)).await? {
                Ok(stat) => {
                    let time = u64::try_from(stat.modified).unwrap_or(0).min(1 << 42) * 1000;
                    *self.clock.lock() = Some((time, clock::now()));
                }
                Err(Code::NO_NODE) => self.make_folder(shared, connection).await?,
                Err(code) => return Err(code.at(&self.folder)),
            }
        }
    }

    async fn make_folder(&self, shared: &Shared, connection: &Connection) -> StoreResult<()> {
        let private = shared.ensemble.has_credentials();
        let make = |path| connection.send(wire::create(path, &[], Life::Persistent, private));
        // One that exists may be closed to us, so only the last verdict counts.
        for path in shared.layout.ancestors() {
            let _ = make(path).await?;
        }
        match make(&self.folder).await? {
            Ok(_) | Err(Code::NODE_EXISTS) => Ok(()),
            Err(code) => Err(code.at(&self.folder)),
        }
    }

    /// Goes on where it stopped, for as long as it finds expired notes or `written` warrants.
    pub(crate) async fn sweep(
        &self,
        shared: &Shared,
        connection: &Connection,
        written: usize,
    ) -> StoreResult<()> {
        let timeouts = self.context.timeouts;
        let list = async |folder: &str| {
            let names = timeouts.timed(children(connection, folder)).await?;
            let mut paths = Vec::from_iter(names.iter().map(|name| format!("{folder}/{name}")));
            // Processes that live briefly must not all start at the same place.
            self.context.random.lock().shuffle(&mut paths);
            StoreResult::Ok(paths)
        };
        let [buckets, notes] = &mut *self.unswept.lock().await;
        let (mut budget, mut has_begun_anew) = (PAGE + 2 * written, false);
        while budget > 0 {
            if !notes.is_empty() {
                let page = notes.split_off(notes.len().saturating_sub(PAGE));
                let now = timeouts.timed(self.now(shared, connection)).await?;
                let swept = page
                    .iter()
                    .map(|path| delete_if_expired(connection, path, now));
                let swept = timeouts.timed(try_join_all(swept)).await?;
                budget = budget.saturating_sub(swept.iter().filter(|&&it| !it).count());
            } else if let Some(bucket) = buckets.pop() {
                *notes = list(&bucket).await?;
            } else if std::mem::replace(&mut has_begun_anew, true) {
                break;
            } else {
                *buckets = list(&self.folder).await?;
            }
        }
        Ok(())
    }
}

async fn delete_if_expired(connection: &Connection, path: &str, now: u64) -> StoreResult<bool> {
    let names = children(connection, path).await?;
    let expiry = |name: &str| {
        name.strip_prefix("v1-")?
            .split('-')
            .next()?
            .parse::<u64>()
            .ok()
    };
    let Some(name) = names
        .iter()
        .find(|name| expiry(name).is_some_and(|it| it <= now))
    else {
        return Ok(false);
    };
    let steps = [wire::delete(&format!("{path}/{name}")), wire::delete(path)];
    Ok(connection.send(wire::multi(steps)).await?.is_ok())
}

pub(crate) struct NoteNode<'a> {
    notes: &'a Notes,
    shared: &'a Shared,
    connection: &'a Connection,
    path: String,
}

impl NoteNode<'_> {
    fn child(&self, id: &str, expires: u64) -> String {
        format!("{}/v1-{expires}-{id}", self.path)
    }
}

impl Cell for NoteNode<'_> {
    /// The time, and the path of the child if there is a node.
    type Seen = (u64, Option<String>);

    async fn read(&self) -> StoreResult<(Option<Note>, Self::Seen)> {
        let now = self.notes.now(self.shared, self.connection).await?;
        let stored = try_join(catch_up(self.connection), read(self.connection, &self.path));
        let Some((record, _)) = stored.await?.1 else {
            return Ok((None, (now, None)));
        };
        let life = lock_store::Record::decode(&record).and_then(|mut it| it.tombstones.pop());
        let Some(life) = life else {
            return lock_store::refuse("the result is in a newer format: upgrade this program");
        };
        let child = self.child(&life.id, life.expires);
        Ok((Note::decode(&record, now), (now, Some(child))))
    }

    async fn swap(&self, (now, child): Self::Seen, rewrite: &Rewrite) -> StoreResult<bool> {
        let (path, private) = (&self.path, self.shared.ensemble.has_credentials());
        let expires = rewrite.expiry(now);
        let record = rewrite.note.encode(expires);
        let mut steps = match child {
            Some(child) => vec![
                wire::delete(&child),
                wire::set(path, record.as_bytes(), ANY_VERSION),
            ],
            None => vec![wire::create_in_multi(path, record.as_bytes(), private)],
        };
        steps.push(wire::create_in_multi(
            &self.child(&rewrite.note.id, expires),
            &[],
            private,
        ));
        let is_new = steps.len() == 2;
        let bucket = path.rsplit_once('/').unwrap_or_default().0;
        let make_bucket = || {
            self.connection
                .send(wire::create(bucket, &[], Life::Container, private))
        };
        let (made, written) = (
            is_new.then(make_bucket),
            self.connection.send(wire::multi(steps)),
        );
        if let Some(made) = made {
            match made.await? {
                Ok(_) | Err(Code::NODE_EXISTS) => {}
                Err(Code::NO_NODE) => self.notes.make_folder(self.shared, self.connection).await?,
                Err(code) => return Err(code.at(bucket)),
            }
        }
        match written.await? {
            Ok(()) => Ok(true),
            Err(Code::NO_NODE | Code::NODE_EXISTS) => Ok(false),
            Err(code) => Err(code.at(path)),
        }
    }
}

//! The account of all that a session may have put on the server.
//!
//! A node lasts as long as its session, so one that we forgot would hold its key for ever. Therefore
//! no create is sent without an [`OwnedNode`], and an `OwnedNode` that is dropped before its deletion was
//! confirmed marks its folder as doubtful. The folder stays so until a sweep has found it clean.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::connection::Connection;
use super::layout::{self, Place};
use super::wire::{self, Code};
use lock_store::sync::Mutex;
use lock_store::{Mode, StoreError, StoreResult, TOMBSTONE};

/// How long an unused folder is kept for the key's next use.
const IDLE: Duration = Duration::from_secs(1);

/// How many requests of housekeeping or listing may be ahead of a renewal.
pub(crate) const PAGE: usize = 256;

/// The server ends a session with one transaction that names all its nodes. Above 1 MB the other servers
/// cannot read that, and the ensemble stops (ZOOKEEPER-4306). The rest is for strays.
const MOST_BYTES: usize = 400_000;

pub(crate) struct OwnedNodes {
    signature: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    serial: u64,
    /// The session is about to be closed, which would take a new node with it.
    sealed: bool,
    /// The stems of the nodes that have an [`OwnedNode`]. Any other node with our signature is a stray.
    wanted: HashSet<Arc<str>>,
    /// What their paths take in the session's last transaction.
    bytes: usize,
    /// Folders that may hold a stray, and from when on a clean sweep settles it.
    doubtful: HashMap<Arc<str>, Instant>,
    /// Folders that a node has left, and when.
    idle: HashMap<Arc<str>, Instant>,
}

/// The responsibility for one node, from before its create is sent.
pub(crate) struct OwnedNode {
    nodes: Arc<OwnedNodes>,
    pub(crate) folder: Arc<str>,
    pub(crate) stem: Arc<str>,
    pub(crate) fate: Fate,
}

/// What the server has confirmed about a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Unknown,
    Created,
    Absent,
}

impl OwnedNode {
    /// Its path has a slash and ten digits more, and goes after its length.
    fn bytes(&self) -> usize {
        self.folder.len() + self.stem.len() + 15
    }
}

impl Drop for OwnedNode {
    fn drop(&mut self) {
        let (mut state, now) = (self.nodes.state.lock(), Instant::now());
        state.wanted.remove(&self.stem);
        state.bytes -= self.bytes();
        state.idle.insert(self.folder.clone(), now);
        let settled = match self.fate {
            Fate::Absent => return,
            Fate::Created => now,
            // The server should refuse a create from an earlier connection. This does not rely on it.
            Fate::Unknown => now + TOMBSTONE,
        };
        let doubt = state.doubtful.entry(self.folder.clone()).or_insert(settled);
        *doubt = settled.max(*doubt);
    }
}

impl OwnedNodes {
    pub(crate) fn new(signature: String) -> Arc<Self> {
        Arc::new(Self {
            signature,
            state: Mutex::default(),
        })
    }

    /// A node with a name that was never used, and whether its folder existed a moment ago.
    pub(crate) fn open(
        self: &Arc<Self>,
        folder: Arc<str>,
        mode: Mode,
    ) -> StoreResult<(OwnedNode, bool)> {
        let mut state = self.state.lock();
        if state.sealed {
            return Err(StoreError::not_applied("the session is being replaced"));
        }
        state.serial += 1;
        let stem: Arc<str> = layout::stem(&self.signature, state.serial, mode).into();
        state.wanted.insert(stem.clone());
        let idle = state.idle.remove(&folder);
        let node = OwnedNode {
            nodes: self.clone(),
            folder,
            stem,
            fate: Fate::Unknown,
        };
        state.bytes += node.bytes();
        Ok((node, idle.is_some()))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.state.lock().bytes < MOST_BYTES
    }

    /// If no node is wanted, refuses new ones from now on and returns `true`.
    pub(crate) fn seal_if_unused(&self) -> bool {
        let mut state = self.state.lock();
        state.sealed = state.wanted.is_empty();
        state.sealed
    }

    /// A folder's queue, from its `children`, once this session's strays are deleted from it.
    pub(crate) async fn without_strays(
        &self,
        connection: &Connection,
        folder: &str,
        children: wire::Answer<Vec<String>>,
    ) -> StoreResult<Vec<Place>> {
        let mut queue = match children {
            Ok(children) => layout::queue(children),
            Err(Code::NO_NODE) => Vec::new(),
            Err(code) => return Err(code.at(folder)),
        };
        let strays: Vec<_> = {
            let wanted = &self.state.lock().wanted;
            let is_stray = |place: &mut Place| {
                place.name.starts_with(&self.signature) && !wanted.contains(place.stem())
            };
            let strays = queue.extract_if(.., is_stray);
            strays
                .map(|stray| format!("{folder}/{}", stray.name))
                .collect()
        };
        try_join_all(strays.iter().map(|path| remove(connection, path))).await?;
        Ok(queue)
    }

    /// Deletes this session's strays from a folder.
    pub(crate) async fn sweep(&self, connection: &Connection, folder: &str) -> StoreResult<()> {
        let started = Instant::now();
        let children = connection.send(wire::children(folder)).await?;
        self.without_strays(connection, folder, children).await?;
        let doubtful = &mut self.state.lock().doubtful;
        if doubtful
            .get(folder)
            .is_some_and(|&settled| settled < started)
        {
            doubtful.remove(folder);
        }
        Ok(())
    }

    /// Sweeps each doubtful folder, whatever becomes of the others, and reports one failure.
    pub(crate) async fn sweep_doubtful(&self, connection: &Connection) -> StoreResult<()> {
        let folders: Vec<_> = self.state.lock().doubtful.keys().cloned().collect();
        let mut outcome = Ok(());
        for page in folders.chunks(PAGE) {
            let sweeps = page.iter().map(|folder| self.sweep(connection, folder));
            let swept = futures_util::future::join_all(sweeps).await;
            outcome = swept.into_iter().fold(outcome, Result::and);
        }
        outcome
    }

    /// Deletes the folders that this session has stopped using, or `all` that it has left.
    /// The server removes empty containers too, but by default only 10,000 a minute.
    pub(crate) async fn remove_idle_folders(&self, connection: &Connection, all: bool) {
        let now = Instant::now();
        let mut due: Vec<_> = self.state.lock().idle.clone().into_iter().collect();
        due.retain(|&(_, since)| all || since + IDLE <= now);
        for page in due.chunks(PAGE / 2) {
            let mut removals = Vec::new();
            for (folder, since) in page {
                removals.push(self.remove_folder(connection, folder, *since));
            }
            if try_join_all(removals).await.is_err() {
                return;
            }
        }
    }

    async fn remove_folder(
        &self,
        connection: &Connection,
        folder: &str,
        since: Instant,
    ) -> StoreResult<()> {
        let found = connection.send(wire::get(folder, false)).await?;
        if found.is_ok_and(|(data, _)| data == layout::FOLDER_DATA) {
            // One that is in use refuses, and is left to its last user.
            let _ = connection.send(wire::delete(folder)).await?;
        }
        let idle = &mut self.state.lock().idle;
        if idle.get(folder) == Some(&since) {
            idle.remove(folder);
        }
        Ok(())
    }
}

/// Deletes a node unless it is gone already.
/// Returns whether the node was there.
pub(crate) async fn remove(connection: &Connection, path: &str) -> StoreResult<bool> {
    match connection.send(wire::delete(path)).await? {
        Ok(()) => Ok(true),
        Err(Code::NO_NODE) => Ok(false),
        Err(code) => Err(code.at(path)),
    }
}

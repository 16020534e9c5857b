//! The stored form of a key's queue: an etcd key for each ticket, in order of creation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::wire::{KeyValue, Range};
use crate::Mode;
use crate::store::{Context, Entry, Op, Record, Reply, StoredMode, Ticket};

const FORMAT: u32 = 1;

/// Ends the name of the copy of a ticket that keeps its key taken for a `min_hold`.
pub(super) const HOLD: &str = ".hold";

/// Without its slashes, no name is a folder inside another's.
pub(super) fn escape(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}

/// What the names of a key's tickets start with.
pub(super) fn folder(context: &Context, key: &str) -> String {
    escape(&context.qualify(key)) + "/"
}

pub(super) fn path(context: &Context, ticket: &Ticket) -> String {
    folder(context, &ticket.key) + &ticket.id
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Value {
    format: u32,
    pub(super) owner: String,
    #[serde(with = "StoredMode")]
    pub(super) mode: Mode,
    /// When it was granted, in microseconds on the holder's wall clock. No rule reads the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) since: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) revoked: bool,
    /// In a hold, the token of its ticket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) token: Option<i64>,
}

impl Value {
    pub(super) fn new(ticket: &Ticket, since: Option<u64>) -> Self {
        Self {
            format: FORMAT,
            owner: ticket.owner.to_string(),
            mode: ticket.mode,
            since,
            revoked: false,
            token: None,
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a value holds only strings and integers")
    }
}

/// One etcd key in a folder.
pub(super) struct StoredKey {
    pub(super) kv: KeyValue,
    /// `None` is a newer format or another library's lock: it is exclusive, and is never changed.
    pub(super) value: Option<Value>,
}

impl StoredKey {
    pub(super) fn new(kv: KeyValue) -> Self {
        let value = serde_json::from_slice(&kv.value).ok();
        let value = value.filter(|value: &Value| value.format == FORMAT);
        Self { kv, value }
    }

    /// The place in the queue, and so the token. A hold shares its ticket's.
    pub(super) fn token(&self) -> i64 {
        let held_for = self.value.as_ref().and_then(|value| value.token);
        held_for.unwrap_or(self.kv.create_revision)
    }

    /// The value of a holder.
    pub(super) fn granted(&self) -> Option<&Value> {
        self.value.as_ref().filter(|value| value.since.is_some())
    }

    fn mode(&self) -> Mode {
        self.value
            .as_ref()
            .map_or(Mode::Exclusive, |value| value.mode)
    }
}

/// A folder at one revision.
pub(super) struct Queue {
    nodes: Vec<StoredKey>,
    pub(super) revision: i64,
}

impl Queue {
    pub(super) fn new(kvs: Vec<KeyValue>, revision: i64) -> Self {
        let mut nodes: Vec<_> = kvs.into_iter().map(StoredKey::new).collect();
        nodes.sort_by_key(|node| (node.token(), node.kv.create_revision));
        Self { nodes, revision }
    }

    pub(super) fn find(&self, path: &str) -> Option<&StoredKey> {
        self.nodes
            .iter()
            .find(|node| node.kv.key == path.as_bytes())
    }

    /// In order: a ticket, a hold, or a ticket and its hold. Foreign nodes are never grouped.
    pub(super) fn places(&self) -> impl Iterator<Item = &[StoredKey]> {
        self.nodes
            .chunk_by(|a, b| a.value.is_some() && a.token() == b.token())
    }

    fn ahead_of<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a StoredKey> {
        let firsts = self.places().map(|place| &place[0]);
        firsts.take_while(move |node| node.kv.key != path.as_bytes())
    }

    /// What the rules answer a ticket at its place, or at the back. Only the variant and the counts
    /// mean anything: etcd has the tokens and the times.
    pub(super) fn verdict(&self, ticket: &Arc<Ticket>, path: &str) -> Reply {
        let enter = Op::Enter {
            ticket: ticket.clone(),
            queue: true,
        };
        record_of(self.ahead_of(path)).apply(&enter, 0).reply
    }

    /// How many of the first places may hold the key together.
    pub(super) fn front(&self) -> usize {
        record_of(self.places().map(|place| &place[0]))
            .front()
            .len()
    }

    /// The one node that must go before a blocked ticket's turn can come. For permits any may do.
    pub(super) fn obstacle(&self, mode: Mode, path: &str) -> Option<Range> {
        let ahead = self.ahead_of(path);
        let node = match mode {
            Mode::Exclusive => ahead.last(),
            Mode::Shared => ahead.filter(|node| node.mode() != mode).last(),
            Mode::Permits(_) => None,
        };
        node.map(|node| Range::key(node.kv.key.clone()))
    }
}

fn record_of<'a>(nodes: impl Iterator<Item = &'a StoredKey>) -> Record {
    let mut record = Record::default();
    record.tickets.extend(nodes.map(|node| Entry {
        id: String::new(),
        owner: String::new(),
        mode: node.mode(),
        expires: 1,
        grant: None,
    }));
    record
}

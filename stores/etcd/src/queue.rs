//! The stored form of a key's queue: an etcd key for each ticket, in order of creation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::wire::{KeyValue, Range};
use lock_store::{Context, Entry, Mode, Op, Record, Reply, StoredMode, Ticket};

const FORMAT: u32 = 1;

/// Ends the name of the copy of a ticket that keeps its key taken for a `min_hold`.
pub(crate) const HOLD: &str = ".hold";

/// Without its slashes, no name is a folder inside another's.
pub(crate) fn escape(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}

/// What the names of a key's tickets start with.
pub(crate) fn folder(context: &Context, key: &str) -> String {
    escape(&context.qualify(key)) + "/"
}

pub(crate) fn path(context: &Context, ticket: &Ticket, name: u64) -> String {
    folder(context, &ticket.key) + &context.ticket_id(name)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Value {
    format: u32,
    pub(crate) owner: String,
    #[serde(with = "StoredMode")]
    pub(crate) mode: Mode,
    /// When it was granted, in microseconds on the holder's wall clock. No rule reads the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) since: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) revoked: bool,
    /// In a hold, the token of its ticket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<i64>,
}

impl Value {
    pub(crate) fn new(ticket: &Ticket, since: Option<u64>) -> Self {
        Self {
            format: FORMAT,
            owner: ticket.owner.to_string(),
            mode: ticket.mode,
            since,
            revoked: false,
            token: None,
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a value holds only strings and integers")
    }
}

/// One etcd key in a folder.
pub(crate) struct StoredKey {
    pub(crate) kv: KeyValue,
    /// `None` is a newer format or another library's lock: it is exclusive, and is never changed.
    pub(crate) value: Option<Value>,
}

impl StoredKey {
    pub(crate) fn new(kv: KeyValue) -> Self {
        let value = serde_json::from_slice(&kv.value).ok();
        let value = value.filter(|value: &Value| value.format == FORMAT);
        Self { kv, value }
    }

    /// The place in the queue, and so the token. A hold shares its ticket's.
    pub(crate) fn token(&self) -> i64 {
        let held_for = self.value.as_ref().and_then(|value| value.token);
        held_for.unwrap_or(self.kv.create_revision)
    }

    /// The value of a holder.
    pub(crate) fn granted(&self) -> Option<&Value> {
        self.value.as_ref().filter(|value| value.since.is_some())
    }

    fn mode(&self) -> Mode {
        self.value
            .as_ref()
            .map_or(Mode::Exclusive, |value| value.mode)
    }
}

/// A folder at one revision.
pub(crate) struct Queue {
    nodes: Vec<StoredKey>,
    pub(crate) revision: i64,
}

impl Queue {
    pub(crate) fn new(kvs: Vec<KeyValue>, revision: i64) -> Self {
        let mut nodes: Vec<_> = kvs.into_iter().map(StoredKey::new).collect();
        nodes.sort_by_key(|node| (node.token(), node.kv.create_revision));
        Self { nodes, revision }
    }

    pub(crate) fn find(&self, path: &str) -> Option<&StoredKey> {
        self.nodes
            .iter()
            .find(|node| node.kv.key == path.as_bytes())
    }

    /// In order: a ticket, a hold, or a ticket and its hold. Foreign nodes are never grouped.
    pub(crate) fn places(&self) -> impl Iterator<Item = &[StoredKey]> {
        self.nodes
            .chunk_by(|a, b| a.value.is_some() && a.token() == b.token())
    }

    fn ahead_of<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a StoredKey> {
        let firsts = self.places().map(|place| &place[0]);
        firsts.take_while(move |node| node.kv.key != path.as_bytes())
    }

    /// What the rules answer a ticket at its place, or at the back. Only the variant and the counts
    /// mean anything: etcd has the tokens and the times.
    pub(crate) fn verdict(&self, ticket: &Arc<Ticket>, path: &str) -> Reply {
        let enter = Op::Enter {
            ticket: ticket.clone(),
            queue: true,
        };
        record_of(self.ahead_of(path)).apply(&enter, 0).reply
    }

    /// How many of the first places may hold the key together.
    pub(crate) fn front(&self) -> usize {
        record_of(self.places().map(|place| &place[0]))
            .front()
            .len()
    }

    /// The one node that must go before a blocked ticket's turn can come. For permits any may do.
    pub(crate) fn obstacle(&self, mode: Mode, path: &str) -> Option<Range> {
        let ahead = self.ahead_of(path);
        let node = match mode {
            Mode::Exclusive => ahead.last(),
            Mode::Shared => ahead.filter(|node| node.mode() != mode).last(),
            _ => None,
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

#[test]
fn fuzz() {
    let sample =
        r#"{"format":1,"owner":"o","mode":{"permits":2},"since":5,"revoked":true,"token":7}"#;
    lock_fuzz::fuzz(&[sample], |input| {
        let stored = |create_revision| KeyValue {
            key: "k/a".into(),
            value: input.into(),
            create_revision,
            ..KeyValue::default()
        };
        let queue = Queue::new(vec![stored(1), stored(9)], 9);
        let _ = (queue.front(), queue.obstacle(Mode::Permits(2), "k/b"));
        queue.find("k/a")?.granted().cloned()
    });
}

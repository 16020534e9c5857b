//! The parts of etcd's v3 gRPC messages that the store uses, written out so that no build needs `protoc`.
//!
//! A `oneof` is written as its separate fields, which is the same on the wire.

use std::time::Duration;

use prost::Message;

/// A request, with its method and its reply.
pub(crate) trait Rpc: Message + Clone + 'static {
    const PATH: &'static str;
    type Reply: Message + Default + 'static;
}

macro_rules! rpcs {
    ($($request:ident -> $reply:ty = $path:literal;)*) => {$(
        impl Rpc for $request {
            const PATH: &'static str = concat!("/etcdserverpb.", $path);
            type Reply = $reply;
        }
    )*};
}

rpcs! {
    Range -> Ranged = "KV/Range";
    Txn -> Transacted = "KV/Txn";
    Grant -> Lease = "Lease/LeaseGrant";
    KeepAlive -> Lease = "Lease/LeaseKeepAlive";
    TimeToLive -> Lease = "Lease/LeaseTimeToLive";
    Revoke -> () = "Lease/LeaseRevoke";
    Watch -> Watched = "Watch/Watch";
    Authenticate -> Authenticated = "Auth/Authenticate";
    MemberList -> Members = "Cluster/MemberList";
    Status -> Health = "Maintenance/Status";
}

#[derive(Clone, Copy, Message)]
pub(crate) struct Header {
    #[prost(int64, tag = "3")]
    pub(crate) revision: i64,
    #[prost(uint64, tag = "4")]
    pub(crate) raft_term: u64,
}

#[derive(Clone, Message)]
pub(crate) struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub(crate) create_revision: i64,
    #[prost(int64, tag = "3")]
    pub(crate) mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(crate) value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub(crate) lease: i64,
}

/// One key, or those from `key` up to `end`. Deletions and watches begin with the same two fields.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) end: Vec<u8>,
    /// For reads only.
    #[prost(int64, tag = "3")]
    pub(crate) limit: i64,
}

impl Range {
    pub(crate) fn key(key: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.into(),
            ..Self::default()
        }
    }

    pub(crate) fn prefix(prefix: &str) -> Self {
        let mut range = Self::key(prefix);
        range.end = range.key.clone();
        match range.end.last_mut() {
            // UTF-8 has no byte 255.
            Some(last) => *last += 1,
            None => (range.key, range.end) = (vec![0], vec![0]),
        }
        range
    }

    /// The parts before and after a range within this one.
    pub(crate) fn around(self, gap: Self) -> [Self; 2] {
        let between = |(key, end)| Self { key, end, limit: 0 };
        [(self.key, gap.key), (gap.end, self.end)].map(between)
    }
}

#[derive(Clone, Message)]
pub(crate) struct Ranged {
    #[prost(message, required, tag = "1")]
    pub(crate) header: Header,
    #[prost(message, repeated, tag = "2")]
    pub(crate) kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub(crate) more: bool,
}

#[derive(Clone, Message)]
pub(crate) struct Put {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(crate) lease: i64,
    #[prost(bool, tag = "6")]
    pub(crate) keep_lease: bool,
}

/// Holds if every key of a range has this revision. A range without keys has revision 0.
#[derive(Clone, Message)]
pub(crate) struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
    #[prost(bytes = "vec", tag = "64")]
    end: Vec<u8>,
}

impl Compare {
    pub(crate) fn created_at(Range { key, end, .. }: Range, revision: i64) -> Self {
        Self {
            target: 1,
            key,
            end,
            create_revision: Some(revision),
            mod_revision: None,
        }
    }

    pub(crate) fn changed_at(Range { key, end, .. }: Range, revision: i64) -> Self {
        Self {
            target: 2,
            key,
            end,
            create_revision: None,
            mod_revision: Some(revision),
        }
    }
}

#[derive(Clone, Message)]
pub(crate) struct Step {
    #[prost(message, optional, tag = "1")]
    read: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Range>,
}

impl Step {
    pub(crate) fn read(range: Range) -> Self {
        Self {
            read: Some(range),
            ..Self::default()
        }
    }

    pub(crate) fn put(put: Put) -> Self {
        Self {
            put: Some(put),
            ..Self::default()
        }
    }

    pub(crate) fn delete(range: Range) -> Self {
        Self {
            delete: Some(range),
            ..Self::default()
        }
    }
}

#[derive(Clone, Message)]
pub(crate) struct Txn {
    #[prost(message, optional, tag = "1")]
    pub(crate) when: Option<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) then: Vec<Step>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) otherwise: Vec<Step>,
}

#[derive(Clone, Message)]
pub(crate) struct Transacted {
    #[prost(message, required, tag = "1")]
    pub(crate) header: Header,
    #[prost(bool, tag = "2")]
    pub(crate) succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub(crate) steps: Vec<Stepped>,
}

#[derive(Clone, Message)]
pub(crate) struct Stepped {
    #[prost(message, optional, tag = "1")]
    pub(crate) read: Option<Ranged>,
}

#[derive(Clone, Message)]
pub(crate) struct Grant {
    #[prost(int64, tag = "1")]
    pub(crate) seconds: i64,
}

impl Grant {
    /// Rounds up, to at most the longest lease that etcd grants.
    pub(crate) fn of(ttl: Duration) -> Self {
        let seconds = ttl.as_nanos().div_ceil(1_000_000_000);
        Self {
            seconds: seconds.clamp(1, 9_000_000_000) as i64,
        }
    }
}

#[derive(Clone, Message)]
pub(crate) struct KeepAlive {
    #[prost(int64, tag = "1")]
    pub(crate) lease: i64,
}

#[derive(Clone, Message)]
pub(crate) struct TimeToLive {
    #[prost(int64, tag = "1")]
    pub(crate) lease: i64,
}

#[derive(Clone, Message)]
pub(crate) struct Revoke {
    #[prost(int64, tag = "1")]
    pub(crate) lease: i64,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct Lease {
    #[prost(message, required, tag = "1")]
    pub(crate) header: Header,
    #[prost(int64, tag = "2")]
    pub(crate) id: i64,
    /// Not positive if the lease has ended.
    #[prost(int64, tag = "3")]
    pub(crate) seconds: i64,
}

#[derive(Clone, Message)]
pub(crate) struct Watch {
    #[prost(message, required, tag = "1")]
    pub(crate) create: Range,
}

#[derive(Clone, Message)]
pub(crate) struct Watched {
    #[prost(message, required, tag = "1")]
    pub(crate) header: Header,
    #[prost(bool, tag = "3")]
    pub(crate) created: bool,
    #[prost(bool, tag = "4")]
    pub(crate) canceled: bool,
    #[prost(message, repeated, tag = "11")]
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, Message)]
pub(crate) struct Event {
    /// An enumeration of 0 for a put and 1 for a deletion.
    #[prost(bool, tag = "1")]
    pub(crate) deleted: bool,
}

#[derive(Clone, Message)]
pub(crate) struct Authenticate {
    #[prost(string, tag = "1")]
    pub(crate) user: String,
    #[prost(string, tag = "2")]
    pub(crate) password: String,
}

#[derive(Clone, Message)]
pub(crate) struct Authenticated {
    #[prost(string, tag = "2")]
    pub(crate) token: String,
}

#[derive(Clone, Message)]
pub(crate) struct MemberList {}

#[derive(Clone, Message)]
pub(crate) struct Members {
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub(crate) members: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub(crate) struct Status {}

#[derive(Clone, Message)]
pub(crate) struct Health {
    #[prost(string, tag = "2")]
    pub(crate) version: String,
    #[prost(string, repeated, tag = "8")]
    pub(crate) alarms: Vec<String>,
}

//! The parts of etcd's v3 gRPC messages that the store uses, written out so that no build needs `protoc`.
//!
//! A `oneof` is written as its separate fields, which is the same on the wire.

use std::time::Duration;

use prost::Message;

/// A request, with its method and its reply.
pub(super) trait Rpc: Message + Clone + 'static {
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
pub(super) struct Header {
    #[prost(int64, tag = "3")]
    pub(super) revision: i64,
    #[prost(uint64, tag = "4")]
    pub(super) raft_term: u64,
}

#[derive(Clone, Message)]
pub(super) struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub(super) create_revision: i64,
    #[prost(int64, tag = "3")]
    pub(super) mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(super) value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub(super) lease: i64,
}

/// One key, or those from `key` up to `end`. Deletions and watches begin with the same two fields.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) end: Vec<u8>,
    /// For reads only.
    #[prost(int64, tag = "3")]
    pub(super) limit: i64,
}

impl Range {
    pub(super) fn key(key: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.into(),
            ..Self::default()
        }
    }

    pub(super) fn prefix(prefix: &str) -> Self {
        let mut range = Self::key(prefix);
        range.end = range.key.clone();
        match range.end.last_mut() {
            // UTF-8 has no byte 255.
            Some(last) => *last += 1,
            None => (range.key, range.end) = (vec![0], vec![0]),
        }
        range
    }
}

#[derive(Clone, Message)]
pub(super) struct Ranged {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(message, repeated, tag = "2")]
    pub(super) kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

#[derive(Clone, Message)]
pub(super) struct Put {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) lease: i64,
    #[prost(bool, tag = "6")]
    pub(super) keep_lease: bool,
}

/// Holds if every key of a range has this revision. A range without keys has revision 0.
#[derive(Clone, Message)]
pub(super) struct Compare {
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
    pub(super) fn created_at(Range { key, end, .. }: Range, revision: i64) -> Self {
        Self {
            target: 1,
            key,
            end,
            create_revision: Some(revision),
            mod_revision: None,
        }
    }

    pub(super) fn changed_at(Range { key, end, .. }: Range, revision: i64) -> Self {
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
pub(super) struct Step {
    #[prost(message, optional, tag = "1")]
    read: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Range>,
}

impl Step {
    pub(super) fn read(range: Range) -> Self {
        Self {
            read: Some(range),
            ..Self::default()
        }
    }

    pub(super) fn put(put: Put) -> Self {
        Self {
            put: Some(put),
            ..Self::default()
        }
    }

    pub(super) fn delete(range: Range) -> Self {
        Self {
            delete: Some(range),
            ..Self::default()
        }
    }
}

#[derive(Clone, Message)]
pub(super) struct Txn {
    #[prost(message, optional, tag = "1")]
    pub(super) when: Option<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub(super) then: Vec<Step>,
    #[prost(message, repeated, tag = "3")]
    pub(super) otherwise: Vec<Step>,
}

#[derive(Clone, Message)]
pub(super) struct Transacted {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(bool, tag = "2")]
    pub(super) succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub(super) steps: Vec<Stepped>,
}

#[derive(Clone, Message)]
pub(super) struct Stepped {
    #[prost(message, optional, tag = "1")]
    pub(super) read: Option<Ranged>,
}

#[derive(Clone, Message)]
pub(super) struct Grant {
    #[prost(int64, tag = "1")]
    pub(super) seconds: i64,
}

impl Grant {
    /// Rounds up, to at most the longest lease that etcd grants.
    pub(super) fn of(ttl: Duration) -> Self {
        let seconds = ttl.as_nanos().div_ceil(1_000_000_000);
        Self {
            seconds: seconds.clamp(1, 9_000_000_000) as i64,
        }
    }
}

#[derive(Clone, Message)]
pub(super) struct KeepAlive {
    #[prost(int64, tag = "1")]
    pub(super) lease: i64,
}

#[derive(Clone, Message)]
pub(super) struct TimeToLive {
    #[prost(int64, tag = "1")]
    pub(super) lease: i64,
}

#[derive(Clone, Message)]
pub(super) struct Revoke {
    #[prost(int64, tag = "1")]
    pub(super) lease: i64,
}

#[derive(Clone, Copy, Message)]
pub(super) struct Lease {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(int64, tag = "2")]
    pub(super) id: i64,
    /// Not positive if the lease has ended.
    #[prost(int64, tag = "3")]
    pub(super) seconds: i64,
}

#[derive(Clone, Message)]
pub(super) struct Watch {
    #[prost(message, required, tag = "1")]
    pub(super) create: Range,
}

#[derive(Clone, Message)]
pub(super) struct Watched {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(bool, tag = "3")]
    pub(super) created: bool,
    #[prost(bool, tag = "4")]
    pub(super) canceled: bool,
    #[prost(message, repeated, tag = "11")]
    pub(super) events: Vec<Event>,
}

#[derive(Clone, Message)]
pub(super) struct Event {
    /// An enumeration of 0 for a put and 1 for a deletion.
    #[prost(bool, tag = "1")]
    pub(super) deleted: bool,
}

#[derive(Clone, Message)]
pub(super) struct Authenticate {
    #[prost(string, tag = "1")]
    pub(super) user: String,
    #[prost(string, tag = "2")]
    pub(super) password: String,
}

#[derive(Clone, Message)]
pub(super) struct Authenticated {
    #[prost(string, tag = "2")]
    pub(super) token: String,
}

#[derive(Clone, Message)]
pub(super) struct MemberList {}

#[derive(Clone, Message)]
pub(super) struct Members {
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub(super) members: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub(super) struct Status {}

#[derive(Clone, Message)]
pub(super) struct Health {
    #[prost(string, tag = "2")]
    pub(super) version: String,
    #[prost(string, repeated, tag = "8")]
    pub(super) alarms: Vec<String>,
}

//! The arguments and replies of `script.lua`.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};

use super::names::Names;
use lock_store::epoch::Witness;
use lock_store::note::{Note, Rewrite};
use lock_store::{Grace, LockInfo, Mode, Op, Reply, Role, StoreError, StoreResult, Ticket};

// A reply is a token, one of these codes, a list that starts with one, or the text of an error.
const GONE: i64 = 0;
const REVOKED: i64 = -1;
const FOREIGN: i64 = -2;
const BLOCKED: i64 = -3;
const HOLDERS: i64 = -5;
const RECOVERING: i64 = -6;
const LEFT: i64 = -7;
const NOTE: i64 = -8;
const DUE: i64 = -9;

/// One operation of the script.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    Apply(Op),
    /// Enters without queueing. If blocked, asks to be woken in place of whoever asked before.
    Watch(Arc<Ticket>),
    /// Renews, gives the ticket this token, and raises the mark to it. The reply has the token that
    /// the ticket had, if that was larger.
    Settle(Arc<Ticket>, u64),
    /// Reads a key's holders or waiters.
    Describe(Arc<str>, Role),
    /// Visits the epoch of a cluster's master, which has this name, and tells it a slot's [`Recovery::first`].
    /// The reply is `is_taken` if it knows another.
    Vouch(Arc<str>, Witness, Option<(u16, i64)>),
    /// Leaves at most so much of the grace that covers a key, if that has this [`Recovery::since`].
    Shorten(Arc<str>, i64, Duration),
    /// An operation of `notes.lua`, on the Redis key with this name.
    Notes(Arc<str>, NoteOp),
}

#[derive(Clone, Debug)]
pub(crate) enum NoteOp {
    /// Reads without the script, and so without the time. Those that are pending share an `MGET`.
    Get,
    /// Reads, and deletes a note that has expired.
    Read,
    Write {
        rewrite: Arc<Rewrite>,
        has_ttl: bool,
    },
    /// Has the index list a key until at least this long from now.
    Index(Arc<str>, Duration),
    /// Asks the index for up to this many keys whose time is over.
    Due(usize),
    Unindex(Arc<str>),
}

impl NoteOp {
    fn write(&self, call: &mut Cmd) {
        let millis = |time: &Duration| time.as_nanos().div_ceil(1_000_000) as u64;
        match self {
            Self::Get | Self::Read => call.arg(("note", "", "", "")),
            Self::Write { rewrite, has_ttl } => {
                let Rewrite {
                    note,
                    lifetime,
                    over,
                } = &**rewrite;
                let over = Vec::from_iter(over.iter().map(|id| id.as_deref().unwrap_or("-")));
                let detail = format!("{} ,{}, {}", u8::from(*has_ttl), over.join(","), note.text);
                call.arg(("note", &note.id, millis(lifetime), detail))
            }
            Self::Index(key, lifetime) => call.arg(("index", &**key, millis(lifetime), "")),
            Self::Due(most) => call.arg(("due", "", most, "")),
            Self::Unindex(key) => call.arg(("unindex", &**key, "", "")),
        };
    }
}

/// What the script needs to keep an epoch.
#[derive(Clone, Copy)]
pub(crate) struct Keeper<'a> {
    /// The server's identity, or `?` to have the script find one.
    pub(crate) server: &'a str,
    pub(crate) remembers: bool,
    pub(crate) may_evict: bool,
}

/// A [`Reply::Recovering`], with the times that tell its epoch and its grace from others.
pub(crate) struct Recovery {
    pub(crate) grace: Grace,
    pub(crate) is_taken: bool,
    pub(crate) since: i64,
    pub(crate) first: i64,
}

impl Recovery {
    pub(crate) fn read(value: &Value) -> Option<Self> {
        use Value::Int;
        let [
            Int(RECOVERING),
            Int(age @ 0..),
            Int(left @ 0..=60_000_000),
            Int(is_taken),
            Int(since),
            Int(first),
        ] = *value.as_sequence()?
        else {
            return None;
        };
        let [age, left] = [age, left].map(|time| Duration::from_micros(time as u64));
        let (grace, is_taken) = (Grace { age, left }, is_taken != 0);
        Some(Self {
            grace,
            is_taken,
            since,
            first,
        })
    }

    pub(crate) fn value(&self) -> Value {
        let [age, left] = [self.grace.age, self.grace.left].map(|time| time.as_micros() as i64);
        let parts = [
            RECOVERING,
            age,
            left,
            self.is_taken.into(),
            self.since,
            self.first,
        ];
        Value::Array(parts.map(Value::Int).into())
    }
}

impl Request {
    pub(crate) fn key(&self) -> &Arc<str> {
        match self {
            Self::Apply(op) => op.key(),
            Self::Watch(ticket) | Self::Settle(ticket, _) => &ticket.key,
            Self::Describe(key, _)
            | Self::Vouch(key, ..)
            | Self::Shorten(key, ..)
            | Self::Notes(key, _) => key,
        }
    }

    /// The pieces of its Redis key.
    pub(crate) fn name<'a>(&'a self, names: &'a Names) -> [&'a str; 3] {
        match self {
            Self::Vouch(name, ..) | Self::Notes(name, _) => [name, "", ""],
            _ => names.parts(self.key()),
        }
    }

    /// The ticket that this request may be granted for.
    pub(crate) fn entering(&self) -> Option<&Arc<Ticket>> {
        match self {
            Self::Apply(Op::Enter { ticket, .. } | Op::Replace { ticket, .. })
            | Self::Watch(ticket) => Some(ticket),
            _ => None,
        }
    }

    /// Whether replicas must confirm it, where the URL asks for that.
    pub(crate) fn is_confirmed(&self) -> bool {
        matches!(
            self,
            Self::Apply(Op::Renew(_) | Op::StartMinHold { .. } | Op::Reclaim { .. })
                | Self::Settle(..)
                | Self::Notes(_, NoteOp::Write { .. })
        )
    }

    pub(crate) fn is_get(&self) -> bool {
        matches!(self, Self::Notes(_, NoteOp::Get))
    }

    /// Whether it needs the mark or the tombstones.
    pub(crate) fn needs_side_keys(&self) -> bool {
        match self {
            Self::Apply(Op::Leave { unanswered, .. }) => *unanswered,
            Self::Apply(Op::Reclaim { .. }) | Self::Settle(..) => true,
            _ => self.entering().is_some(),
        }
    }

    fn write(&self, call: &mut Cmd, scratch: &mut String) {
        let (name, ticket) = match self {
            Self::Apply(op) => match op {
                Op::Enter { ticket, queue } => (if *queue { "enter" } else { "try" }, Some(ticket)),
                Op::Renew(ticket) => ("renew", Some(ticket)),
                Op::StartMinHold { ticket, .. } => ("bind", Some(ticket)),
                Op::Reclaim { ticket, .. } => ("reclaim", Some(ticket)),
                Op::Replace { ticket, .. } => ("replace", Some(ticket)),
                Op::Leave {
                    ticket,
                    keep_min_hold: keep,
                    ..
                } => (if *keep { "leave" } else { "withdraw" }, Some(ticket)),
                Op::Revoke { force, .. } => (if *force { "force" } else { "revoke" }, None),
            },
            Self::Watch(ticket) => ("watch", Some(ticket)),
            Self::Settle(ticket, _) => ("settle", Some(ticket)),
            Self::Describe(..) => ("describe", None),
            Self::Notes(_, op) => return op.write(call),
            &Self::Vouch(_, witness, slot) => {
                let (slot, first) = slot.map_or((String::new(), 0), |(slot, first)| {
                    (slot.to_string(), first)
                });
                call.arg(("vouch", slot, witness as u8, first));
                return;
            }
            Self::Shorten(_, since, left) => {
                call.arg(("shorten", "", left.as_micros().div_ceil(1000) as u64, since));
                return;
            }
        };
        call.arg(name).arg(ticket.map_or("", |ticket| &ticket.id));
        call.arg(ticket.map_or(0, |ticket| ticket.ttl.as_nanos().div_ceil(1_000_000) as u64));
        match self {
            Self::Apply(Op::Enter { ticket, .. } | Op::Reclaim { ticket, .. })
            | Self::Watch(ticket) => {
                scratch.clear();
                if let Self::Apply(Op::Reclaim {
                    token, min_hold, ..
                }) = self
                {
                    scratch.push_str(&format!("{token} {} ", min_hold.as_nanos().div_ceil(1000)));
                }
                match ticket.mode {
                    Mode::Shared => scratch.push('s'),
                    Mode::Permits(count) => scratch.push_str(&count.to_string()),
                    _ => scratch.push('x'),
                }
                scratch.extend([" ", &ticket.owner]);
                call.arg(&*scratch)
            }
            Self::Apply(Op::StartMinHold { min_hold, .. }) => {
                call.arg(min_hold.as_nanos().div_ceil(1000) as u64)
            }
            Self::Apply(Op::Leave {
                unanswered: true, ..
            }) => call.arg("bury"),
            Self::Apply(Op::Replace { old, ticket }) => {
                call.arg([old, " ", &ticket.owner].concat())
            }
            Self::Settle(_, token) => call.arg(token),
            Self::Describe(_, Role::Waiter) => call.arg("waiters"),
            _ => call.arg(""),
        };
    }
}

/// Completes an `EVAL` or `EVALSHA` with its keys and arguments. Requests that enter must come last.
pub(crate) fn write_call<'a>(
    call: &mut Cmd,
    names: &Names,
    keeper: Option<Keeper<'_>>,
    requests: impl ExactSizeIterator<Item = &'a Request> + Clone,
) {
    let side_keys = requests.clone().find(|request| request.needs_side_keys());
    let with_epoch = requests
        .clone()
        .find(|request| !matches!(request, Request::Describe(..) | Request::Notes(..)));
    let with_epoch = keeper.zip(with_epoch);
    call.arg(requests.len() + side_keys.map_or(0, |_| 2) + with_epoch.map_or(0, |_| 1));
    let mut scratch = String::with_capacity(128);
    for request in requests.clone() {
        scratch.clear();
        scratch.extend(request.name(names));
        call.arg(&scratch);
    }
    if let Some(request) = side_keys {
        let [tombstones, mark] = names.side_keys(request.key());
        call.arg(&*tombstones).arg(&*mark);
    }
    match with_epoch {
        Some((_, Request::Vouch(name, ..))) => call.arg(&**name),
        Some((_, request)) => call.arg(&*names.epoch(request.key())),
        None => call,
    };
    call.arg(&names.channels);
    call.arg(with_epoch.map_or(("", ""), |(keeper, _)| {
        let letters = [["", "e"], ["r", "re"]];
        (
            keeper.server,
            letters[usize::from(keeper.remembers)][usize::from(keeper.may_evict)],
        )
    }));
    requests.for_each(|request| request.write(call, &mut scratch));
}

/// The reply to `op`. A `Blocked` has `pushed` set if the script will publish a wake-up.
pub(crate) fn reply(op: &Op, value: &Value) -> StoreResult<Reply> {
    use Value::{Array, Int};
    if let Some(Recovery {
        grace, is_taken, ..
    }) = Recovery::read(value)
    {
        return Ok(Reply::Recovering { grace, is_taken });
    }
    Ok(match (value, op) {
        (Int(LEFT), _) => Reply::Left,
        (Int(GONE), _) => Reply::Gone,
        (Int(REVOKED), _) => Reply::Revoked,
        (
            &Int(token @ 1..),
            Op::Enter { ticket, .. }
            | Op::Renew(ticket)
            | Op::StartMinHold { ticket, .. }
            | Op::Reclaim { ticket, .. }
            | Op::Replace { ticket, .. },
        ) => Reply::Held {
            token: token as u64,
            ttl: ticket.ttl,
        },
        (Array(parts), _) => match parts[..] {
            [Int(FOREIGN), _] => op.reply_if_foreign(),
            [
                Int(BLOCKED),
                Int(ahead @ 0..),
                Int(time_left @ 0..),
                Int(held_for),
            ] => Reply::Blocked {
                ahead: ahead as usize,
                pushed: true,
                time_left: Some(Duration::from_micros(time_left as u64)),
                held_for: Duration::from_micros(held_for.try_into().unwrap_or(0)),
            },
            _ => return Err(unexpected()),
        },
        _ => return Err(unexpected()),
    })
}

/// Whether a reply grants or renews a lease, or says that a note was written.
pub(crate) fn is_held(value: &Value) -> bool {
    matches!(value, Value::Int(1..))
}

pub(crate) fn is_blocked(value: &Value) -> bool {
    matches!(value.as_sequence(), Some([Value::Int(BLOCKED), ..]))
}

/// The reply to [`Request::Describe`].
pub(crate) fn described(key: &str, value: &Value) -> StoreResult<Vec<LockInfo>> {
    use Value::{Array, Int};
    let describe = |holder: &Value, waiters: i64| {
        let (id, mode, owner, token, age, time_left): (String, String, String, u64, u64, u64) =
            redis::from_redis_value_ref(holder).map_err(|_| unexpected())?;
        let mut info = lock_store::foreign_holder(key.into());
        info.mode = match &*mode {
            "s" => Mode::Shared,
            other => other.parse().map_or(Mode::Exclusive, Mode::Permits),
        };
        (info.ticket, info.owner, info.waiters) = (id, owner, waiters as usize);
        if token > 0 {
            (info.token, info.age) = (Some(token), Some(Duration::from_micros(age)));
            info.time_left = Some(Duration::from_micros(time_left));
        }
        Ok(info)
    };
    match value {
        Int(GONE) => Ok(Vec::new()),
        Array(parts) => match &parts[..] {
            [Int(FOREIGN), Int(millis)] => {
                let mut info = lock_store::foreign_holder(key.into());
                info.time_left = u64::try_from(*millis).ok().map(Duration::from_millis);
                Ok(vec![info])
            }
            [Int(HOLDERS), Int(waiters @ 0..), Array(holders)] => {
                let holders = holders.iter();
                holders.map(|holder| describe(holder, *waiters)).collect()
            }
            _ => Err(unexpected()),
        },
        _ => Err(unexpected()),
    }
}

/// The note that a read has found, or that has kept a write out.
pub(crate) fn note(value: &Value) -> StoreResult<Option<Note>> {
    let read = |stored| {
        let (expires, rest) = str::from_utf8(stored).ok()?.split_once(' ')?;
        let is_ours = expires == "-" || expires.parse::<u64>().is_ok();
        let (id, text) = rest.split_once(' ').filter(|_| is_ours)?;
        let (id, text) = (id.into(), text.into());
        Some(Note { id, text })
    };
    match value {
        Value::Nil => Ok(None),
        Value::BulkString(stored) => Ok(Some(read(stored).unwrap_or_else(Note::unreadable))),
        _ => match value.as_sequence() {
            Some([Value::Int(NOTE), stored]) => note(stored),
            _ => Err(unexpected()),
        },
    }
}

/// Whether [`NoteOp::Get`] has found a note that no ttl ends, and that may have expired.
pub(crate) fn needs_time(value: &Value) -> bool {
    matches!(value, Value::BulkString(stored) if !stored.starts_with(b"- "))
}

/// The reply to [`NoteOp::Due`].
pub(crate) fn due(value: &Value) -> StoreResult<Vec<String>> {
    match value.as_sequence() {
        Some([Value::Int(DUE), keys]) => {
            redis::from_redis_value_ref(keys).map_err(|_| unexpected())
        }
        _ => Err(unexpected()),
    }
}

pub(crate) fn unexpected() -> StoreError {
    StoreError::unknown("the server's reply has an unexpected form")
}

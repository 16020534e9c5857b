//! Tells whether one address hides several servers.
//!
//! Envoy and twemproxy route a script by its first key, so a call that folds two locks could put one
//! on the wrong shard. A proxy may pass other commands on to a shard, so there is an experiment too: one key is
//! written, and then read in calls that start with other keys.

use redis::{Pipeline, Value};

use super::errors;
use super::names::Names;
use lock_store::StoreResult;

/// Two shards of equal weight pass for one once in 2 to this power.
const READS: usize = 24;

const SCRIPT: &str = "return redis.call(ARGV[1], KEYS[2], unpack(ARGV, 2))";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shards {
    One,
    Several,
    /// The server takes no write at the moment, or none of this key from this user.
    Unknown,
}

/// Whether the reply to `CLIENT ID` is a server's own. Behind a proxy, one shard may become several.
pub(crate) fn is_direct(reply: &Value) -> bool {
    match reply {
        Value::ServerError(error) => error.code() == "NOPERM",
        reply => matches!(reply, Value::Int(_)),
    }
}

/// Adds the experiment's commands.
pub(crate) fn ask(commands: &mut Pipeline, names: &Names) {
    let random = || names.own(&format!("probe:{:x}", getrandom::u64().unwrap_or(0)));
    let key = random();
    let mut call = |first: &str, words: &[&str]| {
        commands.cmd("EVAL").arg((SCRIPT, 2, first, &key, words));
    };
    call(&key, &["SET", "1", "PX", "60000"]);
    (0..READS).for_each(|_| call(&random(), &["EXISTS"]));
    call(&key, &["DEL"]);
}

/// Reads their replies. It fails for a server that refuses a call across its shards.
pub(crate) fn count(replies: impl Iterator<Item = Value>) -> StoreResult<Shards> {
    let mut shards = Shards::One;
    for reply in replies {
        match reply {
            Value::ServerError(error) if error.code() == "CROSSSLOT" => {
                return Err(errors::from_server(&errors::text(&error)));
            }
            Value::ServerError(_) => return Ok(Shards::Unknown),
            Value::Int(0) => shards = Shards::Several,
            _ => {}
        }
    }
    Ok(shards)
}

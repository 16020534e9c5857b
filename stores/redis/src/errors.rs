//! Sorts the errors of the server and of its client crate.

use redis::{ErrorKind, RedisError, ServerError};

use lock_store::{StoreError, network};

/// Errors that a server gives before it changes anything, and that pass.
const PASSING: [&str; 12] = [
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOREPLICAS",
    "NOSCRIPT",
    "OOM",
    "READONLY",
    "TRYAGAIN",
];

/// How versions of the server word a missing permission, inside a script or outside.
const DENIED: [&str; 3] = ["NOPERM", "ACL failure", "The user executing the script"];

pub(crate) fn text(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// Redis 6.2 and Dragonfly put the code of a script's failed command inside the text.
pub(crate) fn code(text: &str) -> &str {
    let mut inner = text.split(' ').filter_map(|word| word.strip_prefix('-'));
    let inner = inner.find(|code| PASSING.contains(code));
    inner.or(text.split(' ').next()).unwrap_or_default()
}

/// An error reply, given as its whole text.
pub(crate) fn from_server(text: &str) -> StoreError {
    let code = code(text);
    // The rest of this one repeats our arguments, which may be a password or the whole script.
    let text = text.split(", with args").next().unwrap_or_default();
    let text = text.replace(char::is_control, " ");
    if code == "NOAUTH" {
        StoreError::refused("the server wants a password: write redis://:password@host")
    } else if DENIED.iter().any(|words| text.contains(words)) {
        StoreError::refused(format!(
            "the user lacks a permission ({text}): allow it on the namespace's keys, with the \
             ACL in docs/stores/redis.md"
        ))
    } else if code == "CROSSSLOT" {
        StoreError::refused(
            "the server has several shards behind this address (CROSSSLOT): put the namespace in \
             braces on every client, as in LOCK_NAMESPACE={lock}, which keeps all locks on one",
        )
    } else if ["WRONGPASS", "DENIED"].contains(&code) || text.contains("unknown command") {
        StoreError::refused(text)
    } else if PASSING.contains(&code) {
        StoreError::not_applied(text)
    } else {
        StoreError::unknown(text)
    }
}

pub(crate) fn from_client(error: RedisError) -> StoreError {
    let text = error.to_string();
    // The client crate blames the login for any error reply to AUTH or SELECT.
    let passing = [
        "max number of clients",
        "is busy running",
        "is loading the dataset",
    ];
    if let Some(words) = passing.iter().find(|words| text.contains(*words)) {
        StoreError::not_applied(format!("the server takes no connection now ({words})"))
    } else if error.kind() == ErrorKind::AuthenticationFailed {
        StoreError::refused("the server refused the user name or the password")
    } else if text.contains("switch database") {
        StoreError::refused(format!("cannot select the database: {text}"))
    } else if error.kind() == ErrorKind::InvalidClientConfig {
        StoreError::refused(error)
    } else if let Some(code) = error.code() {
        from_server(&format!("{code} {}", error.detail().unwrap_or_default()))
    } else {
        network::failure(error)
    }
}

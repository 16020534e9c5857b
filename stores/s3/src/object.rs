//! The name and the text of a key's object.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

const SUFFIX: &str = ".lock";

/// A longer name is cut here and gets a hash, because MinIO allows 255 bytes between slashes.
const LONGEST: usize = 180;

/// No object with a ticket is as small as this, and every object without one is.
const FREE_BYTES: u64 = 100;

fn escape(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// What the objects of all names with this prefix start with.
pub(crate) fn start(prefix: &str) -> String {
    let mut escaped = escape(prefix);
    escaped.truncate(LONGEST);
    escaped
}

fn is_long(name: &str) -> bool {
    escape(name).len() > LONGEST
}

pub(crate) fn name(name: &str) -> String {
    match is_long(name) {
        true => format!("{}={:x}{SUFFIX}", start(name), Sha256::digest(name)),
        false => escape(name) + SUFFIX,
    }
}

/// The same text would have the same ETag, so each has a nonce.
pub(crate) fn body(name: &str, record: &str, nonce: u64) -> String {
    format!(
        "{record}\n{nonce:016x}\n{}",
        if is_long(name) { name } else { "" }
    )
}

pub(crate) fn record(body: &str) -> &str {
    body.split('\n').next().unwrap_or_default()
}

/// The inverse of [`name`].
pub(crate) fn unescape(object: &str, body: &str) -> Option<String> {
    match object.strip_suffix(SUFFIX)? {
        hashed if hashed.contains('=') => body.splitn(3, '\n').nth(2).map(String::from),
        escaped => Some(percent_decode_str(escaped).decode_utf8().ok()?.into()),
    }
}

/// Saves a listing the read of each key that was ever used.
pub(crate) fn may_have_tickets(object: &str, size: u64) -> bool {
    object.ends_with(SUFFIX) && size > FREE_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_of_an_object_tells_whether_it_has_a_ticket() {
        let size = |record| body("k", record, 0).len() as u64;
        let free = r#"{"format":1,"mark":9007199254740991,"tickets":[]}"#;
        let least = r#"{"format":1,"mark":0,"tickets":[{"id":"00000000000000000","owner":"","mode":"shared","expires":1}]}"#;
        assert!(!may_have_tickets("k.lock", size(free)));
        assert!(may_have_tickets("k.lock", size(least)));
    }

    #[test]
    fn fuzz() {
        lock_fuzz::fuzz(&["lock:a/b\n=%2F", &"é".repeat(100)], |input| {
            let key = str::from_utf8(input).ok()?;
            let (object, body) = (name(key), body(key, "{}", 7));
            assert!(object.len() <= 255 && object.starts_with(&start(key)));
            assert_eq!(
                (unescape(&object, &body).as_deref(), record(&body)),
                (Some(key), "{}")
            );
            Some(unescape(key, key))
        });
    }
}

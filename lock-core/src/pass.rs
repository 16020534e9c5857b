//! The text that stands for a lock that was handed over.
//!
//! It is `pass1.SECRET.MODE.TTL.KEY`, with more keys after more dots. The secret and the keys are in hex,
//! the mode is `x`, `s` or a count of permits, and the ttl is in milliseconds.

use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::error::invalid_key;
use crate::terms::Terms;
use crate::{Key, LockError, Mode, key};

const FORMAT: &str = "pass1";

/// It has no `Debug`, so that it cannot be logged.
pub(crate) struct Pass {
    secret: [u8; 16],
    pub(crate) keys: Vec<Key>,
    pub(crate) terms: Terms,
}

impl Pass {
    pub(crate) fn new(keys: Vec<Key>, mode: Mode, ttl: Duration) -> Result<Self, LockError> {
        let mut secret = [0; 16];
        let no_secret = |error| LockError::config(format!("no random numbers: {error}"));
        getrandom::fill(&mut secret).map_err(no_secret)?;
        Ok(Self::with(secret, keys, mode, ttl))
    }

    fn with(secret: [u8; 16], keys: Vec<Key>, mode: Mode, ttl: Duration) -> Self {
        let terms = Terms {
            mode,
            ttl,
            ..Terms::default()
        };
        Self {
            secret,
            keys,
            terms,
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, LockError> {
        let reason = "this is no pass: give the whole text that `hand_over` returned";
        Self::read(text.trim()).ok_or_else(|| invalid_key(reason.into()))
    }

    fn read(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        parts.next().filter(|&format| format == FORMAT)?;
        let secret = hex::FromHex::from_hex(parts.next()?).ok()?;
        let mode = match parts.next()? {
            "x" => Mode::Exclusive,
            "s" => Mode::Shared,
            count => Mode::Permits(count.parse().ok()?),
        };
        let ttl = Duration::from_millis(parts.next()?.parse().ok()?);
        // A part that is no text counts as an empty key, which is refused.
        let text_of = |part| String::from_utf8(hex::decode(part).ok()?).ok();
        let mut keys = key::collect(parts.map(|part| text_of(part).unwrap_or_default()));
        key::prepare(&mut keys).ok()?;
        let pass = Self::with(secret, keys.into_vec(), mode, ttl);
        pass.terms.check().is_ok().then_some(pass)
    }

    pub(crate) fn text(&self) -> String {
        let mode = match self.terms.mode {
            Mode::Shared => "s".into(),
            Mode::Permits(count) => count.to_string(),
            _ => "x".into(),
        };
        let (secret, ttl) = (hex::encode(self.secret), self.terms.ttl.as_millis());
        let keys = Vec::from_iter(self.keys.iter().map(|key| hex::encode(key.as_str())));
        format!("{FORMAT}.{secret}.{mode}.{ttl}.{}", keys.join("."))
    }

    /// The id of its tickets. The store learns only this, and a pass that was altered has another.
    pub(crate) fn ticket_id(&self) -> lock_store::TicketId {
        hex::encode(&Sha256::digest(self.text())[..16]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "pass1.000102030405060708090a0b0c0d0e0f.x.30000.646f633a37.c3a9";

    #[test]
    fn a_pass_of_the_first_format_keeps_its_meaning() {
        let pass = Pass::parse(&format!(" {SAMPLE}\r\n")).unwrap();
        assert_eq!(pass.keys, [Key::from("doc:7"), Key::from("é")]);
        assert_eq!(pass.terms.mode, Mode::Exclusive);
        assert_eq!(pass.terms.ttl, Duration::from_secs(30));
        assert_eq!(pass.text(), SAMPLE);
        assert_eq!(&*pass.ticket_id(), "872528e323ae5bf54dafded2d3813be2");
    }

    #[test]
    fn a_damaged_pass_is_refused_and_not_quoted() {
        let damaged = [
            ("pass1", "pass2"),
            ("0e0f", "0e"),
            (".x.", ".0."),
            ("30000", "1"),
            ("c3a9", "c3"),
            (".646f633a37.c3a9", ""),
            (SAMPLE, ""),
        ];
        for (good, bad) in damaged {
            let error = Pass::parse(&SAMPLE.replace(good, bad)).err();
            assert!(matches!(error, Some(LockError::InvalidKey { .. })), "{bad}");
            assert!(!format!("{error:?}").contains("0102030405"));
        }
    }
}

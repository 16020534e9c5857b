//! The names of keys and channels, and their cluster slots.

use std::borrow::Cow;

use lock_store::Context;

/// Starts our own names within a namespace. A lock key that starts so gets it once more.
const RESERVED: &str = "%%";

pub(crate) const SLOTS: u16 = 16384;

/// The polynomial of the CRC-16 that maps keys to slots.
const POLYNOMIAL: u16 = 0x1021;

pub(crate) struct Names {
    /// The namespace and its colon.
    prefix: String,
    cluster: bool,
    epoch: String,
    tombstones: String,
    mark: String,
    /// A locker's channel is this and its client id.
    pub(crate) channels: String,
}

impl Names {
    pub(crate) fn new(context: &Context, cluster: bool) -> Self {
        let prefix = context.qualify("");
        Self {
            channels: format!("{prefix}{RESERVED}wake:"),
            epoch: format!("{prefix}{RESERVED}epoch"),
            tombstones: format!("{prefix}{RESERVED}left"),
            mark: format!("{prefix}{RESERVED}mark"),
            prefix,
            cluster,
        }
    }

    /// The pieces of a lock's Redis key.
    pub(crate) fn parts<'a>(&'a self, key: &'a str) -> [&'a str; 3] {
        let escape = if key.starts_with(RESERVED) {
            RESERVED
        } else {
            ""
        };
        [&self.prefix, escape, key]
    }

    /// The lock that a Redis key stands for, if any.
    pub(crate) fn key_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        let key = name.strip_prefix(&self.prefix)?;
        match key.strip_prefix(RESERVED) {
            Some(escaped) => escaped.starts_with(RESERVED).then_some(escaped),
            None => (!key.is_empty()).then_some(key),
        }
    }

    /// A `SCAN` pattern for the locks that start with `prefix`.
    pub(crate) fn pattern(&self, prefix: &str) -> String {
        let mut pattern = String::new();
        for letter in self.parts(prefix).concat().chars() {
            pattern.extend("*?[]\\".contains(letter).then_some('\\'));
            pattern.push(letter);
        }
        pattern + "*"
    }

    pub(crate) fn slot(&self, key: &str) -> u16 {
        slot(&self.parts(key).concat())
    }

    /// Whether the namespace has braces, which put all its keys in one slot.
    pub(crate) fn has_one_slot(&self) -> bool {
        hash_tag(&self.prefix).is_some()
    }

    /// The name of a key's note.
    pub(crate) fn note(&self, key: &str) -> String {
        [&self.prefix, RESERVED, "result:", key].concat()
    }

    /// A name in the namespace that is no lock.
    pub(crate) fn own(&self, name: &str) -> String {
        [&self.prefix, RESERVED, name].concat()
    }

    /// The tombstones and the mark that serve a lock.
    pub(crate) fn side_keys(&self, key: &str) -> [Cow<'_, str>; 2] {
        [&self.tombstones, &self.mark].map(|name| self.beside(key, name))
    }

    /// The epoch that covers a lock.
    pub(crate) fn epoch(&self, key: &str) -> Cow<'_, str> {
        self.beside(key, &self.epoch)
    }

    /// One of our own names, in a lock's slot.
    fn beside<'a>(&self, key: &str, name: &'a str) -> Cow<'a, str> {
        match self.cluster {
            true => into_slot(name.into(), self.slot(key)).into(),
            false => name.into(),
        }
    }

    /// The epoch of a cluster's master, if it keeps that in `slot`.
    pub(crate) fn master_epoch(&self, slot: u16) -> String {
        into_slot(self.own("master"), slot)
    }
}

fn hash_tag(name: &str) -> Option<&str> {
    let (tag, _) = name.split_once('{')?.1.split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

pub(crate) fn slot(name: &str) -> u16 {
    crc(hash_tag(name).unwrap_or(name)) % SLOTS
}

fn crc(text: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(text.as_bytes())
}

/// Extends a name so that it falls in `slot`. A hash tag would not do: the namespace may have braces.
fn into_slot(name: String, slot: u16) -> String {
    if hash_tag(&name).is_some() {
        // The tag is in the namespace, so all its keys share one slot.
        return name;
    }
    // Running the CRC backwards over two bytes gives the two that end in the wanted value.
    let before = (0..16).fold(slot, |crc, _| match crc & 1 {
        1 => (crc ^ POLYNOMIAL) >> 1 | 0x8000,
        _ => crc >> 1,
    });
    let mut attempt = 0u32;
    loop {
        let mut extended = format!("{name}:{attempt}");
        let ending = (crc(&extended) ^ before).to_be_bytes();
        if ending.iter().all(u8::is_ascii_alphanumeric) {
            extended.extend(ending.map(char::from));
            return extended;
        }
        attempt += 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_slot_has_a_mark_whose_name_never_changes() {
        for wanted in 0..SLOTS {
            assert_eq!(slot(&into_slot("lock:%%mark".into(), wanted)), wanted);
        }
        let names = Names::new(&Context::new("lock", 0), true);
        assert_eq!(
            names.side_keys("a"),
            ["lock:%%left:20D", "lock:%%mark:14IT"]
        );
    }

    proptest! {
        #![proptest_config(lock_store::seeded!(2048))]

        #[test]
        fn side_keys_share_the_slot_and_are_no_locks(namespace in "[a{}]{0,4}", key in "([a{}%]|%%mark){1,5}") {
            for cluster in [false, true] {
                let names = Names::new(&Context::new(&namespace, 0), cluster);
                let name = names.parts(&key).concat();
                prop_assert_eq!(names.key_of(&name), Some(&*key));
                for side_key in names.side_keys(&key).into_iter().chain([names.epoch(&key)]) {
                    prop_assert_eq!(names.key_of(&side_key), None);
                    prop_assert!(!cluster || slot(&side_key) == slot(&name));
                }
            }
        }
    }
}

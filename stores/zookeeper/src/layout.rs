//! Stored format 1: a folder for each key, and in it a node for each ticket.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use lock_store::{Mode, StoreError, StoreResult, Ticket, front_length, room};

/// The server's counter has 31 bits and misbehaves at their end, so a folder is replaced before that.
const LAST_SEQUENCE: i64 = 2_000_000_000;

/// What a folder holds if a locker made it. No other folder is ours to delete.
pub(crate) const FOLDER_DATA: &[u8] = b"v1";

/// Where a locker's keys are.
pub(crate) struct Layout {
    /// `/chroot/namespace`. With neither, it is empty.
    base: String,
}

impl Layout {
    pub(crate) fn new(chroot: &str, namespace: &str) -> StoreResult<Self> {
        let mut base = String::new();
        for part in chroot.split('/').filter(|part| !part.is_empty()) {
            if matches!(part, "." | "..") || part.contains(is_forbidden) {
                return Err(StoreError::refused(
                    "the chroot is not a ZooKeeper path: remove `.`, `..` and unusual characters",
                ));
            }
            base.extend(["/", part]);
        }
        if !namespace.is_empty() {
            base = Self { base }.folder(namespace);
        }
        Ok(Self { base })
    }

    /// The parent of all folders.
    pub(crate) fn root(&self) -> &str {
        if self.base.is_empty() {
            "/"
        } else {
            &self.base
        }
    }

    /// The nodes from the top down to the root, without `/`.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &str> {
        let ends = self
            .base
            .match_indices('/')
            .map(|(end, _)| end)
            .chain([self.base.len()]);
        ends.skip(1).map(|end| &self.base[..end])
    }

    pub(crate) fn folder(&self, key: &str) -> String {
        let reserved = matches!(key, "." | "..") || (self.base.is_empty() && key == "zookeeper");
        let mut path = [&self.base, "/"].concat();
        for (index, c) in key.char_indices() {
            if matches!(c, '/' | '%') || is_forbidden(c) || (reserved && index == 0) {
                for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                    let _ = write!(path, "%{byte:02X}");
                }
            } else {
                path.push(c);
            }
        }
        path
    }

    /// The key whose folder has this name, if there is one.
    pub(crate) fn key(&self, name: &str) -> Option<String> {
        let key = percent_decode_str(name).decode_utf8().ok()?;
        (self.folder(&key)[self.base.len() + 1..] == *name).then(|| key.into_owned())
    }
}

fn is_forbidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

/// How the name of each node of a session starts.
pub(crate) fn signature(client: &str, session: u64) -> String {
    format!("v1-{client}.{session}.")
}

/// A node's name up to its sequence number. Curator's mutex sorts by what follows `lock-`.
pub(crate) fn stem(signature: &str, serial: u64, mode: Mode) -> String {
    format!("{signature}{serial}-{mode}-lock-")
}

/// What a ticket's node holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Data<'a> {
    pub(crate) owner: Cow<'a, str>,
    pub(crate) revoked: bool,
}

impl<'a> Data<'a> {
    pub(crate) fn of(ticket: &'a Ticket) -> Self {
        Self {
            owner: (*ticket.owner).into(),
            revoked: false,
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a string and a flag are always JSON")
    }

    pub(crate) fn decode(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }
}

/// A child of a folder, as its name describes it.
#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) name: String,
    /// `None` for another library's node or a newer format's, which excludes all and is never changed.
    pub(crate) mode: Option<Mode>,
    sequence: i64,
}

impl Place {
    /// `None` if the name has no sequence number, and so no place in the queue.
    pub(crate) fn parse(name: String) -> Option<Self> {
        let (stem, digits) = name.split_at_checked(name.len().checked_sub(10)?)?;
        let sequence = digits
            .bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| digits.parse().ok())??;
        let mode = || match stem
            .strip_prefix("v1-")?
            .strip_suffix("-lock-")?
            .split_once('-')?
            .1
        {
            "exclusive" => Some(Mode::Exclusive),
            "shared" => Some(Mode::Shared),
            other => other
                .strip_prefix("permits=")?
                .parse()
                .ok()
                .map(Mode::Permits),
        };
        Some(Self {
            mode: mode(),
            sequence,
            name,
        })
    }

    pub(crate) fn stem(&self) -> &str {
        &self.name[..self.name.len() - 10]
    }

    /// Whether the folder's counter is too near its end to be trusted.
    pub(crate) fn is_worn_out(&self) -> bool {
        self.sequence > LAST_SEQUENCE || self.stem().ends_with("--")
    }
}

/// A folder's children in order of arrival.
pub(crate) fn queue(children: Vec<String>) -> Vec<Place> {
    let mut queue: Vec<_> = children.into_iter().filter_map(Place::parse).collect();
    queue.sort_unstable_by_key(|place| place.sequence);
    queue
}

/// Of the places `ahead` of a ticket, those of which one must go before it can be granted. If there
/// are none, it is its turn.
pub(crate) fn blockers(ahead: &[Place], mode: Mode) -> &[Place] {
    if front_length(modes(ahead).chain([mode])) > ahead.len() {
        return &[];
    }
    match ahead.iter().rposition(|place| place.mode != Some(mode)) {
        None => &ahead[ahead.len() - room(mode)..],
        // Among permits with several counts, any that goes may make room.
        Some(index)
            if matches!(
                (ahead[index].mode, mode),
                (Some(Mode::Permits(_)), Mode::Permits(_))
            ) =>
        {
            ahead
        }
        Some(index) => &ahead[index..=index],
    }
}

/// The places whose turn it is.
pub(crate) fn holders(queue: &[Place]) -> &[Place] {
    &queue[..front_length(modes(queue))]
}

fn modes(places: &[Place]) -> impl Iterator<Item = Mode> {
    places.iter().map(|it| it.mode.unwrap_or(Mode::Exclusive))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use lock_store::{Op, Record, Reply};

    #[test]
    fn paths_stay_readable_and_escape_what_zookeeper_forbids() {
        let layout = Layout::new("//apps/shop/", "a/b").unwrap();
        assert_eq!(
            Vec::from_iter(layout.ancestors()),
            ["/apps", "/apps/shop", "/apps/shop/a%2Fb"]
        );
        let bare = Layout::new("/", "").unwrap();
        assert_eq!((bare.root(), bare.ancestors().count()), ("/", 0));
        for (key, folder) in [
            ("order:7 é", "/order:7 é"),
            ("a/%\0🔒", "/a%2F%25%00%F0%9F%94%92"),
            ("..", "/%2E."),
            ("zookeeper", "/%7Aookeeper"),
        ] {
            assert_eq!(bare.folder(key), folder);
        }
        assert_eq!(bare.key("zookeeper"), None);
        assert!(Layout::new("/a/../b", "lock").is_err());
    }

    #[test]
    fn other_libraries_and_newer_formats_queue_by_their_numbers() {
        let names = [
            "v2-a.0.0-shared-lock-0000000003",
            "v1-a.0.0-permits=3-lock-0000000010",
            "notes",
            "_c_1f-__READ__0000000002",
        ];
        let queue = queue(names.map(String::from).into());
        let found: Vec<_> = queue
            .iter()
            .map(|place| (place.sequence, place.mode))
            .collect();
        assert_eq!(found, [(2, None), (3, None), (10, Some(Mode::Permits(3)))]);
    }

    #[test]
    fn a_counter_near_or_past_its_end_is_worn_out() {
        let worn = |digits| {
            Place::parse(format!("v1-a-shared-lock-{digits}"))
                .unwrap()
                .is_worn_out()
        };
        assert_eq!(
            ["1999999999", "2147483647", "-1000000000"].map(worn),
            [false, true, true]
        );
    }

    proptest! {
        #![proptest_config(lock_store::seeded!(1024))]

        #[test]
        fn each_key_has_its_own_folder(key in "(\\.|%2F|/|%|(?s:.)){1,4}") {
            let layout = Layout::new("", "").unwrap();
            let folder = layout.folder(&key);
            prop_assert!(!folder[1..].contains(|c| c == '/' || is_forbidden(c)));
            prop_assert_eq!(layout.key(&folder[1..]), Some(key));
        }

        #[test]
        fn turns_follow_the_rules_of_the_other_stores(modes in prop::collection::vec(
            prop::sample::select(&[Mode::Exclusive, Mode::Shared, Mode::Permits(2), Mode::Permits(3)][..]), 1..6,
        )) {
            let name = |(n, &mode)| format!("{}{n:010}", stem(&signature("ab", 0), n as u64, mode));
            let queue = queue(modes.iter().enumerate().map(name).collect());
            let mut record = Record::default();
            for (index, &mode) in modes.iter().enumerate() {
                let (id, ttl) = (index.to_string().into(), Duration::from_secs(1));
                let ticket = Arc::new(Ticket { id, key: "k".into(), owner: "o".into(), mode, ttl });
                let reply = record.apply(&Op::Enter { ticket, queue: true }, 1).reply;
                let held = matches!(reply, Reply::Held { .. });
                prop_assert_eq!(blockers(&queue[..index], mode).is_empty(), held);
                prop_assert_eq!(index < holders(&queue).len(), held);
            }
        }
    }
}

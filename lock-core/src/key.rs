//! Keys, and the one rule that renders a template's values into them.

use std::fmt::{self, Display, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use lock_syntax::limits::{KEY_BYTES, KEYS};
use smallvec::SmallVec;

use crate::LockError;
use crate::error::invalid_key;

/// The most keys that a request may list, if they repeat.
const WITH_REPEATS: usize = 100_000;

/// Names what is locked. Keys compare byte for byte.
///
/// A string converts as it is. `key!("order:<id>")` escapes and normalises its values, as the attribute
/// and the layer do. A key that is empty, longer than 1,024 bytes or has an empty value fails with
/// [`InvalidKey`](LockError::InvalidKey) when it is used.
#[derive(Clone)]
pub struct Key {
    pub(crate) text: Arc<str>,
    pub(crate) template: Template,
}

/// The template that a key came from, which labels its metrics.
#[derive(Clone, Debug)]
pub enum Template {
    /// From the attribute or `key!`.
    Static(&'static str),
    /// From the layer.
    Shared(Arc<str>),
    /// It could not be rendered, for this reason.
    Flawed(Arc<str>),
}

impl Key {
    /// The key's text, without the namespace.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        let reason = match (&self.template, self.text.len()) {
            (Template::Flawed(flaw), _) => flaw.to_string(),
            (_, 0) => "the key is empty: name what is locked, as in \"order:7\"".into(),
            (_, 1..=KEY_BYTES) => return Ok(()),
            (_, length) => {
                format!(
                    "the key has {length} bytes and the limit is {KEY_BYTES}: use a shorter value"
                )
            }
        };
        Err(invalid_key(reason))
    }
}

/// A request's keys. Most have one.
pub type Keys = SmallVec<[Key; 1]>;

/// Reads no further than it takes to see that there are too many, so an endless iterator is refused too.
pub fn collect(keys: impl IntoIterator<Item = impl Into<Key>>) -> Keys {
    let keys = keys.into_iter().map(Into::into);
    let mut found = Keys::with_capacity(keys.size_hint().0.min(KEYS));
    for (count, key) in keys.enumerate() {
        found.push(key);
        if count == WITH_REPEATS {
            let flaw = format!(
                "one request has over {WITH_REPEATS} keys, repeats included: name each once"
            );
            found[0].template = Template::Flawed(flaw.into());
            break;
        } else if found.len() > 2 * KEYS && prepare(&mut found).is_err() {
            break;
        }
    }
    found
}

/// Checks a request's keys, merges duplicates, and puts them in the order in which everyone takes them.
pub fn prepare(keys: &mut Keys) -> Result<(), LockError> {
    keys.iter().try_for_each(Key::check)?;
    keys.sort();
    keys.dedup();
    match keys.len() {
        0 => Err(invalid_key(
            "the set of keys is empty: give at least one".into(),
        )),
        1..=KEYS => Ok(()),
        count => Err(invalid_key(format!(
            "one request has at least {count} keys and the limit is {KEYS}: lock a coarser key"
        ))),
    }
}

/// Renders a template piece by piece.
#[derive(Debug)]
pub struct KeyBuilder {
    text: String,
    template: Template,
}

impl KeyBuilder {
    /// Starts an empty key.
    pub fn new(template: impl Into<Template>) -> Self {
        Self {
            text: String::with_capacity(64),
            template: template.into(),
        }
    }

    /// Adds the template's own text.
    pub fn text(mut self, text: &str) -> Self {
        self.text.push_str(text);
        self
    }

    /// Adds the value of the placeholder `name`.
    pub fn value(mut self, name: &str, value: &dyn Display, raw: bool) -> Self {
        let mut text = String::new();
        if write!(text, "{value}").is_err() || text.is_empty() {
            if !matches!(self.template, Template::Flawed(_)) {
                let flaw = format!("the value of `<{name}>` is empty: give it one");
                self.template = Template::Flawed(flaw.into());
            }
        } else if raw {
            self.text.push_str(&text);
        } else {
            push_normalised(&mut self.text, &text);
        }
        self
    }

    /// The key.
    pub fn finish(self) -> Key {
        Key {
            text: self.text.into(),
            template: self.template,
        }
    }
}

/// Spellings that a handler would parse to one id must give one key.
fn push_normalised(key: &mut String, value: &str) {
    let is_decimal = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let digits = value.strip_prefix(['+', '-']).unwrap_or(value);
    if is_decimal(digits) {
        match digits.trim_start_matches('0') {
            "" => key.push('0'),
            digits if value.starts_with('-') => key.extend(["-", digits]),
            digits => key.push_str(digits),
        }
    } else if let Ok(uuid) = uuid::Uuid::try_parse(value) {
        let buffer = &mut uuid::Uuid::encode_buffer();
        match uuid.simple().encode_lower(buffer) {
            // Without its hyphens it cannot be told from a number.
            digits if is_decimal(digits) => push_normalised(key, digits),
            _ => key.push_str(uuid.hyphenated().encode_lower(buffer)),
        }
    } else if !value.bytes().any(|byte| b"%/:".contains(&byte)) {
        key.push_str(value);
    } else {
        for character in value.chars() {
            match character {
                '%' => key.push_str("%25"),
                '/' => key.push_str("%2F"),
                ':' => key.push_str("%3A"),
                other => key.push(other),
            }
        }
    }
}

impl From<&'static str> for Template {
    fn from(template: &'static str) -> Self {
        Self::Static(template)
    }
}

impl From<Arc<str>> for Template {
    fn from(template: Arc<str>) -> Self {
        Self::Shared(template)
    }
}

impl<T: AsRef<str>> From<T> for Key {
    fn from(text: T) -> Self {
        // A plain string may hold values, and those must not become labels.
        Self {
            text: text.as_ref().into(),
            template: Template::Static("(plain)"),
        }
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.text, f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Key {}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.text.cmp(&other.text)
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

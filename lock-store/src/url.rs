//! Store URLs. The `url` crate knows no host lists, and can put part of a password in the path.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::{StoreError, StoreResult, refuse};

const ENCODE: &str =
    "percent-encode special characters in the password (# is %23, / is %2F, ? is %3F, & is %26)";

/// A URL in parts, all percent-decoded. `Display` leaves out credentials and options.
#[derive(Clone)]
pub struct StoreUrl {
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Empty, or with its leading `/` if the URL has `//`.
    pub path: String,
    hosts: String,
    options: Vec<(String, String)>,
    known: Vec<&'static str>,
    /// Whether an unescaped character may have made part of a password look like a host or an option.
    doubtful: bool,
}

/// One server. An IPv6 address has no brackets in `name`, and has them in `Display`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl StoreUrl {
    pub fn parse(text: &str) -> StoreResult<Self> {
        let text = unquote(text);
        if text.contains(char::is_control) {
            return Err(StoreError::refused(
                "the URL has a line break or another control character inside it",
            ));
        }
        let is_jdbc = text
            .get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
        let text = if is_jdbc { &text[5..] } else { text };
        let is_scheme = |word: &str| {
            word.chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
        };
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let is_local = ["memory", "file", "sqlite", "sqlite3"].contains(&&*scheme);
        let is_cluster = ["kubernetes", "k8s"].contains(&&*scheme);
        if scheme.is_empty()
            || !is_scheme(&scheme)
            || !(is_local || is_cluster || rest.starts_with('/'))
        {
            return Err(StoreError::refused(
                "the URL must start with a scheme, as in redis://host:6379, rediss://:password@host:6380 for TLS, postgres://user:password@host:5432/database, file: or memory:",
            ));
        }

        let (rest, fragment) = rest.split_at(rest.find('#').unwrap_or(rest.len()));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        let cut_short = !is_local && !authority.is_empty() && path.contains('@');
        if cut_short || !["", "#insecure"].contains(&fragment) {
            return Err(StoreError::refused(format!(
                "the URL has a stray #, / or @: {ENCODE}"
            )));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        if !is_local && hosts.contains('=') {
            return Err(StoreError::refused(
                "the URL has settings among its hosts: write scheme://user:password@host:port?name=value",
            ));
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));

        let mut options: Vec<(String, String)> = Vec::new();
        for pair in query
            .split('&')
            .chain([fragment])
            .filter(|pair| !pair.is_empty())
        {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            options.push((decode(name)?.trim().to_ascii_lowercase(), decode(value)?));
        }
        Ok(Self {
            scheme,
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|password| !password.is_empty()),
            path: decode(path)?,
            hosts: hosts.into(),
            doubtful: query.contains('@')
                || options.iter().any(|(name, _)| name.contains("pass"))
                || (!is_local && path.contains(['@', '='])),
            options,
            known: Vec::new(),
        })
    }

    /// The comma-separated servers, of which there may be none.
    pub fn hosts(&self, default_port: u16) -> StoreResult<Vec<Host>> {
        let parse = |text: &str| {
            let bad = |why: &dyn fmt::Display| {
                StoreError::refused(format!(
                    "bad host ({why}): write host:port or [::1]:port, and {ENCODE}"
                ))
            };
            let url = url::Url::parse(&format!("store://{text}")).map_err(|error| bad(&error))?;
            let name = decode(url.host_str().unwrap_or_default().trim_matches(['[', ']']))?;
            Ok(Host {
                name,
                port: url.port().unwrap_or(default_port),
            })
        };
        self.hosts
            .split(',')
            .map(str::trim)
            .filter(|host| !host.is_empty())
            .map(parse)
            .collect()
    }

    /// The path of a `file:` or `sqlite:` URL. As for sqlx, `sqlite://rel/a` is the relative path `rel/a`.
    pub fn file_path(&self) -> StoreResult<String> {
        let start = if self.hosts == "localhost" {
            ""
        } else {
            &self.hosts
        };
        // Either slip would give each working directory locks of its own.
        let path = decode(start)? + &self.path;
        if path.starts_with('~') {
            return Err(StoreError::refused(
                "only a shell expands ~: write the whole path",
            ));
        }
        if self.scheme == "file" && !["", ".", ".."].contains(&start) {
            return Err(StoreError::refused(
                "a folder needs three slashes, as in file:///var/lib/app/locks",
            ));
        }
        Ok(path)
    }

    /// Removes the options that `matches`, and returns their names and values in order.
    pub fn take_all(&mut self, matches: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let taken = self.options.extract_if(.., |(name, _)| matches(name));
        taken.collect()
    }

    /// Removes an option, and makes it known. The last of several counts.
    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.take_alias(name)
    }

    /// Removes another driver's option, which messages do not list.
    pub fn take_alias(&mut self, name: &str) -> Option<String> {
        let mut taken = self.take_all(|other| is_same_name(name, other));
        taken.pop().map(|(_, value)| value)
    }

    /// Takes an option that drivers name in several ways. The first name that is present counts.
    pub fn take_any(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names.first());
        let take = |found: Option<_>, name: &&str| found.or(self.take_alias(name));
        names.iter().fold(None, take)
    }

    /// Drops the options whose names are among these words.
    pub fn ignore(&mut self, names: &str) {
        self.take_all(|other| names.split(' ').any(|name| is_same_name(name, other)));
    }

    /// Refuses the options whose names are among these words: to ignore them would be less safe.
    pub fn forbid(&mut self, names: &str, fix: &str) -> StoreResult<()> {
        let is_set = |name: &&str| self.take_alias(name).is_some_and(|value| !value.is_empty());
        let found = names.split(' ').find(is_set);
        found.map_or(Ok(()), |name| {
            refuse(format!("the option `{name}` is not supported: {fix}"))
        })
    }

    pub fn take_flag(&mut self, name: &str) -> StoreResult<Option<bool>> {
        let bad = || StoreError::refused(format!("the option `{name}` must be true or false"));
        let value = self.take_alias(name);
        value.map(|value| flag(&value).ok_or_else(bad)).transpose()
    }

    pub fn take_number(&mut self, name: &'static str) -> StoreResult<Option<u64>> {
        let bad = |_| StoreError::refused(format!("the option `{name}` must be a whole number"));
        self.take(name)
            .map(|value| value.trim().parse().map_err(bad))
            .transpose()
    }

    pub fn take_duration(&mut self, name: &'static str) -> StoreResult<Option<Duration>> {
        let bad = |error| StoreError::refused(format!("the option `{name}`: {error}"));
        self.take(name)
            .map(|value| lock_syntax::parse_duration(&value).map_err(bad))
            .transpose()
    }

    /// Refuses any option that was not taken. A store calls this before it connects.
    pub fn finish(&self) -> StoreResult<()> {
        let Some((name, _)) = self.options.first() else {
            return Ok(());
        };
        let known = self.known.join(", ");
        Err(StoreError::refused(match self.doubtful {
            true => format!("unknown option: the known ones are {known}; {ENCODE}"),
            false => format!("unknown option {name:?}: the known ones are {known}"),
        }))
    }
}

/// Drivers differ in letter case, `-` and `_`.
fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        let letters = name.bytes().filter(|byte| !b"-_".contains(byte));
        letters.map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// A yes or a no. An option without a value is a yes.
pub fn flag(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "1" | "yes" | "on" | "" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// A setting without the space, the quotes and the byte-order mark that a file can leave around it.
pub fn unquote(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let inside = |&quote: &char| text.strip_prefix(quote)?.strip_suffix(quote);
    ['"', '\''].iter().find_map(inside).unwrap_or(text).trim()
}

fn decode(text: &str) -> StoreResult<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    let bad = |_| StoreError::refused("a % escape in the URL is not UTF-8: write a plain % as %25");
    Ok(decoded.map_err(bad)?.into_owned())
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.scheme)?;
        // What does not parse as hosts may be `user:password` with its `@host` left off.
        if self.doubtful || self.hosts(0).is_err() {
            return f.write_str("//…");
        }
        if !self.hosts.is_empty() || self.path.starts_with('/') {
            f.write_str("//")?;
        }
        write!(f, "{}{}", self.hosts, self.path.escape_debug())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    /// All that a store could print about a URL.
    fn printed(text: &str) -> String {
        match StoreUrl::parse(text) {
            Ok(url) => format!("{url} {:?} {:?}", url.hosts(1).err(), url.finish()),
            Err(error) => format!("{error:?}"),
        }
    }

    #[test]
    fn typed_forms_equal_the_clean_one() {
        for text in [
            "redis://u:p%40+@a:1,[::1]/2?x=y",
            "\u{feff}JDBC:redis://u:p%40+@a:1,[::1]/2?-x_=y",
            " REDIS://u:p@+@a:1, [::1]:6379,/2?X=y&\n",
            "\"redis://u:p%40%2B@a:1,[::1]/2?x=n&x=y\"",
        ] {
            let mut url = StoreUrl::parse(text).unwrap();
            let hosts: Vec<_> = url
                .hosts(6379)
                .unwrap()
                .iter()
                .map(Host::to_string)
                .collect();
            assert_eq!(hosts, ["a:1", "[::1]:6379"], "{text}");
            assert_eq!((&*url.scheme, &*url.path), ("redis", "/2"));
            assert_eq!(
                (url.user.as_deref(), url.password.as_deref()),
                (Some("u"), Some("p@+"))
            );
            assert_eq!(url.take("x").as_deref(), Some("y"));
            url.finish().unwrap();
        }
    }

    #[test]
    fn an_unknown_option_lists_the_known() {
        let mut url = StoreUrl::parse("redis://h?replica=1").unwrap();
        assert_eq!(url.take("replicas"), None);
        let message = url.finish().unwrap_err().to_string();
        assert_eq!(
            message,
            "unknown option \"replica\": the known ones are replicas"
        );
    }

    #[test]
    fn file_paths_are_taken_as_written() {
        for (text, path) in [
            ("file:", ""),
            ("file:///a/../b%20c@d", "/a/../b c@d"),
            ("file://localhost/a", "/a"),
            ("file://./a", "./a"),
            ("sqlite://rel/a.db", "rel/a.db"),
            ("sqlite:a.db", "a.db"),
        ] {
            assert_eq!(StoreUrl::parse(text).unwrap().file_path().unwrap(), path);
        }
    }

    #[test]
    fn fuzz() {
        let samples = [
            "redis://u:p%40@a:1,[::1]/2?n=7&d=1m30s&x#insecure",
            "'sqlite://rel/a.db?n=0'",
            "file:///a/b",
        ];
        lock_fuzz::fuzz(&samples, |input| {
            let text = String::from_utf8_lossy(input);
            assert!(!printed(&text).contains(char::is_control));
            let mut url = StoreUrl::parse(&text).ok()?;
            Some((
                url.file_path(),
                url.take_number("n"),
                url.take_duration("d"),
            ))
        });
    }

    proptest! {
        #![proptest_config(crate::seeded!(4096))]

        #[test]
        fn no_part_of_a_raw_password_is_printed(
            password in "(zq|77|[#/?@:&=,% ]){1,6}",
            form in prop::sample::select(&["redis://u:PW@h:1/0", "u:PW@h", "redis://h?password=PW", "redis:/u:PW@h", "redis://h:1,password=PW,ssl=True", "redis://h/0&password=PW"][..]),
        ) {
            // A password that starts with a slash makes the user name of the second form a scheme.
            prop_assume!(!(form.starts_with("u:") && password.starts_with('/')));
            // And without a `?`, what follows an `@` can only be read as the host.
            prop_assume!(!(form.contains(",password") && password.contains('@')));
            let printed = printed(&form.replace("PW", &password));
            prop_assert!(!printed.contains("zq") && !printed.contains("77"), "{printed}");
        }

        #[test]
        fn an_encoded_password_survives(password in ".{1,12}") {
            let text = format!("redis://:{}@h", utf8_percent_encode(&password, NON_ALPHANUMERIC));
            prop_assert_eq!(StoreUrl::parse(&text).unwrap().password, Some(password));
        }
    }
}

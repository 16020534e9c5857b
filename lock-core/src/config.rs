//! From the builder and the environment to a connected locker.

use std::env::{self, VarError};
use std::error::Error;
use std::fmt;
use std::future::ready;
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};

use crate::engine::{Driver, Engine, Settings};
use crate::lazy::Lazy;
use crate::schemes::{self, Source};
use crate::store::{self, SwapStore};
use crate::{LockError, Locker, password_file};
use lock_store::swap::{SWEEP_AFTER, adapter};
use lock_store::{
    Connecting, Context, Fetch, Owner, Password, StoreError, StoreUrl, Timeouts, unquote,
};

/// The longest stays well below the life of a tombstone.
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(30);

/// A store's own tokens stay below this too, so their sum stays below 2^53.
const MAX_TOKEN_OFFSET: u64 = 1 << 52;

/// Configures a [`Locker`]. What is not set here comes from the environment.
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until it connects"]
pub struct LockerBuilder {
    url: Option<String>,
    /// Set in place of a URL.
    own_store: Option<Source>,
    namespace: Option<String>,
    owner: Option<String>,
    timeout: Option<Duration>,
    password: Option<Fetch>,
    is_between_processes: bool,
}

impl Locker {
    /// Connects to the store at `url`. The other `LOCK_` variables still apply.
    ///
    /// # Errors
    /// As [`LockerBuilder::connect`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn connect(url: &str) -> Result<Self, LockError> {
        Self::builder().url(url).connect().await
    }

    /// Connects as `LOCK_URL` and the other `LOCK_` variables say.
    ///
    /// # Errors
    /// As [`LockerBuilder::connect`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn from_env() -> Result<Self, LockError> {
        Self::builder().connect().await
    }

    /// Makes settings in code.
    pub fn builder() -> LockerBuilder {
        LockerBuilder::default()
    }
}

impl LockerBuilder {
    /// The store, in place of `LOCK_URL`.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        (self.url, self.own_store) = (Some(url.into()), None);
        self
    }

    /// A [store of your own](crate::store), in place of `LOCK_URL`.
    ///
    /// `connect` is called again whenever a connection fails or falls silent. It runs on a thread and a
    /// Tokio runtime that are kept for this store, so make the client in it: one that belongs to the
    /// application's runtime would stop renewing when that is blocked.
    pub fn store<S, F, E>(mut self, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        S: SwapStore,
        F: Future<Output = Result<S, E>> + Send + 'static,
        E: Into<store::Error> + 'static,
    {
        let connect = Arc::new(connect);
        let open = move |context| {
            let settings = adapter::Settings {
                skew: S::CLOCK_SKEW,
                rounding: S::CLOCK_SKEW.min(Duration::from_secs(1)),
                sweep_after: Some(SWEEP_AFTER),
                machine: adapter::THIS_MACHINE,
            };
            let connect = connect.clone();
            adapter::open(move || connect().map_err(E::into), settings, context).boxed()
        };
        let own_store = Source::Own(std::any::type_name::<S>(), Arc::new(open));
        (self.url, self.own_store) = (None, Some(own_store));
        self
    }

    /// The prefix that keeps applications apart, in place of `LOCK_NAMESPACE`: `lock` by default, at
    /// most 128 bytes, and possibly empty. Lockers with different namespaces do not exclude each other.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// The label in listings, in place of `LOCK_OWNER`: `host:pid` by default, at most 256 bytes. It
    /// gives no rights, and lockers with the same label still exclude each other.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// How long one request to the store may take, in place of `LOCK_TIMEOUT`: 2 s by default, and from
    /// 100 ms to 30 s. Opening a connection may take 2.5 times as long, and always 5 s.
    pub fn timeout(mut self, per_request: Duration) -> Self {
        self.timeout = Some(per_request);
        self
    }

    /// Gives the password for each new connection, in place of `LOCK_PASSWORD_FILE` and of the one in
    /// the URL. The user name stays in the URL.
    ///
    /// `fetch` runs on a thread and a Tokio runtime of its own, and has 4 s under the default
    /// [`timeout`](Self::timeout). Its error makes the store [`Unavailable`](LockError::Unavailable) for
    /// the moment. So does a password that is refused after an earlier one was accepted.
    pub fn password<F, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let failed = |error: E| {
            StoreError::not_applied(format!("fetching the password failed: {}", error.into()))
        };
        self.password = Some(Arc::new(move || fetch().map_err(failed).boxed()));
        self
    }

    /// For `lockctl run`, whose rivals are all in other processes.
    #[doc(hidden)]
    pub fn between_processes(mut self) -> Self {
        self.is_between_processes = true;
        self
    }

    /// Checks the settings now, and connects on first use. So a service can start while its store is
    /// down, and report through [`Locker::ping`] that it is not ready. It needs no runtime.
    ///
    /// # Errors
    /// [`Config`](LockError::Config) if a setting is wrong. If the store refuses the credentials, that is
    /// the error of each call until it accepts them.
    pub fn lazy(self) -> Result<Locker, LockError> {
        let (driver, (source, settings, _)) = (Driver::shared()?, self.prepare()?);
        let store = Arc::new(Lazy::new(source, &settings.context, driver));
        Ok(Locker(Engine::new(store, settings, driver.clone())))
    }

    /// Connects to the store.
    ///
    /// # Errors
    /// [`Config`](LockError::Config) if a setting is wrong or the store refuses the credentials, and
    /// [`Unavailable`](LockError::Unavailable) if it cannot be reached. With no URL at all, a debug
    /// build uses `file:` and a release build fails.
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn connect(self) -> Result<Locker, LockError> {
        let driver = Driver::shared()?;
        // It reads files and may write to standard error.
        let connected = driver.run_aside(async move {
            let (_, settings, connecting) = self.prepare()?;
            let failed = |error| LockError::from_store(error, &settings.address);
            let store = connecting.await.map_err(failed)?;
            Ok(Locker(Engine::new(store, settings, driver.clone())))
        });
        let panicked = || LockError::config("connecting has panicked");
        connected.await.ok_or_else(panicked)?
    }

    fn prepare(&self) -> Result<(Source, Settings, Connecting), LockError> {
        let variable = if self.url.is_some() { "" } else { "LOCK_URL: " };
        let mut source = match (&self.own_store, &self.url) {
            (Some(own_store), _) => own_store.clone(),
            (None, url) => {
                let url = match url {
                    Some(url) => refuse_comment("the URL", url).map(|()| url.clone())?,
                    None => nonempty_variable("LOCK_URL")?
                        .map_or_else(|| default_url(cfg!(debug_assertions)), Ok)?,
                };
                let bad = |error| LockError::config(format!("{variable}{error}"));
                Source::Url(StoreUrl::parse(&url).map_err(bad)?)
            }
        };
        let address = source.address();
        let wrong = |error| LockError::from_store(error, &format!("{variable}{address}"));
        let (mut token_offset, mut best_effort) = (0, false);
        if let Source::Url(url) = &mut source {
            token_offset = url.take_number("token_offset").map_err(wrong)?.unwrap_or(0);
            best_effort = url.take_flag("best_effort").map_err(wrong)? == Some(true);
            if self.is_between_processes && schemes::is_memory(url) && !best_effort {
                return Err(wrong(StoreError::refused(
                    "each process has a store of its own, so this lock would exclude nobody: use \
                     `file:` on one host, or `memory:?best_effort=true` to run all the same",
                )));
            }
        }
        if token_offset > MAX_TOKEN_OFFSET {
            return Err(LockError::config(format!(
                "`token_offset` may be at most {MAX_TOKEN_OFFSET}"
            )));
        }
        let settings = Settings {
            address: address.clone(),
            owner: self.find_owner()?,
            token_offset,
            context: Context {
                best_effort,
                ..self.find_context()?
            },
        };
        let connecting = schemes::prepare(source.clone(), settings.context.clone());
        Ok((source, settings, connecting.map_err(wrong)?))
    }

    pub(crate) fn find_timeouts(&self) -> Result<Timeouts, LockError> {
        let (source, request) = match self.timeout {
            Some(request) => ("`timeout`", request),
            None => match nonempty_variable("LOCK_TIMEOUT")? {
                Some(text) => {
                    let bad = |error| LockError::config(format!("LOCK_TIMEOUT: {error}"));
                    (
                        "LOCK_TIMEOUT",
                        lock_syntax::parse_duration(&text).map_err(bad)?,
                    )
                }
                None => return Ok(Timeouts::default()),
            },
        };
        let outside = || LockError::config(format!("{source} must be from 100ms to 30s"));
        let within = TIMEOUTS.contains(&request).then_some(Timeouts { request });
        within.ok_or_else(outside)
    }

    fn find_password(&self, timeouts: Timeouts) -> Result<Option<Password>, LockError> {
        let from_file =
            |path: String| -> Fetch { Arc::new(move || ready(password_file::read(&path)).boxed()) };
        let fetch = match &self.password {
            Some(fetch) => Some(fetch.clone()),
            None => nonempty_variable("LOCK_PASSWORD_FILE")?.map(from_file),
        };
        // It gives up before the connection does, so that the error names it.
        let password = fetch.map(|fetch| Password::changing(fetch, timeouts.connect() * 4 / 5));
        let failed = |error| LockError::config(format!("cannot start a thread: {error}"));
        password.transpose().map_err(failed)
    }

    /// The store's URL without credentials or options, for messages.
    pub(crate) fn address(&self) -> String {
        if let Some(own_store) = &self.own_store {
            return own_store.address();
        }
        let url = self.url.clone().or_else(|| env::var("LOCK_URL").ok());
        let url = url.and_then(|url| StoreUrl::parse(&url).ok());
        url.map_or("file:".into(), |url| url.to_string())
    }

    fn find_owner(&self) -> Result<Owner, LockError> {
        let owner = setting(&self.owner, "LOCK_OWNER", lock_syntax::limits::OWNER_BYTES)?
            .filter(|owner| !owner.is_empty());
        let default = || {
            format!(
                "{}:{}",
                gethostname::gethostname().display(),
                std::process::id()
            )
        };
        Ok(owner.unwrap_or_else(default).into())
    }

    fn find_context(&self) -> Result<Context, LockError> {
        refuse_comment("the namespace", self.namespace.as_deref().unwrap_or(""))?;
        let namespace = setting(&self.namespace, "LOCK_NAMESPACE", 128)?.unwrap_or("lock".into());
        if namespace.contains(char::is_control) {
            return Err(LockError::config(
                "LOCK_NAMESPACE has a control character inside it: remove it",
            ));
        }
        let client = getrandom::u64().map_err(|error| {
            LockError::config(format!("the system gives no random numbers: {error}"))
        })?;
        let timeouts = self.find_timeouts()?;
        Ok(Context {
            timeouts,
            changing_password: self.find_password(timeouts)?,
            ..Context::new(&namespace, client)
        })
    }
}

impl fmt::Debug for LockerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_set = self.url.is_some() || self.own_store.is_some();
        f.debug_struct("LockerBuilder")
            .field("store", &is_set.then(|| self.address()))
            .field("namespace", &self.namespace)
            .field("owner", &self.owner)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

fn variable(name: &str) -> Result<Option<String>, LockError> {
    match env::var(name) {
        Ok(value) => refuse_comment(name, &value).map(|()| Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(LockError::config(format!(
            "{name} is not UTF-8 text: set it again"
        ))),
    }
}

/// Some readers of env files leave a comment in the value. As for the others, a `#` in quotes starts none.
fn refuse_comment(name: &str, value: &str) -> Result<(), LockError> {
    let (is_quote, bare) = (|c| c == '"' || c == '\'', unquote(value));
    let is_quoted = value.contains(is_quote) && !bare.contains(is_quote);
    let mut words = bare.split(|c: char| c.is_whitespace() || is_quote(c));
    if is_quoted || !words.any(|word| word.starts_with('#')) {
        return Ok(());
    }
    // The text stays out of it, since it may be the rest of a secret.
    Err(LockError::config(format!(
        "{name} has a comment after a `#`: put that on a line of its own. To keep the `#`, \
         write %23 in a URL, and elsewhere make quotes part of the value"
    )))
}

fn nonempty_variable(name: &str) -> Result<Option<String>, LockError> {
    let value = variable(name)?.map(|value| unquote(&value).to_owned());
    Ok(value.filter(|value| !value.is_empty()))
}

/// The builder's value or else the variable's, without the space and quotes that `.env` files add.
fn setting(set: &Option<String>, name: &str, limit: usize) -> Result<Option<String>, LockError> {
    let value = if set.is_some() {
        set.clone()
    } else {
        variable(name)?
    };
    match value.as_deref().map(unquote) {
        Some(value) if value.len() > limit => Err(LockError::config(format!(
            "{name} has {} bytes: use at most {limit}",
            value.len()
        ))),
        value => Ok(value.map(str::to_owned)),
    }
}

fn default_url(debug_build: bool) -> Result<String, LockError> {
    if !debug_build {
        // Replicas that each lock their own disk would exclude nobody.
        return Err(LockError::config(
            "LOCK_URL is not set: name the store that all replicas share, as in \
             LOCK_URL=redis://host:6379, or set LOCK_URL=file: if they all run on this host",
        ));
    }
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let warning = "warning: LOCK_URL is not set, so this debug build uses LOCK_URL=file: and \
            excludes only processes on this host; a release build would fail";
        let _ = writeln!(std::io::stderr(), "{warning}");
    });
    Ok("file:".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_build_has_no_default_store() {
        let error = default_url(false).unwrap_err();
        assert!(matches!(error, LockError::Config { .. }));
        assert!(error.to_string().contains("LOCK_URL=file:"), "{error}");
    }
}

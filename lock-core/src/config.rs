//! From the builder and the environment to a connected locker.

use std::env::{self, VarError};
use std::fmt;
use std::io::Write;
use std::sync::{Arc, Once};

use crate::engine::{Driver, Engine, Settings};
use crate::{LockError, Locker, schemes};
use lock_store::{CONNECT, Context, ROUND_TRIP, StoreError, StoreUrl, report, unquote};

/// A store's own tokens stay below this too, so their sum stays below 2^53.
const MAX_TOKEN_OFFSET: u64 = 1 << 52;

/// Configures a [`Locker`]. What is not set here comes from the environment.
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until it connects"]
pub struct LockerBuilder {
    url: Option<String>,
    namespace: Option<String>,
    owner: Option<String>,
}

impl Locker {
    /// Connects to the store at `url`. `LOCK_NAMESPACE` and `LOCK_OWNER` still apply.
    ///
    /// # Errors
    /// As [`LockerBuilder::connect`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn connect(url: &str) -> Result<Self, LockError> {
        Self::builder().url(url).connect().await
    }

    /// Connects as `LOCK_URL`, `LOCK_NAMESPACE` and `LOCK_OWNER` say.
    ///
    /// # Errors
    /// As [`LockerBuilder::connect`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn from_env() -> Result<Self, LockError> {
        Self::builder().connect().await
    }

    /// Sets the URL, the namespace or the owner in code.
    pub fn builder() -> LockerBuilder {
        LockerBuilder::default()
    }
}

impl LockerBuilder {
    /// The store, in place of `LOCK_URL`.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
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
        let connected = driver.run_aside(self.connect_blocking(driver)).await;
        connected.ok_or_else(|| LockError::config("connecting has panicked"))?
    }

    async fn connect_blocking(self, driver: &Driver) -> Result<Locker, LockError> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => variable("LOCK_URL")?
                .filter(|url| !unquote(url).is_empty())
                .map_or_else(|| default_url(cfg!(debug_assertions)), Ok)?,
        };
        let source = if self.url.is_some() { "" } else { "LOCK_URL: " };
        let mut url =
            StoreUrl::parse(&url).map_err(|error| LockError::config(format!("{source}{error}")))?;
        let address = url.to_string();
        let token_offset = url
            .take_number("token_offset")
            .map_err(|error| LockError::from_store(error, &address))?
            .unwrap_or(0);
        if token_offset > MAX_TOKEN_OFFSET {
            return Err(LockError::config(format!(
                "`token_offset` may be at most {MAX_TOKEN_OFFSET}"
            )));
        }
        let settings = Settings {
            address,
            owner: self.find_owner()?,
            token_offset,
            context: self.find_context()?,
        };

        let connecting = schemes::connect(url, settings.context.clone());
        let limit = CONNECT + ROUND_TRIP;
        let late = |_| {
            Err(StoreError::not_applied(format!(
                "no connection within {limit:?}"
            )))
        };
        let store = tokio::time::timeout(limit, connecting).await;
        let store = store
            .unwrap_or_else(late)
            .map_err(|error| LockError::from_store(error, &settings.address))?;
        let address = settings.address.clone();
        report!(debug, store = address, "connected to the lock store");
        Ok(Locker(Engine::new(store, settings, driver.clone())))
    }

    /// The store's URL without credentials or options, for messages.
    pub(crate) fn address(&self) -> String {
        let url = self.url.clone().or_else(|| env::var("LOCK_URL").ok());
        let url = url.and_then(|url| StoreUrl::parse(&url).ok());
        url.map_or("file:".into(), |url| url.to_string())
    }

    fn find_owner(&self) -> Result<Arc<str>, LockError> {
        let owner = setting(&self.owner, "LOCK_OWNER", 256)?.filter(|owner| !owner.is_empty());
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
        let namespace = setting(&self.namespace, "LOCK_NAMESPACE", 128)?.unwrap_or("lock".into());
        if namespace.contains(char::is_control) {
            return Err(LockError::config(
                "LOCK_NAMESPACE has a control character inside it: remove it",
            ));
        }
        let client = getrandom::u64().map_err(|error| {
            LockError::config(format!("the system gives no random numbers: {error}"))
        })?;
        Ok(Context::new(&namespace, client))
    }
}

impl fmt::Debug for LockerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self
            .url
            .as_deref()
            .and_then(|url| StoreUrl::parse(url).ok());
        f.debug_struct("LockerBuilder")
            .field("store", &url.map(|url| url.to_string()))
            .field("namespace", &self.namespace)
            .field("owner", &self.owner)
            .finish()
    }
}

fn variable(name: &str) -> Result<Option<String>, LockError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(LockError::config(format!(
            "{name} is not UTF-8 text: set it again"
        ))),
    }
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

//! What all connections of one locker share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::sync::Mutex;
use crate::{
    Fault, Password, StoreError, StoreResult, StoreUrl, TicketId, Timeouts, Wakeups, no_connection,
    refuse,
};

const FROM_OUTSIDE: &str = " (the password is that of LOCK_PASSWORD_FILE or `password`)";

/// What a store is given when it connects.
#[derive(Clone, Debug)]
pub struct Context {
    /// At most 128 bytes with no control characters. It may be empty.
    pub namespace: Arc<str>,
    /// Sixteen hex digits that name this locker. Each of its ticket ids starts with them.
    pub client: Arc<str>,
    pub wakeups: Arc<Wakeups>,
    pub timeouts: Timeouts,
    /// The URL admits a setup that may let two holders in, and waits for no holder that the store forgot.
    pub best_effort: bool,
    /// It stands in for the URL's.
    pub changing_password: Option<Password>,
    /// Set once the store has accepted this locker.
    pub has_connected: Arc<AtomicBool>,
    /// Seeded by the locker's name, so that a simulation can repeat it.
    pub random: Arc<Mutex<fastrand::Rng>>,
}

impl Context {
    pub fn new(namespace: &str, client: u64) -> Self {
        let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(client)));
        let client: Arc<str> = format!("{client:016x}").into();
        Self {
            namespace: namespace.into(),
            wakeups: Arc::new(Wakeups::new(client.clone())),
            client,
            timeouts: Timeouts::default(),
            best_effort: false,
            changing_password: None,
            has_connected: Arc::default(),
            random,
        }
    }

    /// The id of this locker's ticket with this number.
    pub fn ticket_id(&self, serial: u64) -> TicketId {
        smol_str::format_smolstr!("{}{serial:x}", self.client)
    }

    /// A random time up to `most`, so that rivals fall out of step.
    pub fn up_to(&self, most: Duration) -> Duration {
        most.mul_f64(self.random.lock().f64())
    }

    pub fn password(&self, in_url: Option<String>) -> Option<Password> {
        (self.changing_password.clone()).or(in_url.map(Password::Fixed))
    }

    /// For a store that takes a user and a password, or neither.
    pub fn login(&self, url: &StoreUrl) -> StoreResult<Option<(String, Password)>> {
        match (url.user.clone(), self.password(url.password.clone())) {
            (Some(user), Some(password)) => Ok(Some((user, password))),
            (None, None) => Ok(None),
            (None, Some(Password::Changing(..))) => refuse(
                "LOCK_PASSWORD_FILE or `password` gives only the password: name the user in the URL",
            ),
            _ => refuse(format!(
                "give both a user and a password: {}://user:password@host",
                url.scheme
            )),
        }
    }

    /// Gives the opening of a connection its time to finish.
    pub async fn connect<C>(
        &self,
        connecting: impl Future<Output = StoreResult<C>>,
    ) -> StoreResult<C> {
        let limit = self.timeouts.connect();
        let connected = tokio::time::timeout(limit, connecting).await;
        let connected = connected.map_err(|_| no_connection(limit))?;
        connected.map_err(|error| self.login_failure(error))
    }

    /// The server and the source of a password never change at the same moment. So once that source
    /// has worked, a refusal is an outage to wait out.
    pub fn login_failure(&self, mut error: StoreError) -> StoreError {
        let is_told = error.to_string().contains(FROM_OUTSIDE);
        if self.changing_password.is_some() && error.is_login && !is_told {
            error = error.and(FROM_OUTSIDE);
        }
        if self.changing_password.is_some() && self.has_connected.load(Relaxed) {
            error.fault = Fault::NotApplied;
        }
        error.before_sending()
    }

    /// `namespace:key`, or the bare key under an empty namespace.
    pub fn qualify(&self, key: &str) -> String {
        match &*self.namespace {
            "" => key.to_owned(),
            namespace => [namespace, ":", key].concat(),
        }
    }

    /// The inverse of [`qualify`](Self::qualify).
    pub fn unqualify<'a>(&self, name: &'a str) -> Option<&'a str> {
        match &*self.namespace {
            "" => Some(name),
            namespace => name.strip_prefix(namespace)?.strip_prefix(':'),
        }
    }
}

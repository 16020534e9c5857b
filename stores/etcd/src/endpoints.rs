//! The members that a URL names, and the choice among them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};
use tonic::transport::Endpoint;

use super::connection::{Connection, Login};
use super::wire::{Authenticate, Range};
use lock_store::{CONNECT, Context, ROUND_TRIP, StoreError, StoreResult, StoreUrl, TlsFiles};

const RETRY: Duration = Duration::from_millis(100);

/// How long a member is tried before the next one is tried too.
const HEAD_START: Duration = Duration::from_millis(100);

pub(crate) struct Endpoints {
    members: Vec<Endpoint>,
    login: Arc<Login>,
    /// A key in the namespace. Reading it proves a quorum and the permission to read.
    probe: Range,
}

impl Endpoints {
    pub(crate) fn parse(mut url: StoreUrl, context: &Context) -> StoreResult<Self> {
        let files = TlsFiles::take(&mut url)?;
        url.finish()?;
        let secure = match &*url.scheme {
            "etcd" | "etcd+http" => false,
            "etcds" | "etcd+https" => true,
            _ => return Err(StoreError::refused("write etcd://, or etcds:// for TLS")),
        };
        if !secure && !files.is_empty() {
            return Err(StoreError::refused("certificates need TLS: write etcds://"));
        }
        let hosts = url.hosts(2379)?;
        if hosts.is_empty() || !url.path.trim_matches('/').is_empty() {
            return Err(StoreError::refused(
                "write etcd://host:port,host:port with no further scheme and no path; the namespace sets the prefix of the keys",
            ));
        }
        let request = match (url.user, url.password) {
            (Some(user), Some(password)) => Some(Authenticate { user, password }),
            (None, None) => None,
            _ => {
                return Err(StoreError::refused(
                    "etcd needs both a user and a password: write etcd://user:password@host",
                ));
            }
        };
        let endpoint = |host| {
            let scheme = if secure { "https" } else { "http" };
            let endpoint = Endpoint::from_shared(format!("{scheme}://{host}"))
                .map_err(|_| StoreError::refused("bad host: write host:port or [::1]:port"))?;
            if secure {
                with_tls(endpoint, &files)
            } else {
                Ok(endpoint)
            }
        };
        Ok(Self {
            members: hosts.iter().map(endpoint).collect::<StoreResult<_>>()?,
            login: Arc::new(Login {
                request,
                ..Login::default()
            }),
            probe: Range::key(super::queue::escape(&context.qualify("probe"))),
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.members.len()
    }

    /// Connects to the first member that reaches a quorum. Fails once each has failed.
    pub(crate) async fn connect(self: Arc<Self>) -> StoreResult<Connection> {
        let this = &*self;
        let attempt = |index: usize, delay: Duration| async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            (index, this.open(index).await)
        };
        let mut attempts: FuturesUnordered<_> = (0..self.count())
            .map(|index| attempt(index, HEAD_START * index as u32))
            .collect();
        let mut failed = vec![false; self.count()];
        let mut cause = StoreError::not_applied("no member answered");
        let mut deadline = Instant::now() + CONNECT;
        while let Ok(Some((index, opened))) = timeout_at(deadline, attempts.next()).await {
            let error = match opened {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            // The members that fail during an election must not wait for a frozen one.
            if error.is_transient() {
                attempts.push(attempt(index, RETRY));
            } else {
                // One member's certificate may be bad and the next one's good, but a frozen member
                // must not hide a wrong password.
                deadline = deadline.min(Instant::now() + ROUND_TRIP);
            }
            if cause.is_transient() {
                cause = error;
            }
            failed[index] = true;
            if !failed.contains(&false) {
                break;
            }
        }
        Err(cause)
    }

    async fn open(&self, index: usize) -> StoreResult<Connection> {
        Connection::open(&self.members[index], self.login.clone(), self.probe.clone()).await
    }
}

#[cfg(feature = "tls")]
fn with_tls(endpoint: Endpoint, files: &TlsFiles) -> StoreResult<Endpoint> {
    use tonic::transport::{Certificate, ClientTlsConfig, Identity};

    let host = endpoint.uri().host().unwrap_or_default();
    let config = ClientTlsConfig::new().domain_name(host.trim_matches(['[', ']']));
    let mut config = match &files.ca {
        Some(ca) => config.ca_certificate(Certificate::from_pem(ca)),
        None => config.with_native_roots(),
    };
    if let Some((cert, key)) = &files.identity {
        config = config.identity(Identity::from_pem(cert, key));
    }
    endpoint.tls_config(config).map_err(|error| {
        let cause = super::connection::root_cause(&error);
        StoreError::refused(format!("cannot use the certificates: {cause}"))
    })
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: Endpoint, _: &TlsFiles) -> StoreResult<Endpoint> {
    Err(StoreError::refused(
        "etcds:// needs the `tls` feature of lock-core",
    ))
}

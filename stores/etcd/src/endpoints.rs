//! The members that a URL names, and the choice among them.

use std::sync::Arc;
use std::time::Duration;

use lock_store::{Context, Host, StoreError, StoreResult, StoreUrl, Tls, network};

use super::connection::{Connection, Login};
use super::wire::Range;

/// How long a member is tried before the next one is tried too.
const HEAD_START: Duration = Duration::from_millis(100);

pub(crate) struct Endpoints {
    members: Vec<Host>,
    tls: Option<Tls>,
    login: Arc<Login>,
    /// A key in the namespace. Reading it proves a quorum and the permission to read.
    pub(crate) probe: Range,
}

impl Endpoints {
    pub(crate) fn parse(mut url: StoreUrl, context: &Context) -> StoreResult<Self> {
        let secure = match &*url.scheme {
            "etcd" | "etcd+http" => false,
            "etcds" | "etcd+https" => true,
            _ => return Err(StoreError::refused("write etcd://, or etcds:// for TLS")),
        };
        let tls = Tls::take(&mut url, secure, "etcds", &[])?;
        url.finish()?;
        let hosts = url.hosts(2379)?;
        if hosts.is_empty() || !url.path.trim_matches('/').is_empty() {
            return Err(StoreError::refused(
                "write etcd://host:port,host:port with no further scheme and no path; the namespace sets the prefix of the keys",
            ));
        }
        Ok(Self {
            members: hosts,
            tls: tls.map(Tls::for_http2),
            login: Arc::new(Login {
                credentials: context.login(&url)?,
                session: Default::default(),
                context: context.clone(),
            }),
            probe: Range::key(super::queue::escape(&context.qualify("probe"))),
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.members.len()
    }

    /// Connects to the first member that reaches a quorum. Fails once each has failed.
    pub(crate) async fn connect(self: Arc<Self>) -> StoreResult<Connection> {
        let open = |index: usize| {
            Connection::open(
                &self.members[index],
                self.tls.clone(),
                self.login.clone(),
                self.probe.clone(),
            )
        };
        network::first_to_answer(self.count(), Some(HEAD_START), open).await
    }

    pub(crate) async fn explain(&self, error: StoreError) -> StoreError {
        let schemes = ["etcd", "etcds"];
        network::explain(error, &self.members[0], self.tls.as_ref(), schemes).await
    }
}

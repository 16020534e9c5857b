//! Opens a session on a server that takes writes.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};

use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_util::task::AbortOnDropHandle;

use super::error::{classify, is_about_encryption};
use super::options::{Options, Variables, is_folder};
use lock_store::network::{self, HEAD_START};
use lock_store::{Context, Host, StoreError, StoreResult, StoreUrl, Timeouts, refuse};

pub(crate) struct Server {
    options: Options,
    variables: Variables,
    timeouts: Timeouts,
}

pub(crate) struct Session {
    pub(crate) client: Client,
    /// Whether the server's session is ours alone.
    pub(crate) is_direct: bool,
    /// Ends when the connection does.
    pub(crate) driver: AbortOnDropHandle<()>,
}

impl Server {
    pub(crate) fn take(url: &mut StoreUrl, context: &Context) -> StoreResult<Self> {
        let mut variables = Variables::default();
        let options = Options::take(url, &mut variables, context);
        Ok(Self {
            options: options.map_err(|error| error.and(variables.note()))?,
            variables,
            timeouts: context.timeouts,
        })
    }

    /// Connects to the first host that takes writes. `notified` gets the payload of each notification.
    ///
    /// The driver would wait for ever on an address that accepts and then is silent, and would report
    /// only the last one's error.
    pub(crate) async fn connect(
        &self,
        notified: impl Fn(&str) + Clone + Send + Sync + 'static,
    ) -> StoreResult<Session> {
        let (hosts, mut config) = (&self.options.hosts, self.options.config.clone());
        if let Some(password) = &self.options.password {
            config.password(password.get().await?);
        }
        let open = |host: &Host, address: Option<IpAddr>| {
            let mut config = config.clone();
            config.host(&host.name).port(host.port);
            if let Some(address) = address {
                config.hostaddr(address);
            }
            self.open(config, notified.clone())
        };
        let open = &open;
        let open_host = |index: usize| async move {
            match &hosts[index] {
                (host, None) if !is_folder(host) => {
                    network::any_address(host, |at: SocketAddr| open(host, Some(at.ip()))).await
                }
                (host, address) => open(host, *address).await,
            }
        };
        let opened = network::first_to_answer(hosts.len(), Some(HEAD_START), open_host).await;
        opened.map_err(|error| error.and(self.variables.note()))
    }

    async fn open(
        &self,
        mut config: Config,
        notified: impl Fn(&str) + Send + 'static,
    ) -> StoreResult<Session> {
        let tls = || self.options.tls.to_owned();
        let (client, mut connection) = match config.connect(tls()).await {
            // As in libpq.
            Err(first)
                if config.get_ssl_mode() == SslMode::Prefer && is_about_encryption(&first) =>
            {
                let first = classify(first);
                if !cfg!(feature = "tls") {
                    return Err(first.and(format!("; {}", StoreError::no_tls())));
                }
                let plain = config.ssl_mode(SslMode::Disable).connect(tls()).await;
                plain.map_err(|plain| match classify(plain) {
                    plain if plain.to_string() == first.to_string() => plain,
                    plain => plain.and(format!("; with TLS: {first}")),
                })?
            }
            connected => connected.map_err(classify)?,
        };
        if connection.parameter("crdb_version").is_some() {
            return refuse("CockroachDB is not supported, for it has no NOTIFY: use another store");
        }
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    notified(notification.payload());
                }
            }
        }));
        // A pooler passes our name on with SET, if at all. Only a session of our own began with it.
        let sql = "SELECT source = 'client' AND setting = $1, \
            current_setting('transaction_read_only') = 'on', \
            current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII') \
            FROM pg_settings WHERE name = 'application_name'";
        let name = config.get_application_name();
        let row = client.query_typed_one(sql, &[(&name, Type::TEXT)]).await;
        let row = row.map_err(classify)?;
        let flag = |index| row.try_get::<usize, bool>(index).map_err(classify);
        if flag(1)? {
            return Err(StoreError::not_applied(
                "the server is read-only: locks need the primary",
            ));
        }
        if !flag(2)? {
            return refuse("the database cannot store every key: use one with the encoding UTF8");
        }
        Ok(Session {
            is_direct: flag(0)? && !self.options.is_pooler,
            client,
            driver,
        })
    }

    /// Ends the statement that a session may still be running. A commit that waits for a synchronous
    /// standby heeds no timeout and no closed socket, and would keep its backend until that returns.
    ///
    /// It takes the session because a cancelled commit reports success without being replicated.
    pub(crate) fn abandon(&self, session: Session) {
        // A pooler might cancel the statement of its next client.
        if session.is_direct && !session.client.is_closed() {
            let (token, tls) = (session.client.cancel_token(), self.options.tls.to_owned());
            let limit = self.timeouts.connect();
            tokio::spawn(async move { timeout(limit, token.cancel_query(tls)).await });
        }
    }
}

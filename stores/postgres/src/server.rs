//! From a libpq or sqlx URL to a session on a server that takes writes.

use std::future::poll_fn;
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_util::task::AbortOnDropHandle;

use super::error::classify;
use lock_store::{CONNECT, ROUND_TRIP, StoreError, StoreResult, StoreUrl, network};

/// They tune the application's own driver, and weaken nothing if ignored.
const IGNORED: &str = "client_encoding connect_timeout connection_limit fallback_application_name \
    keepalives keepalives_count keepalives_idle keepalives_interval \
    load_balance_hosts options[lock_timeout] options[statement_timeout] \
    pool_timeout sslnegotiation sslsni statement-cache-capacity \
    target_session_attrs tcp_user_timeout";

/// How long a host is tried before the next one is tried too.
const HEAD_START: Duration = Duration::from_millis(500);

pub(crate) struct Server {
    /// One for each host. The driver would wait for ever on a host that accepts and then is silent,
    /// and would report only the last host's error.
    hosts: Vec<Config>,
    #[cfg(feature = "tls")]
    tls: tokio_postgres_rustls::MakeRustlsConnect,
    #[cfg(not(feature = "tls"))]
    tls: tokio_postgres::NoTls,
    is_pooler: bool,
}

pub(crate) struct Session {
    pub(crate) client: Client,
    /// Whether the server's session is ours alone.
    pub(crate) is_direct: bool,
    /// Ends when the connection does.
    pub(crate) driver: AbortOnDropHandle<()>,
}

struct Host {
    /// A name, an IP address or the folder of a Unix socket.
    name: String,
    port: u16,
    address: Option<IpAddr>,
}

impl Server {
    pub(crate) fn take(url: &mut StoreUrl) -> StoreResult<Self> {
        let env = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut config = Config::new();
        let hosts = take_hosts(url, env)?;
        if hosts.len() > 1 {
            // These move on to the next address of one name.
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            config.connect_timeout(ROUND_TRIP / 2);
        }
        if let Some(user) = url.take("user").or(url.user.clone()).or(env("PGUSER")) {
            config.user(user);
        }
        let password = url.take("password").or(url.password.clone());
        if let Some(password) = password.or(env("PGPASSWORD")) {
            config.password(password);
        }
        let path = Some(url.path.trim_matches('/').to_owned()).filter(|path| !path.is_empty());
        if let Some(database) = url.take("dbname").or(path).or(env("PGDATABASE")) {
            config.dbname(database);
        }
        // The second is sqlx's spelling.
        let options = [
            url.take("options"),
            url.take("options[search_path]").map(|path| {
                format!(
                    "-c search_path={}",
                    path.replace('\\', r"\\").replace(' ', r"\ ")
                )
            }),
        ];
        let options: Vec<_> = options.into_iter().flatten().collect();
        if !options.is_empty() {
            config.options(options.join(" "));
        }
        let name = url.take("application_name");
        config.application_name(name.as_deref().unwrap_or("distributed-lock"));
        config.keepalives_idle(Duration::from_secs(30));
        config.channel_binding(match url.take("channel_binding").as_deref() {
            Some("disable") => ChannelBinding::Disable,
            Some("prefer") | None => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some(_) => return refuse("`channel_binding` must be disable, prefer or require"),
        });
        if url.take("gssencmode").as_deref() == Some("require") {
            return refuse("GSSAPI encryption is not supported: use `sslmode=verify-full`");
        }
        url.ignore(IGNORED);

        let mode = url.take_any(&["sslmode", "ssl-mode"]).or(env("PGSSLMODE"));
        let root = url.take_any(&["sslrootcert", "ssl-root-cert", "ssl-ca"]);
        let root = root.or(env("PGSSLROOTCERT"));
        let cert = url.take_any(&["sslcert", "ssl-cert"]).or(env("PGSSLCERT"));
        let key = url.take_any(&["sslkey", "ssl-key"]).or(env("PGSSLKEY"));
        let default = match root.as_deref() {
            Some("system") => "verify-full",
            _ => "prefer",
        };
        let mode = mode.as_deref().unwrap_or(default).trim();
        let mode = mode.to_ascii_lowercase().replace('_', "-");
        config.ssl_mode(match &*mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                return refuse(
                    "`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full",
                );
            }
        });
        // As in libpq, where `sslmode` says nothing about Unix sockets.
        let is_socket = |host: &Host| host.address.is_none() && host.name.starts_with('/');
        if hosts.iter().all(is_socket) {
            config.ssl_mode(SslMode::Disable);
        }
        #[cfg(feature = "tls")]
        let tls = {
            let verify = match &*mode {
                "verify-full" => lock_store::Verify::Name,
                "verify-ca" => lock_store::Verify::Chain,
                "require" if root.is_some() => lock_store::Verify::Chain,
                _ => lock_store::Verify::Nothing,
            };
            let root =
                root.filter(|root| root != "system" && verify != lock_store::Verify::Nothing);
            let files = lock_store::TlsFiles::read(
                ["sslrootcert", "sslcert", "sslkey"],
                [root, cert, key],
            )?;
            let tls = lock_store::Tls::new(&files, verify)?;
            tokio_postgres_rustls::MakeRustlsConnect::new((*tls.0).clone())
        };
        #[cfg(not(feature = "tls"))]
        let tls = match (config.get_ssl_mode(), cert.or(key)) {
            (SslMode::Disable, _) | (SslMode::Prefer, None) => tokio_postgres::NoTls,
            _ => return Err(StoreError::no_tls()),
        };
        let for_host = |host: Host| {
            let mut config = config.clone();
            config.host(host.name).port(host.port);
            if let Some(address) = host.address {
                config.hostaddr(address);
            }
            config
        };
        Ok(Self {
            hosts: hosts.into_iter().map(for_host).collect(),
            tls,
            is_pooler: url.take("pgbouncer").is_some_and(|value| value != "false"),
        })
    }

    /// Connects to the first host that takes writes. `notified` gets the payload of each notification.
    pub(crate) async fn connect(
        &self,
        notified: impl Fn(&str) + Clone + Send + 'static,
    ) -> StoreResult<Session> {
        let open = move |index: usize| self.open(&self.hosts[index], notified.clone());
        network::first_to_answer(self.hosts.len(), Some(HEAD_START), open).await
    }

    async fn open(
        &self,
        config: &Config,
        notified: impl Fn(&str) + Send + 'static,
    ) -> StoreResult<Session> {
        let connected = config.connect(self.tls.to_owned()).await;
        let (client, mut connection) = connected.map_err(classify)?;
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
            is_direct: flag(0)? && !self.is_pooler,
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
            let (token, tls) = (session.client.cancel_token(), self.tls.to_owned());
            tokio::spawn(async move { timeout(CONNECT, token.cancel_query(tls)).await });
        }
    }
}

fn take_hosts(
    url: &mut StoreUrl,
    env: impl Fn(&'static str) -> Option<String>,
) -> StoreResult<Vec<Host>> {
    let Ok(port) = url
        .take("port")
        .or(env("PGPORT"))
        .map_or(Ok(5432), |p| p.parse())
    else {
        return refuse("`port` must be one number, up to 65535");
    };
    let listed = url.hosts(port)?;
    let address = url.take("hostaddr");
    let fallback = || {
        address
            .clone()
            .or(env("PGHOST"))
            .unwrap_or("localhost".into())
    };
    let host = |name: &str, port| Host {
        name: name.into(),
        port,
        address: None,
    };
    let names = url
        .take("host")
        .or_else(|| listed.is_empty().then(fallback));
    let mut hosts: Vec<_> = match names {
        Some(names) => {
            let port = listed.first().map_or(port, |host| host.port);
            names.split(',').map(|name| host(name, port)).collect()
        }
        None => listed.iter().map(|one| host(&one.name, one.port)).collect(),
    };
    if let Some(list) = address {
        if list.split(',').count() != hosts.len() {
            return refuse("`hostaddr` must give one address for each host");
        }
        for (host, address) in hosts.iter_mut().zip(list.split(',')) {
            let Ok(address) = address.parse() else {
                return refuse("`hostaddr` must be an IP address");
            };
            host.address = Some(address);
        }
    }
    Ok(hosts)
}

fn refuse<T>(reason: &'static str) -> StoreResult<T> {
    Err(StoreError::refused(reason))
}

//! From a libpq or sqlx URL to a session on a server that takes writes.

use std::future::poll_fn;
use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, Host, SslMode, TargetSessionAttrs};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_util::task::AbortOnDropHandle;

use super::error::classify;
use crate::store::{ROUND_TRIP, StoreError, StoreResult, StoreUrl};
use crate::stores::sql::settings::take_any;

/// They tune the application's own driver, and weaken nothing if ignored.
const IGNORED: [&str; 17] = [
    "client_encoding",
    "connect_timeout",
    "connection_limit",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "options[lock_timeout]",
    "options[statement_timeout]",
    "pool_timeout",
    "sslnegotiation",
    "sslsni",
    "statement-cache-capacity",
    "target_session_attrs",
    "tcp_user_timeout",
];

pub(super) struct Server {
    config: Config,
    #[cfg(feature = "tls")]
    tls: tokio_postgres_rustls::MakeRustlsConnect,
    #[cfg(not(feature = "tls"))]
    tls: tokio_postgres::NoTls,
    is_pooler: bool,
}

pub(super) struct Session {
    pub(super) client: Client,
    /// Whether the server's session is ours alone.
    pub(super) is_direct: bool,
    /// Ends when the connection does.
    pub(super) driver: AbortOnDropHandle<()>,
}

impl Server {
    pub(super) fn take(url: &mut StoreUrl) -> StoreResult<Self> {
        let env = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut config = Config::new();
        take_hosts(url, &mut config, env)?;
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
        take_any(url, &IGNORED);

        let mode = take_any(url, &["sslmode", "ssl-mode"]).or(env("PGSSLMODE"));
        let root = take_any(url, &["sslrootcert", "ssl-root-cert", "ssl-ca"]);
        let root = root.or(env("PGSSLROOTCERT"));
        let cert = take_any(url, &["sslcert", "ssl-cert"]).or(env("PGSSLCERT"));
        let key = take_any(url, &["sslkey", "ssl-key"]).or(env("PGSSLKEY"));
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
        if config.get_hostaddrs().is_empty()
            && !config
                .get_hosts()
                .iter()
                .any(|host| matches!(host, Host::Tcp(_)))
        {
            config.ssl_mode(SslMode::Disable);
        }
        #[cfg(feature = "tls")]
        let tls = super::tls::connector(&mode, root, cert, key)?;
        #[cfg(not(feature = "tls"))]
        let tls = match (config.get_ssl_mode(), cert.or(key)) {
            (SslMode::Disable, _) | (SslMode::Prefer, None) => tokio_postgres::NoTls,
            _ => return refuse("this URL needs TLS: turn on the `tls` feature of lock-core"),
        };
        Ok(Self {
            config,
            tls,
            is_pooler: url.take("pgbouncer").is_some_and(|value| value != "false"),
        })
    }

    /// `notified` gets the payload of each notification.
    pub(super) async fn connect(
        &self,
        notified: impl Fn(&str) + Send + 'static,
    ) -> StoreResult<Session> {
        let connected = self.config.connect(self.tls.clone()).await;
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
        let name = self.config.get_application_name();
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
}

fn take_hosts(
    url: &mut StoreUrl,
    config: &mut Config,
    env: impl Fn(&'static str) -> Option<String>,
) -> StoreResult<()> {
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
    match url
        .take("host")
        .or_else(|| listed.is_empty().then(fallback))
    {
        Some(names) => {
            for name in names.split(',') {
                config.host(name);
            }
            config.port(listed.first().map_or(port, |host| host.port));
        }
        None => {
            for host in listed {
                config.host(host.name).port(host.port);
            }
        }
    }
    for address in address.iter().flat_map(|list| list.split(',')) {
        let Ok(address) = address.parse() else {
            return refuse("`hostaddr` must be an IP address");
        };
        config.hostaddr(address);
    }
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(ROUND_TRIP / 2);
    }
    Ok(())
}

fn refuse<T>(reason: &'static str) -> StoreResult<T> {
    Err(StoreError::refused(reason))
}

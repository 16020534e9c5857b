//! From a MySQL URL to a connection.

use std::net::SocketAddr;
use std::time::Duration;

use mysql_async::{Conn, DriverError, Error, OptsBuilder, SslOpts};

use super::error::{TLS_REQUIRED, WORDS, classify, code};
use lock_store::{Context, Host, Password, StoreError, StoreResult, StoreUrl, network, refuse};
use lock_store_sql::security::{Security, TlsOptions};

/// They tune the application's own driver, and weaken nothing if ignored.
const IGNORED: &str = "abs_conn_ttl abs_conn_ttl_jitter allowMultiQueries allowNativePasswords \
    allowPublicKeyRetrieval autocommit autoReconnect bigNumberStrings cachePrepStmts \
    characterEncoding charset checkout_timeout client_found_rows collation compress compression \
    conn_ttl connect_timeout connection_limit connectionTimeZone createDatabaseIfNotExist \
    dateStrings decimalNumbers enableKeepAlive encoding inactive_connection_ttl \
    interpolateParams loc max_allowed_packet max_connection_lifetime \
    max_idle_connection_lifetime multipleStatements multiStatements namedPlaceholders \
    no-engine-substitution parseTime pipes-as-concat pool_max pool_min pool_recycle pool_size \
    pool_timeout prefer_socket prepStmtCacheSize prepStmtCacheSqlLimit queueLimit read_timeout \
    reconnect reset_connection rewriteBatchedStatements secure_auth serverTimezone \
    serverVersion set-names socket_timeout sql_mode statement-cache-capacity \
    statement_cache_size stmt_cache_size supportBigNumbers tcp_keepalive tcp_nodelay timeout \
    timezone ttl_check_interval useLegacyDatetimeCode useServerPrepStmts useUnicode \
    wait_timeout waitForConnections write_timeout zeroDateTimeBehavior";

pub(crate) struct Server {
    options: OptsBuilder,
    /// `None` for a Unix socket.
    host: Option<Host>,
    password: Option<Password>,
    tls: Option<SslOpts>,
    security: Security,
    /// Whether the password may be sent as it is, over TLS or a Unix socket.
    clear_text: bool,
}

impl Server {
    pub(crate) fn take(url: &mut StoreUrl, context: &Context) -> StoreResult<Self> {
        let Ok(port) = url.take_number("port")?.unwrap_or(3306).try_into() else {
            return refuse("`port` must be at most 65535");
        };
        let mut hosts = url.hosts(port)?.into_iter();
        let name = "localhost".into();
        let mut host = hosts.next().unwrap_or(Host { name, port });
        if hosts.next().is_some() {
            return refuse("name one host: the primary");
        }
        host.name = url.take("host").unwrap_or(host.name);
        let database = url.take_any(&["database", "dbname"]);
        let database = database.unwrap_or(url.path.trim_matches('/').into());
        if database.is_empty() {
            return refuse("name the database, as in mysql://user@host/app");
        }
        let socket = url.take_any(&["socket", "unix_socket", "socketPath"]);
        let TlsOptions { security, files } =
            TlsOptions::take(url, "ssl-mode", WORDS.files, Some(Security::Encrypt))?;
        let security = match (security, files[0].is_some()) {
            _ if socket.is_some() => Security::Plain,
            (None | Some(Security::Encrypt), true) => Security::Chain,
            (security, _) => security.unwrap_or(Security::Prefer),
        };
        let own = url.take_flag("enable_cleartext_plugin")?;
        let clear_text = own.or(url.take_flag("allowCleartextPasswords")?);
        url.ignore(IGNORED);
        let options = OptsBuilder::default()
            .ip_or_hostname(host.name.clone())
            .tcp_port(host.port)
            .user(url.take_any(&["user", "username"]).or(url.user.clone()))
            .db_name(Some(database))
            .socket(socket.clone())
            // Behind a tunnel, the socket that the server names belongs to another server.
            .prefer_socket(false)
            // Asking the server for these two would cost each connection a round trip.
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800))
            .tcp_keepalive(Some(Duration::from_secs(30)));
        Ok(Self {
            options,
            host: socket.is_none().then_some(host),
            password: context.password(url.take("password").or(url.password.clone())),
            tls: match security {
                Security::Plain => None,
                _ => tls(files, security)?,
            },
            security,
            clear_text: clear_text.unwrap_or(security >= Security::Chain),
        })
    }

    pub(crate) async fn connect(&self) -> StoreResult<Conn> {
        let mut options = self.options.clone();
        if let Some(password) = &self.password {
            options = options.pass(Some(password.get().await?));
        }
        let Some(host) = &self.host else {
            let connected = Conn::new(options.enable_cleartext_plugin(self.clear_text)).await;
            return connected.map_err(classify);
        };
        let at = |address: SocketAddr| options.clone().resolved_ips(Some(vec![address.ip()]));
        network::any_address(host, |address| self.open(at(address))).await
    }

    async fn open(&self, plain: OptsBuilder) -> StoreResult<Conn> {
        let may_be_plain = self.security <= Security::Prefer;
        let mut with_tls = None;
        if let Some(tls) = self.tls.clone() {
            #[cfg(feature = "tls")]
            lock_store::Tls::ensure_default_provider()?;
            let secure = plain.clone().ssl_opts(tls);
            match Conn::new(secure.enable_cleartext_plugin(self.clear_text)).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if may_be_plain => {}
                Err(error @ Error::Io(_)) if may_be_plain => match classify(error) {
                    error if error.is_transient() => return Err(error),
                    error => with_tls = Some(error),
                },
                connected => return connected.map_err(classify),
            }
        }
        Conn::new(plain).await.map_err(|error| {
            let needs_tls = code(&error) == Some(TLS_REQUIRED);
            match (classify(error), with_tls) {
                (plain, Some(first)) => plain.and(format!("; with TLS: {first}")),
                (plain, None) if needs_tls && !cfg!(feature = "tls") => {
                    plain.and(format!("; {}", StoreError::no_tls()))
                }
                (plain, None) => plain,
            }
        })
    }
}

#[cfg(feature = "tls")]
fn tls(files: [Option<String>; 3], security: Security) -> StoreResult<Option<SslOpts>> {
    let files = lock_store::TlsFiles::read(WORDS.files, files)?;
    // The driver cannot check the chain without the name, so `verify_ca` checks both.
    let mut options =
        SslOpts::default().with_danger_accept_invalid_certs(security < Security::Chain);
    if let Some(ca) = files.ca {
        options = options
            .with_root_certs(vec![ca.into()])
            .with_disable_built_in_roots(true);
    }
    let identity = files
        .identity
        .map(|(cert, key)| mysql_async::ClientIdentity::new(cert.into(), key.into()));
    Ok(Some(options.with_client_identity(identity)))
}

#[cfg(not(feature = "tls"))]
fn tls(files: [Option<String>; 3], security: Security) -> StoreResult<Option<SslOpts>> {
    match security == Security::Prefer && files.iter().all(Option::is_none) {
        true => Ok(None),
        false => Err(StoreError::no_tls()),
    }
}

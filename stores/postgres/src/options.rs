//! What a PostgreSQL URL says, in the words of libpq or of another driver, and the variables beside it.

use std::net::IpAddr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode};

use lock_store::{Context, Host, Password, StoreResult, StoreUrl, TlsWords, refuse};
use lock_store_sql::security::{Security, TlsOptions};

/// They tune the application's own driver, and weaken nothing if ignored.
const IGNORED: &str = "assumeMinServerVersion autosave binaryTransfer charset checkout_timeout \
    client_encoding command_timeout connect_timeout connection_limit default_query_exec_mode \
    defaultRowFetchSize description_cache_capacity encoding extra_float_digits \
    fallback_application_name idle_in_transaction_session_timeout idle_timeout keepalives \
    keepalives_count keepalives_idle keepalives_interval keepalives_retries \
    load_balance_hosts lock_timeout loggerLevel loginTimeout max_connection_lifetime \
    max_idle_connection_lifetime pool_max_conn_idle_time pool_max_conn_lifetime \
    pool_max_conns pool_min_conns pool_health_check_period pool_mode pool_size pool_timeout \
    preferQueryMode prepare prepared_statement_cache_size prepared_statements \
    prepareThreshold query_timeout reconnect reWriteBatchedInserts serverVersion \
    socket_timeout sslcompression sslnegotiation sslsni statement-cache-capacity \
    statement_cache_size statement_timeout stringtype supa target_session_attrs \
    targetServerType tcp_user_timeout tcpKeepAlive timezone uselibpqcompat workaround";

pub(crate) const WORDS: TlsWords = TlsWords {
    files: ["sslrootcert", "sslcert", "sslkey"],
    any_name: "write `sslmode=verify-ca` beside `sslrootcert`",
};

#[cfg(feature = "tls")]
pub(crate) type Connector = tokio_postgres_rustls::MakeRustlsConnect;
#[cfg(not(feature = "tls"))]
pub(crate) type Connector = tokio_postgres::NoTls;

pub(crate) struct Options {
    /// All but the host and the password.
    pub(crate) config: Config,
    /// Each host, which may be the folder of a Unix socket, and its `hostaddr`.
    pub(crate) hosts: Vec<(Host, Option<IpAddr>)>,
    pub(crate) password: Option<Password>,
    pub(crate) tls: Connector,
    pub(crate) is_pooler: bool,
}

/// libpq's variables. Each is read only if the URL leaves its setting out.
#[derive(Default)]
pub(crate) struct Variables(Vec<&'static str>);

impl Variables {
    fn get(&mut self, name: &'static str) -> Option<String> {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        value.inspect(|_| self.0.push(name))
    }

    /// What ends the message of a failure to connect.
    pub(crate) fn note(&self) -> String {
        match self.0.is_empty() {
            true => String::new(),
            false => format!(" (using {} from the environment)", self.0.join(", ")),
        }
    }
}

impl Options {
    pub(crate) fn take(
        url: &mut StoreUrl,
        env: &mut Variables,
        context: &Context,
    ) -> StoreResult<Self> {
        let mut config = Config::new();
        let hosts = take_hosts(url, env)?;
        let user = url.take_any(&["user", "username"]).or(url.user.clone());
        if let Some(user) = user.or_else(|| env.get("PGUSER")) {
            config.user(user);
        }
        let password = context.password(url.take("password").or(url.password.clone()));
        let password = password.or_else(|| env.get("PGPASSWORD").map(Password::Fixed));
        let path = Some(url.path.trim_matches('/').to_owned()).filter(|path| !path.is_empty());
        let database = url.take_any(&["dbname", "database"]).or(path);
        if let Some(database) = database.or_else(|| env.get("PGDATABASE")) {
            config.dbname(database);
        }
        if let Some(options) = take_server_options(url) {
            config.options(options);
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
        if url.take_alias("gssencmode").as_deref() == Some("require") {
            return refuse("GSSAPI encryption is not supported: use `sslmode=verify-full`");
        }
        if url
            .take_alias("ssl_min_protocol_version")
            .is_some_and(|least| least.contains("1.3"))
        {
            return refuse("TLS 1.2 cannot be ruled out here: set that minimum on the server");
        }
        url.forbid(
            "passfile",
            "name a file of just the password with LOCK_PASSWORD_FILE",
        )?;
        url.forbid("service", "write its settings in the URL")?;
        url.forbid(
            "require_auth requirepeer",
            "use `channel_binding=require` in its place",
        )?;
        url.ignore(IGNORED);

        let mut asked = TlsOptions::take(url, "sslmode", WORDS.files, None)?;
        // As in libpq, where `sslmode` says nothing about Unix sockets.
        if hosts
            .iter()
            .all(|(host, address)| address.is_none() && is_folder(host))
        {
            asked.security = Some(Security::Plain);
        }
        Ok(Self {
            tls: configure_tls(&mut config, asked, env)?,
            config,
            hosts,
            password,
            is_pooler: url
                .take("pgbouncer")
                .is_some_and(|on| lock_store::flag(&on) != Some(false)),
        })
    }
}

pub(crate) fn is_folder(host: &Host) -> bool {
    host.name.starts_with('/')
}

/// The settings of the session that say where the table is, or who asks.
fn take_server_options(url: &mut StoreUrl) -> Option<String> {
    // A form's encoding has `+` for a space, but within a value libpq keeps it.
    let spaced = |text: String| text.replace("-c+", "-c ").replace("+-", " -");
    let given = url.take("options").map(spaced);
    let path = url.take_any(&["search_path", "currentSchema", "options[search_path]"]);
    let settings = [
        ("search_path", path),
        ("role", url.take_alias("options[role]")),
    ];
    url.take_all(|name| name.starts_with("options["));
    let settings = settings.into_iter().filter_map(|(name, value)| {
        let value = value?.replace('\\', r"\\").replace(' ', r"\ ");
        Some(format!("-c {name}={value}"))
    });
    let all: Vec<_> = given.into_iter().chain(settings).collect();
    (!all.is_empty()).then(|| all.join(" "))
}

fn configure_tls(
    config: &mut Config,
    TlsOptions {
        mut security,
        files,
    }: TlsOptions,
    env: &mut Variables,
) -> StoreResult<Connector> {
    if security.is_none()
        && let Some(word) = env.get("PGSSLMODE")
    {
        security = Some(Security::parse(&word, "PGSSLMODE")?);
    }
    let [root, cert, key] = match (security, files) {
        (Some(Security::Plain), _) => Default::default(),
        (_, [root, cert, key]) => [
            root.or_else(|| env.get("PGSSLROOTCERT")),
            cert.or_else(|| env.get("PGSSLCERT")),
            key.or_else(|| env.get("PGSSLKEY")),
        ],
    };
    let security = match (security, root.as_deref()) {
        (None, Some("system")) => Security::Name,
        (Some(Security::Encrypt), Some(_)) => Security::Chain,
        _ => security.unwrap_or(Security::Prefer),
    };
    config.ssl_mode(match security {
        Security::Plain => SslMode::Disable,
        Security::Prefer => SslMode::Prefer,
        _ => SslMode::Require,
    });
    let root = root.filter(|root| root != "system" && security >= Security::Chain);
    connector(security, [root, cert, key])
}

#[cfg(feature = "tls")]
fn connector(security: Security, files: [Option<String>; 3]) -> StoreResult<Connector> {
    use lock_store::{Tls, TlsFiles, Verify};
    let verify = match security {
        Security::Name => Verify::Name,
        Security::Chain => Verify::Chain,
        _ => Verify::Nothing,
    };
    let tls = Tls::new(&TlsFiles::read(WORDS.files, files)?, verify, &[])?;
    Ok(Connector::new((*tls.config).clone()))
}

#[cfg(not(feature = "tls"))]
fn connector(security: Security, files: [Option<String>; 3]) -> StoreResult<Connector> {
    match security <= Security::Prefer && files.iter().all(Option::is_none) {
        true => Ok(tokio_postgres::NoTls),
        false => Err(lock_store::StoreError::no_tls()),
    }
}

fn take_hosts(url: &mut StoreUrl, env: &mut Variables) -> StoreResult<Vec<(Host, Option<IpAddr>)>> {
    let (mut hosts, addresses) = (url.hosts(0)?, url.take("hostaddr"));
    let fallback = || addresses.clone().or_else(|| env.get("PGHOST"));
    let unlisted = || {
        hosts
            .is_empty()
            .then(fallback)
            .map(|name| name.unwrap_or("localhost".into()))
    };
    if let Some(names) = url.take("host").or_else(unlisted) {
        let port = hosts.first().map_or(0, |host| host.port);
        let host = |name: &str| Host {
            name: name.into(),
            port,
        };
        hosts = names.split(',').map(host).collect();
    }
    let port = url.take("port");
    if hosts.iter().any(|host| host.port == 0) {
        let Ok(port) = port
            .or_else(|| env.get("PGPORT"))
            .map_or(Ok(5432), |port| port.trim().parse())
        else {
            return refuse(
                "the port must be one number up to 65535: for several, write host:port,host:port",
            );
        };
        let unset = hosts.iter_mut().filter(|host| host.port == 0);
        unset.for_each(|host| host.port = port);
    }
    let addresses: Result<Vec<_>, _> = match addresses {
        Some(list) => list.split(',').map(|one| one.parse().map(Some)).collect(),
        None => Ok(vec![None; hosts.len()]),
    };
    match addresses {
        Ok(addresses) if addresses.len() == hosts.len() => {
            Ok(hosts.into_iter().zip(addresses).collect())
        }
        _ => refuse("`hostaddr` must give one IP address for each host"),
    }
}

//! From a MySQL URL to a connection, and from the driver's errors to ours.

use std::io::ErrorKind;
use std::time::Duration;

use mysql_async::{Conn, DriverError, Error, IoError, Opts, OptsBuilder, SslOpts};

use lock_store::{Fault, StoreError, StoreResult, StoreUrl};

pub(crate) const NO_TABLE: u16 = 1146;

/// They tune the application's own driver, and weaken nothing if ignored.
const IGNORED: &str = "charset collation compression conn_ttl connect_timeout connection_limit \
    parseTime pool_max pool_min pool_timeout prefer_socket \
    statement-cache-capacity stmt_cache_size tcp_keepalive tcp_nodelay time-zone \
    timezone";

pub(crate) struct Server {
    options: Opts,
    /// Whether a server without TLS will do.
    allows_plain: bool,
}

impl Server {
    pub(crate) fn take(url: &mut StoreUrl) -> StoreResult<Self> {
        let mut hosts = url.hosts(3306)?;
        let host = hosts.pop();
        if !hosts.is_empty() {
            return Err(StoreError::refused("name one host: the primary"));
        }
        let database = url.path.trim_matches('/').to_owned();
        if database.is_empty() {
            return Err(StoreError::refused(
                "name the database, as in mysql://user@host/app",
            ));
        }
        let (name, port) = host.map_or(("localhost".into(), 3306), |host| (host.name, host.port));
        let socket = url.take("socket");
        let (tls, allows_plain) = take_tls(url)?;
        url.ignore(IGNORED);
        let options = OptsBuilder::default()
            .ip_or_hostname(name)
            .tcp_port(port)
            .user(url.take("user").or(url.user.clone()))
            .pass(url.take("password").or(url.password.clone()))
            .db_name(Some(database))
            .ssl_opts(tls.filter(|_| socket.is_none()))
            .socket(socket)
            // Behind a tunnel, the socket that the server names belongs to another server.
            .prefer_socket(false)
            // Asking the server for these two would cost each connection a round trip.
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800))
            .tcp_keepalive(Some(Duration::from_secs(30)));
        Ok(Self {
            options: options.into(),
            allows_plain,
        })
    }

    pub(crate) async fn connect(&self) -> StoreResult<Conn> {
        match Conn::new(self.options.clone()).await {
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.allows_plain => {
                Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None)).await
            }
            connected => connected,
        }
        .map_err(classify)
    }
}

fn take_tls(url: &mut StoreUrl) -> StoreResult<(Option<SslOpts>, bool)> {
    let files = [
        url.take_any(&["ssl-ca", "sslca", "sslrootcert"]),
        url.take_any(&["ssl-cert", "sslcert"]),
        url.take_any(&["ssl-key", "sslkey"]),
    ];
    let default = match url.take("require_ssl").as_deref() {
        None | Some("false") if files[0].is_some() => "verify_ca",
        None | Some("false") => "preferred",
        Some(_) => "verify_identity",
    };
    let mode = url.take_any(&["ssl-mode", "sslmode", "ssl_mode"]);
    let mode = mode.as_deref().unwrap_or(default).trim();
    let (allows_plain, checks) = match &*mode.to_ascii_lowercase().replace('-', "_") {
        "disabled" | "disable" => return Ok((None, true)),
        "preferred" | "prefer" => (true, false),
        "required" | "require" => (false, files[0].is_some()),
        "verify_ca" | "verify_identity" | "verify_full" => (false, true),
        _ => {
            return Err(StoreError::refused(
                "`ssl-mode` must be disabled, preferred, required, verify_ca or verify_identity",
            ));
        }
    };
    Ok((tls(files, allows_plain, checks)?, allows_plain))
}

#[cfg(feature = "tls")]
fn tls(files: [Option<String>; 3], _: bool, checks: bool) -> StoreResult<Option<SslOpts>> {
    let files = lock_store::TlsFiles::read(["ssl-ca", "ssl-cert", "ssl-key"], files)?;
    // The driver cannot check the chain without the name, so `verify_ca` checks both.
    let mut options = SslOpts::default().with_danger_accept_invalid_certs(!checks);
    if let Some(ca) = files.ca {
        options = options
            .with_root_certs(vec![ca.into()])
            .with_disable_built_in_roots(true);
    }
    let identity = files
        .identity
        .map(|(cert, key)| mysql_async::ClientIdentity::new(cert.into(), key.into()));
    // The driver takes no provider, and panics if the program has two and has chosen neither.
    #[allow(
        deprecated,
        reason = "ring is the provider that builds with only a C compiler"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Some(options.with_client_identity(identity)))
}

#[cfg(not(feature = "tls"))]
fn tls(files: [Option<String>; 3], allows_plain: bool, _: bool) -> StoreResult<Option<SslOpts>> {
    match allows_plain && files.iter().all(Option::is_none) {
        true => Ok(None),
        false => Err(StoreError::no_tls()),
    }
}

pub(crate) fn code(error: &Error) -> Option<u16> {
    match error {
        Error::Server(error) => Some(error.code),
        _ => None,
    }
}

pub(crate) fn classify(error: Error) -> StoreError {
    let fault = match &error {
        Error::Server(error) => match (error.code, error.state.get(..2)) {
            // A dropped table, or a limit on connections, which share their class with bad SQL.
            (NO_TABLE | 1203 | 1226, _) => Fault::NotApplied,
            // A host that is not allowed, an expired password, a locked account, or TLS required.
            (1130 | 1820 | 1862 | 3118 | 4151 | 3159, _) => Fault::Refused,
            (_, Some("22" | "28" | "3D" | "42")) => Fault::Refused,
            _ => Fault::Unknown,
        },
        // rustls reports a bad certificate as invalid data.
        Error::Io(IoError::Io(error)) if error.kind() != ErrorKind::InvalidData => Fault::Unknown,
        Error::Driver(
            DriverError::NoClientSslFlagFromServer
            | DriverError::UnknownAuthPlugin { .. }
            | DriverError::CleartextPluginDisabled,
        )
        | Error::Io(_)
        | Error::Url(_) => Fault::Refused,
        Error::Driver(_) | Error::Other(_) => Fault::Unknown,
    };
    match error {
        Error::Server(error) => StoreError::new(fault, error),
        Error::Io(error) => StoreError::new(fault, error),
        error => StoreError::new(fault, error),
    }
}

//! Opening a connection to one server.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, Value,
};
use tokio::time::Instant;

use super::options::Login;
use super::{Setup, errors, script};
use lock_store::{Host, StoreError, StoreResult, TlsFiles};

/// How to reach a server over TCP.
pub(crate) fn client(host: &Host, login: &Login, tls: Option<&TlsFiles>) -> StoreResult<Client> {
    let Host { name: host, port } = host.clone();
    let Some(files) = tls else {
        return client_at(ConnectionAddr::Tcp(host, port), login);
    };
    let address = ConnectionAddr::TcpTls {
        host,
        port,
        insecure: false,
        tls_params: None,
    };
    secure(address, login, files)
}

pub(crate) fn client_at(address: ConnectionAddr, login: &Login) -> StoreResult<Client> {
    let mut settings = RedisConnectionInfo::default()
        .set_db(login.database.into())
        .set_skip_set_lib_name();
    if let Some(user) = &login.user {
        settings = settings.set_username(user);
    }
    if let Some(password) = &login.password {
        settings = settings.set_password(password);
    }
    let info = address
        .into_connection_info()
        .map_err(StoreError::refused)?;
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    Client::open(info.set_redis_settings(settings)).map_err(StoreError::refused)
}

#[cfg(feature = "tls")]
fn secure(address: ConnectionAddr, login: &Login, files: &TlsFiles) -> StoreResult<Client> {
    // The client crate uses the process's provider, and panics if there are two to choose from.
    #[allow(deprecated, reason = "the other provider needs cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let identity = files.identity.clone();
    let certificates = redis::TlsCertificates {
        client_tls: identity.map(|(client_cert, client_key)| redis::ClientTlsConfig {
            client_cert,
            client_key,
        }),
        root_cert: files.ca.clone(),
    };
    let info = client_at(address, login)?.get_connection_info().clone();
    Client::build_with_tls(info, certificates).map_err(StoreError::refused)
}

#[cfg(not(feature = "tls"))]
fn secure(_: ConnectionAddr, _: &Login, _: &TlsFiles) -> StoreResult<Client> {
    Err(StoreError::refused(
        "TLS is not compiled in: turn on the `tls` feature of lock-core",
    ))
}

pub(crate) struct Connection {
    inner: MultiplexedConnection,
    opened: Instant,
    /// What was left of `restart_grace` then. A restart ends the connection, so once is enough.
    grace: Duration,
}

impl Connection {
    pub(crate) async fn open(client: Client) -> StoreResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let inner = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self {
            inner: inner.await.map_err(errors::from_client)?,
            opened: Instant::now(),
            grace: Duration::ZERO,
        })
    }

    /// Opens a connection to a server that is to hold locks, and checks that it can.
    pub(crate) async fn open_for_locks(client: Client, setup: &Setup) -> StoreResult<Self> {
        let mut connection = Self::open(client).await?;
        let restart_grace = setup.options.restart_grace;
        let mut greeting = redis::pipe();
        greeting.cmd("HELLO").arg(2);
        // A call with no operations loads the script, and shows whether the user may run it.
        greeting.cmd("EVAL").arg(script::SOURCE).arg(0).arg("");
        if !restart_grace.is_zero() {
            greeting.cmd("INFO").arg("server");
        }
        let mut replies = connection.exchange(&greeting).await?.into_iter();
        let mut next = || replies.next().ok_or_else(script::unexpected);
        // Proxies may not know HELLO.
        check_role(&read(next()?).unwrap_or_default(), setup.cluster)?;
        read::<Value>(next()?)?;
        if !restart_grace.is_zero() {
            let uptime = read(next()?).map(|info: redis::InfoDict| info.get("uptime_in_seconds"));
            let uptime: u64 = match uptime {
                Err(error) if error.is_transient() => return Err(error),
                uptime => uptime.ok().flatten().ok_or_else(|| {
                    StoreError::refused("`restart_grace` needs the server's uptime: allow +info")
                })?,
            };
            // The uptime is a difference of whole seconds, and so up to one too large.
            let uptime = Duration::from_secs(uptime.saturating_sub(1));
            connection.grace = restart_grace.saturating_sub(uptime);
            connection.opened = Instant::now();
        }
        Ok(connection)
    }

    /// How much longer the server must grant nothing.
    pub(crate) fn grace_left(&self) -> Duration {
        self.grace.saturating_sub(self.opened.elapsed())
    }

    /// One reply for each command, error replies included.
    pub(crate) async fn exchange(&self, commands: &Pipeline) -> StoreResult<Vec<Value>> {
        let mut inner = self.inner.clone();
        let replies = inner.send_packed_commands(commands, 0, commands.len());
        replies.await.map_err(errors::from_client)
    }

    pub(crate) async fn ask(&self, command: &Cmd) -> StoreResult<Value> {
        let reply = self.inner.clone().send_packed_command(command).await;
        reply.map_err(errors::from_client)
    }
}

/// Converts a reply, which may be an error.
pub(crate) fn read<T: FromRedisValue>(reply: Value) -> StoreResult<T> {
    match reply {
        Value::ServerError(error) => Err(errors::from_server(&errors::text(&error))),
        reply => redis::from_redis_value(reply).map_err(|_| script::unexpected()),
    }
}

fn check_role(hello: &HashMap<String, Value>, cluster: bool) -> StoreResult<()> {
    let field = |name| read::<String>(hello.get(name)?.clone()).ok();
    match (field("mode").as_deref(), field("role").as_deref()) {
        (Some("sentinel"), _) => Err(StoreError::refused(
            "the server is a sentinel: write redis+sentinel://host:port/master",
        )),
        (Some("cluster"), _) if !cluster => Err(StoreError::refused(
            "the server is part of a cluster: write redis+cluster://",
        )),
        (Some("standalone"), _) if cluster => Err(StoreError::refused(
            "the server is not part of a cluster: write redis://",
        )),
        // It may be promoted soon, or its name may come to mean the new master.
        (_, Some("replica")) if !cluster => Err(StoreError::not_applied(
            "the server is a replica, and locks need the master",
        )),
        _ => Ok(()),
    }
}

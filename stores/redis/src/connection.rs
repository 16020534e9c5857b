//! Opening a connection to one server.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use lock_store::network::{self, Stream};
use lock_store::{Host, StoreError, StoreResult, Tls};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, Value};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::options::Login;
use super::{Setup, errors, script};

#[derive(Clone)]
pub(crate) enum Address {
    Tcp(Host, Option<Tls>),
    Socket(String),
}

impl Address {
    /// A stream of our own, because the client crate's TLS would install a provider for the process.
    pub(crate) async fn open(&self, login: &Login) -> StoreResult<(Stream, RedisConnectionInfo)> {
        let stream = match self {
            Self::Tcp(host, tls) => network::open(host, tls.as_ref()).await,
            #[cfg(unix)]
            Self::Socket(path) => tokio::net::UnixStream::connect(path)
                .await
                .map(|stream| Box::new(stream) as _),
            #[cfg(not(unix))]
            Self::Socket(_) => return Err(StoreError::refused("this system has no unix sockets")),
        };
        let mut settings = RedisConnectionInfo::default()
            .set_db(login.database.into())
            .set_skip_set_lib_name();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        Ok((stream.map_err(network::failure)?, settings))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, _) => host.fmt(f),
            Self::Socket(path) => path.fmt(f),
        }
    }
}

pub(crate) struct Connection {
    inner: MultiplexedConnection,
    _traffic: AbortOnDropHandle<()>,
    opened: Instant,
    /// What was left of `restart_grace` then. A restart ends the connection, so once is enough.
    grace: Duration,
}

impl Connection {
    pub(crate) async fn open(address: &Address, login: &Login) -> StoreResult<Self> {
        let (stream, settings) = address.open(login).await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&settings, stream, config).await;
        let (inner, traffic) = opened.map_err(errors::from_client)?;
        Ok(Self {
            inner,
            _traffic: AbortOnDropHandle::new(tokio::spawn(traffic)),
            opened: Instant::now(),
            grace: Duration::ZERO,
        })
    }

    /// Opens a connection to a server that is to hold locks, and checks that it can.
    pub(crate) async fn open_for_locks(address: &Address, setup: &Setup) -> StoreResult<Self> {
        let mut connection = Self::open(address, &setup.options.login).await?;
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

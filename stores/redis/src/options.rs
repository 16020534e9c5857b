//! What a Redis URL says.

use std::time::Duration;

use lock_store::{Host, StoreError, StoreResult, StoreUrl, Tls};

/// Options that tune an application's own client, and mean nothing to a lock.
const IGNORED: &str = "client_name decode_responses dial_timeout family health_check_interval \
    max_connections pool_size protocol read_timeout retry_on_timeout \
    socket_connect_timeout socket_timeout timeout write_timeout";

pub(crate) enum Layout {
    Single(Host),
    Socket(String),
    Sentinel {
        sentinels: Vec<Host>,
        master: String,
        login: Login,
    },
    Cluster(Vec<Host>),
    Redlock(Vec<Host>),
}

#[derive(Clone, Default)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) database: u32,
}

pub(crate) struct Options {
    pub(crate) login: Login,
    pub(crate) tls: Option<Tls>,
    /// How many replicas must confirm a grant or a renewal.
    pub(crate) replicas: u32,
    pub(crate) restart_grace: Duration,
}

pub(crate) fn parse(mut url: StoreUrl) -> StoreResult<(Layout, Options)> {
    let scheme = url.scheme.clone();
    let (product, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let path = url.path.trim_matches('/').to_owned();
    let (layout, database) = match (product, kind) {
        ("redlock" | "redlocks", "") => (Layout::Redlock(independent_hosts(&url)?), &*path),
        ("unix", "") | ("redis" | "valkey", "unix") => (Layout::Socket(url.file_path()?), ""),
        ("redlock" | "redlocks" | "unix", _) => return Err(unknown_scheme()),
        (_, "") => (Layout::Single(only_host(&url)?), &*path),
        (_, "cluster") => (Layout::Cluster(hosts(&url, 6379)?), &*path),
        (_, "sentinel") => {
            let (master, database) = path.split_once('/').unwrap_or((&path, ""));
            (sentinel(&mut url, master)?, database)
        }
        _ => return Err(unknown_scheme()),
    };
    let database = url.take("db").unwrap_or(database.into());
    let database = match database.trim() {
        "" => 0,
        number => number.parse().map_err(|_| {
            StoreError::refused("the database must be a number, as in redis://host:6379/0")
        })?,
    };
    if database != 0 && matches!(layout, Layout::Cluster(_)) {
        return Err(StoreError::refused(
            "a cluster has only database 0: keep applications apart with LOCK_NAMESPACE",
        ));
    }
    let replicas = url.take_number("replicas")?.unwrap_or(0);
    let options = Options {
        replicas: (replicas.try_into())
            .map_err(|_| StoreError::refused("the option `replicas` is too large"))?,
        restart_grace: url.take_duration("restart_grace")?.unwrap_or_default(),
        tls: tls(
            &mut url,
            ["rediss", "valkeys", "redlocks"].contains(&product),
        )?,
        login: Login {
            user: (url.take("user").or(url.take("username"))).or(url.user.take()),
            password: (url.take("password").or(url.take("pass"))).or(url.password.take()),
            database,
        },
    };
    if options.tls.is_some() && matches!(layout, Layout::Socket(_)) {
        return Err(StoreError::refused("a unix socket has no TLS"));
    }
    url.ignore(IGNORED);
    url.finish()?;
    Ok((layout, options))
}

fn unknown_scheme() -> StoreError {
    StoreError::refused(
        "unknown scheme: write redis, redis+unix, redis+sentinel, redis+cluster or redlock, \
         and for TLS rediss, rediss+sentinel, rediss+cluster or redlocks",
    )
}

fn hosts(url: &StoreUrl, default_port: u16) -> StoreResult<Vec<Host>> {
    let hosts = url.hosts(default_port)?;
    if hosts.is_empty() {
        return Err(StoreError::refused(
            "the URL names no host: write redis://host:6379, or redis+unix:///path for a socket",
        ));
    }
    Ok(hosts)
}

fn only_host(url: &StoreUrl) -> StoreResult<Host> {
    let [host] = hosts(url, 6379)?.try_into().map_err(|_| {
        StoreError::refused(
            "this scheme takes one host: for several, write redis+cluster://, \
             redis+sentinel:// or redlock://",
        )
    })?;
    Ok(host)
}

fn independent_hosts(url: &StoreUrl) -> StoreResult<Vec<Host>> {
    let hosts = hosts(url, 6379)?;
    if hosts.len() < 3 {
        return Err(StoreError::refused(
            "Redlock needs at least three servers: for one, write redis://",
        ));
    }
    if (1..hosts.len()).any(|index| hosts[..index].contains(&hosts[index])) {
        return Err(StoreError::refused(
            "a server is listed twice, and would vote twice: list each once",
        ));
    }
    Ok(hosts)
}

fn sentinel(url: &mut StoreUrl, master: &str) -> StoreResult<Layout> {
    if master.is_empty() {
        return Err(StoreError::refused(
            "the URL names no master: write redis+sentinel://host:26379/mymaster",
        ));
    }
    Ok(Layout::Sentinel {
        sentinels: hosts(url, 26379)?,
        master: master.into(),
        login: Login {
            user: url.take("sentinel_user").or(url.take("sentinel_username")),
            password: url.take("sentinel_password"),
            database: 0,
        },
    })
}

fn tls(url: &mut StoreUrl, by_scheme: bool) -> StoreResult<Option<Tls>> {
    let mut wanted = by_scheme;
    for name in ["tls", "ssl"] {
        match url.take(name).map(|value| value.to_lowercase()).as_deref() {
            Some("true" | "1") => wanted = true,
            Some("false" | "0") | None => {}
            Some(_) => {
                let message = format!("the option `{name}` must be true or false");
                return Err(StoreError::refused(message));
            }
        }
    }
    let checks = url.take("ssl_cert_reqs").unwrap_or_default().to_lowercase();
    if wanted && (checks.ends_with("none") || url.take("#insecure").is_some()) {
        return Err(StoreError::refused(
            "the server's certificate is always checked: remove `ssl_cert_reqs=none` or \
             `#insecure`, and name its authority with `cacert=FILE`",
        ));
    }
    Tls::take(url, wanted, "rediss")
}

//! PostgreSQL: one server, one behind PgBouncer, or a primary and its standby.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use crate::{Deployment, Exceptions, Proxy, Server, Site, Store, block_until, program, program_in};

/// `postgres://`, on one server.
pub const POSTGRES: Store = Store {
    name: "postgres",
    start: || Some(Deployment::new(vec![start(&[])?], |addrs| url(addrs[0]))),
    exceptions: Exceptions::NONE,
    slowness: 10,
};

/// `postgres://`, through PgBouncer in transaction mode.
pub const PGBOUNCER: Store = Store {
    name: "pgbouncer",
    start: || {
        let server = start(&[])?;
        let pooler = pgbouncer(&server, 8)?;
        Some(Deployment::new(vec![pooler], |addrs| url(addrs[0])).in_front_of(server))
    },
    ..POSTGRES
};

/// The URL of the superuser `lock`, who needs no password.
pub fn url(addr: SocketAddr) -> String {
    format!("postgres://lock@{addr}/postgres")
}

/// Starts a server with durable commits and the extra `settings`, each written `name=value`.
pub fn start(settings: &[&str]) -> Option<Server> {
    start_at(Site::unprivileged(), settings)
}

/// As [`start`], for `settings` that name the files of an [unprivileged](Site::unprivileged) site.
pub fn start_at(site: Site, settings: &[&str]) -> Option<Server> {
    let initdb = ["-U", "lock", "-Atrust", "-EUTF8", "--no-locale", "-N"];
    launch(site, "initdb", &initdb, settings)
}

/// Runs statements as the superuser, and returns the rows with `|` between their columns.
pub fn psql(server: &Server, sql: &str) -> String {
    let mut psql = client(server.site(), "psql");
    let rows = server.site().run(psql.args(["-XAtq", "-c", sql]));
    rows.trim_end().into()
}

/// Starts PgBouncer in transaction mode, with that many connections to `server`.
pub fn pgbouncer(server: &Server, connections: usize) -> Option<Server> {
    let program = program("pgbouncer", "pgbouncer")?;
    let site = Site::unprivileged();
    let (port, server_port) = (site.addr().port(), server.addr().port());
    let users = site.write("users", "\"lock\" \"\"\n");
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={server_port}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = trust\nauth_file = {}\npool_mode = transaction\n\
         default_pool_size = {connections}\nmax_client_conn = 900\nserver_login_retry = 1\n\
         log_connections = 0\nlog_disconnections = 0\n",
        users.display()
    );
    let config = site.write("pgbouncer.ini", config);
    let command = move |site: &Site| {
        let mut command = site.command(&program);
        command.arg(&config);
        command
    };
    Some(Server::start(site, command, is_ready))
}

/// A primary and its streaming standby, behind one address.
#[derive(Debug)]
pub struct Pair {
    /// Where clients connect.
    pub address: Proxy,
    /// The standby's way to the primary. Cut it to make the standby fall behind.
    pub replication: Proxy,
    /// The server that takes writes at first.
    pub primary: Server,
    /// The server that takes them after [`fail_over`](Self::fail_over).
    pub standby: Server,
}

impl Pair {
    /// Starts both. If `synchronous`, the primary confirms only what the standby has.
    pub fn start(synchronous: bool) -> Option<Pair> {
        let primary = start(&[])?;
        let replication = Proxy::start(primary.addr());
        let source = url(replication.addr());
        let backup = ["-R", "-N", "--checkpoint=fast", "-d", &source];
        let retry = "wal_retrieve_retry_interval=100";
        let standby = launch(Site::unprivileged(), "pg_basebackup", &backup, &[retry])?;
        if synchronous {
            psql(&primary, "ALTER SYSTEM SET synchronous_standby_names = '*'");
            psql(&primary, "SELECT pg_reload_conf()");
        }
        let sql = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'";
        let state = if synchronous { "sync" } else { "async" };
        block_until("the standby streams", || psql(&primary, sql) == state);
        Some(Pair {
            address: Proxy::start(primary.addr()),
            replication,
            primary,
            standby,
        })
    }

    /// The URL that stays the same through a failover.
    pub fn url(&self) -> String {
        url(self.address.addr())
    }

    /// Makes the standby take writes. The address stays where it is.
    pub fn promote(&self) {
        assert_eq!(psql(&self.standby, "SELECT pg_promote()"), "t");
    }

    /// Kills the primary, moves the address to the standby while that is still read-only, and
    /// promotes it.
    pub fn fail_over(&self) {
        self.primary.kill();
        self.address.retarget(self.standby.addr());
        self.promote();
    }
}

/// Starts a server whose empty data folder is filled by the tool `init`.
fn launch(site: Site, init: &'static str, args: &[&str], settings: &[&str]) -> Option<Server> {
    let postgres = tool("postgres")?;
    let args: Vec<String> = args.iter().map(|&arg| arg.into()).collect();
    let defaults = [
        "max_connections=500",
        "shared_buffers=32MB",
        "dynamic_shared_memory_type=mmap",
    ];
    let settings = defaults.iter().chain(settings);
    let settings: Vec<_> = settings.map(|setting| format!("--{setting}")).collect();
    let command = move |site: &Site| {
        if site.is_empty() {
            site.run(site.command("chmod").args(["700", "."]));
            let mut init = site.command(postgres.with_file_name(init));
            site.run(init.arg("-D").arg(site.dir()).args(&args));
        }
        // After a kill it names a process that may linger as a zombie.
        let _ = std::fs::remove_file(site.dir().join("postmaster.pid"));
        let mut command = site.command(&postgres);
        command.args(["-D", ".", "-h", "127.0.0.1", "-k", ""]);
        command.args(["-p", &site.addr().port().to_string()]);
        command.args(&settings);
        command
    };
    Some(Server::start(site, command, is_ready))
}

fn is_ready(site: &Site) -> bool {
    let asked = client(site, "pg_isready").output();
    asked.is_ok_and(|output| output.status.success())
}

fn client(site: &Site, name: &str) -> Command {
    let postgres = tool("postgres").expect("the server was found");
    let mut command = site.command(postgres.with_file_name(name));
    command.args(["-d", &format!("{}?sslmode=disable", url(site.addr()))]);
    command
}

/// Debian keeps each version's programs in a folder of their own.
fn tool(name: &str) -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten();
    let mut folders: Vec<_> = versions.flatten().map(|v| v.path().join("bin")).collect();
    folders.sort_by(|a, b| b.cmp(a));
    program_in(&[name], &folders, "postgresql")
}

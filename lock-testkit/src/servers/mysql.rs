//! One MariaDB or MySQL server.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Deployment, Exceptions, Server, Site, Store, answers, program_in};

/// `mysql://`, on MariaDB, or on MySQL if its `mysqld` is found first.
pub const MARIADB: Store = Store {
    name: "mariadb",
    start: || Some(Deployment::new(vec![start(&[])?], |addrs| url(addrs[0]))),
    exceptions: Exceptions::NONE,
    slowness: 10,
};

const SETUP: &str = "CREATE DATABASE IF NOT EXISTS app;
CREATE USER IF NOT EXISTS `lock`@'%';
GRANT ALL ON *.* TO `lock`@'%' WITH GRANT OPTION;
";

/// The URL of the administrator `lock`, who needs no password, and the database `app`.
pub fn url(addr: SocketAddr) -> String {
    format!("mysql://lock@{addr}/app")
}

/// Starts a server with durable commits and the extra `args`.
pub fn start(args: &[&str]) -> Option<Server> {
    let program = program_in(&["mariadbd", "mysqld"], &[], "mariadb-server")?;
    start_program(program, args, Vec::new())
}

/// As [`start`], for a certain build, with these variables.
pub fn start_program(
    program: PathBuf,
    args: &[&str],
    variables: Vec<(&'static str, PathBuf)>,
) -> Option<Server> {
    let (installer, own_args) = match program.ends_with("mariadbd") {
        true => (
            Some(program_in(&["mariadb-install-db"], &[], "mariadb-server")?),
            &["--innodb-log-file-size=16M"][..],
        ),
        false => (None, &["--mysqlx=OFF", "--performance-schema=OFF"][..]),
    };
    let site = Site::unprivileged();
    let setup = site.write("setup.sql", SETUP);
    let args: Vec<String> = args.iter().map(|&arg| arg.into()).collect();
    let command = move |site: &Site| {
        let on_data = |program| {
            let mut command = site.command(program);
            // Servers that share a folder for temporary tables delete each other's.
            command.env("TMPDIR", setup.parent().expect("it is in the site"));
            command.arg("--no-defaults");
            command.arg(format!("--datadir={}", site.dir().display()));
            command.args(own_args);
            command
        };
        if site.is_empty() {
            match &installer {
                Some(installer) => site.run(on_data(installer).arg("--skip-test-db")),
                None => site.run(on_data(&program).arg("--initialize-insecure")),
            };
        }
        let mut command = on_data(&program);
        command.args(["--bind-address=127.0.0.1", "--skip-name-resolve"]);
        command.args(["--socket=mysql.sock", "--max-connections=500"]);
        command.arg(format!("--port={}", site.addr().port()));
        command.arg(format!("--init-file={}", setup.display()));
        command.args(&args).envs(variables.clone());
        command
    };
    // The greeting names the default way to check passwords.
    let ready = |site: &Site| answers(site.addr(), "", "_password");
    Some(Server::start(site, command, ready))
}

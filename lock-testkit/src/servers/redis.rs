//! One Redis or Valkey server.

use crate::{Deployment, Exceptions, Server, Site, Store, answers, program_in};

/// `redis://`, on one server.
pub const REDIS: Store = Store {
    name: "redis",
    start: || {
        let url = |addrs: &[_]| format!("redis://{}", addrs[0]);
        Some(Deployment::new(vec![start(&[])?], url))
    },
    exceptions: Exceptions::NONE,
    slowness: 1,
};

/// Starts a server that saves nothing, unless the extra `args` say otherwise.
pub fn start(args: &[&str]) -> Option<Server> {
    start_at(Site::new(), args)
}

/// As [`start`], for `args` that name the site's files or further ports.
///
/// A first argument that is not an option is the configuration file, as Sentinel needs.
pub fn start_at(site: Site, args: &[&str]) -> Option<Server> {
    let program = program_in(&["redis-server", "valkey-server"], &[], "redis-server")?;
    let mut args: Vec<String> = args.iter().map(|&arg| arg.into()).collect();
    let file = args.first().is_some_and(|arg| !arg.starts_with("--"));
    let file = file.then(|| args.remove(0));
    let command = move |site: &Site| {
        let mut command = site.command(&program);
        command.args(&file);
        command.args(["--bind", "127.0.0.1", "--save", ""]);
        command.args(["--port", &site.addr().port().to_string()]);
        command.args(&args);
        command
    };
    // A server that wants a password is ready too; one that is loading its data is not.
    let ready = |site: &Site| {
        let replies = |expected| answers(site.addr(), "PING\r\nQUIT\r\n", expected);
        replies("+PONG") || replies("-NOAUTH")
    };
    Some(Server::start(site, command, ready))
}

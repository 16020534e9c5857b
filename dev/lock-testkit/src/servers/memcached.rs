//! One memcached server, the best-effort store.

use crate::{Deployment, Exceptions, Server, Site, Store, answers, program};

/// `memcached://` (best effort).
pub const MEMCACHED: Store = Store {
    name: "memcached",
    start: || {
        let url = |addrs: &[_]| format!("memcached://{}", addrs[0]);
        Some(Deployment::new(vec![start(&[])?], url))
    },
    exceptions: Exceptions {
        list: false,
        results: false,
        own_clock: false,
        ..Exceptions::NONE
    },
    slowness: 2,
};

/// Starts a server that does not evict, with extra `args`. It keeps nothing through a restart.
pub fn start(args: &[&str]) -> Option<Server> {
    start_at(Site::unprivileged(), &[&["-M"], args].concat())
}

/// Starts a server with only these `args`, which may name the files of an unprivileged site.
pub fn start_at(site: Site, args: &[&str]) -> Option<Server> {
    let program = program("memcached", "memcached")?;
    let args: Vec<String> = args.iter().map(|&arg| arg.into()).collect();
    let command = move |site: &Site| {
        let mut command = site.command(&program);
        command.args(["-l", "127.0.0.1", "-U", "0", "-t", "1"]);
        command.args(["-p", &site.addr().port().to_string()]);
        command.args(&args);
        command
    };
    // A refusal for want of a password is an answer too.
    let ready = |site: &Site| answers(site.addr(), "version\r\n", "\r\n");
    Some(Server::start(site, command, ready))
}

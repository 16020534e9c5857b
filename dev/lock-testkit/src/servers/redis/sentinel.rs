//! Three sentinels that watch a master and its replica.

use std::collections::HashMap;
use std::net::SocketAddr;

use super::{ask, hosts, info, replicate, rewrite_ports, start_member, tell, try_ask};
use crate::{Certs, Deployment, Exceptions, Server, Site, Store, block_until};

/// `redis+sentinel://`. Its servers are the three sentinels and then the two that hold data.
pub const SENTINEL: Store = Store {
    name: "redis_sentinel",
    start: || start(None),
    exceptions: Exceptions {
        silent_when_idle: false,
        ..Exceptions::NONE
    },
    slowness: 1,
};

/// Starts the group. It fails over by itself only after [`hasten`]. With `certs`, the URL has
/// `rediss+sentinel://`, lacks the certificates, and cannot go through proxies.
pub fn start(certs: Option<&Certs>) -> Option<Deployment> {
    let master = start_member(Site::new(), &[], certs)?;
    let replica = start_member(Site::new(), &[], certs)?;
    replicate(&replica.server, &master.server, master.public);
    let mut members = Vec::new();
    for _ in 0..3 {
        let site = Site::new();
        let (master, replica) = (master.public.port(), replica.public.port());
        let config = format!(
            "sentinel monitor main 127.0.0.1 {master} 2\n\
             sentinel known-replica main 127.0.0.1 {replica}\n\
             sentinel failover-timeout main 5000\n"
        );
        let file = site.write("sentinel.conf", config);
        members.push(start_member(site, &[file.to_str()?, "--sentinel"], certs)?);
    }
    let tls: Option<Vec<_>> = certs.map(|_| members.iter().map(|member| member.public).collect());
    let url = move |addrs: &[SocketAddr]| match &tls {
        Some(addrs) => format!("rediss+sentinel://{}/main", hosts(addrs)),
        None => format!("redis+sentinel://{}/main", hosts(&addrs[..3])),
    };
    members.extend([master, replica]);
    let servers = members.into_iter().map(|member| member.server).collect();
    Some(Deployment::new(servers, url).prepare_proxies(rewrite_ports))
}

/// The sentinels.
pub fn sentinels(group: &Deployment) -> &[Server] {
    &group.servers[..3]
}

/// The master that the first sentinel names, and the other server. Not for a group with TLS.
pub fn master_and_replica(group: &Deployment) -> (&Server, &Server) {
    let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"];
    let (_, port): (String, u16) = ask(&group.servers[0], &question);
    let (first, second) = (&group.servers[3], &group.servers[4]);
    match first.addr().port() == port {
        true => (first, second),
        false => (second, first),
    }
}

/// Makes the sentinels replace a master that is silent for a second, and waits until they could.
pub fn hasten(group: &Deployment) {
    for sentinel in sentinels(group) {
        tell(sentinel, "SENTINEL SET main down-after-milliseconds 1000");
        block_until("the sentinels have met", || {
            let state: HashMap<String, String> = ask(sentinel, &["SENTINEL", "MASTER", "main"]);
            state["num-other-sentinels"] == "2"
        });
    }
}

/// Promotes the replica while the master lives on, and waits until the first sentinel says so.
pub fn fail_over(group: &Deployment) {
    let (_, replica) = master_and_replica(group);
    block_until("the replica is promoted", || {
        // Refused while one is under way, or the replica is not yet known to be fit.
        if info(replica, "role").as_deref() != Some("master") {
            let _ = try_ask::<()>(&group.servers[0], &["SENTINEL", "FAILOVER", "main"]);
        }
        master_and_replica(group).0.addr() == replica.addr()
    });
}

//! A cluster of three masters, each with a replica.

use std::net::SocketAddr;

use super::{Member, ask, hosts, info, rewrite_ports, start_member, tell, try_ask};
use crate::{Certs, Deployment, Exceptions, Server, Site, Store, block_until};

/// `redis+cluster://`. Its servers are the three masters and then their replicas, in the same order.
pub const CLUSTER: Store = Store {
    name: "redis_cluster",
    start: || start(None),
    exceptions: Exceptions::NONE,
    slowness: 2,
};

/// Starts the cluster. It is slow to fail over by itself until [`hasten`]. With `certs`, the URL has
/// `rediss+cluster://`, lacks the certificates, and cannot go through proxies.
pub fn start(certs: Option<&Certs>) -> Option<Deployment> {
    start_with(3, 3, certs)
}

/// Starts so many masters, and then a replica for each of the first few.
pub fn start_with(masters: usize, replicas: usize, certs: Option<&Certs>) -> Option<Deployment> {
    let mut members: Vec<Member> = Vec::new();
    for index in 0..masters + replicas {
        let site = Site::new();
        // Beside the data folder, so that a node that loses its data is still a member.
        let file = site.write("nodes.conf", "");
        let args = [
            ["--cluster-enabled", "yes"],
            ["--cluster-config-file", file.to_str()?],
            // A replica that has received nothing is left out of CLUSTER SLOTS.
            ["--repl-ping-replica-period", "1"],
        ];
        let member = start_member(site, args.as_flattened(), certs)?;
        let server = &member.server;
        tell(server, &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        if index < masters {
            let start = |index| (16384 * index + masters / 2) / masters;
            let slots: String = (start(index)..start(index + 1))
                .map(|slot| format!(" {slot}"))
                .collect();
            tell(server, &format!("CLUSTER ADDSLOTS{slots}"));
        }
        for other in &members {
            let port = other.public.port();
            tell(server, &format!("CLUSTER MEET 127.0.0.1 {port}"));
        }
        members.push(member);
    }
    let tls: Option<Vec<_>> = certs.map(|_| members.iter().map(|one| one.public).collect());
    let servers: Vec<_> = members.into_iter().map(|one| one.server).collect();
    for (master, replica) in servers.iter().zip(&servers[masters..]) {
        let follow = ["CLUSTER", "REPLICATE", &id(master)];
        block_until("the replica knows its master", || {
            try_ask::<()>(replica, &follow).is_ok()
        });
    }
    for (master, replica) in servers.iter().zip(&servers[masters..]) {
        block_until("the replica follows", || {
            info(replica, "master_link_status").as_deref() == Some("up") && is_up(master)
        });
    }
    block_until("every master serves", || {
        servers[..masters].iter().all(is_up)
    });
    let url = move |addrs: &[SocketAddr]| match &tls {
        Some(addrs) => format!("rediss+cluster://{}", hosts(addrs)),
        None => format!("redis+cluster://{}", hosts(addrs)),
    };
    Some(Deployment::new(servers, url).prepare_proxies(rewrite_ports))
}

/// A node's id.
pub fn id(node: &Server) -> String {
    ask(node, &["CLUSTER", "MYID"])
}

/// Whether a node sees every slot served.
pub fn is_up(node: &Server) -> bool {
    let state = try_ask::<String>(node, &["CLUSTER", "INFO"]);
    state.is_ok_and(|state| state.contains("cluster_state:ok"))
}

/// The master and the replica that were set up for a Redis key's slot.
pub fn shard_of<'a>(cluster: &'a Deployment, name: &str) -> (&'a Server, &'a Server) {
    let slot: u16 = ask(&cluster.servers[0], &["CLUSTER", "KEYSLOT", name]);
    let index = usize::from(slot > 5460) + usize::from(slot > 10922);
    (&cluster.servers[index], &cluster.servers[index + 3])
}

/// Makes the nodes replace a master that is silent for two seconds, and waits until they could.
pub fn hasten(cluster: &Deployment) {
    for node in &cluster.servers {
        tell(node, "CONFIG SET cluster-node-timeout 2000");
    }
    for node in &cluster.servers {
        block_until("the node knows the replicas", || {
            let nodes: String = ask(node, &["CLUSTER", "NODES"]);
            nodes.matches("slave").count() == 3 && is_up(node)
        });
    }
}

/// Makes a replica the master at once, whatever it has missed, and waits until it serves.
pub fn promote(replica: &Server) {
    tell(replica, "CLUSTER FAILOVER TAKEOVER");
    wait_until_master(replica);
}

/// Waits until a node is a master that serves.
pub fn wait_until_master(node: &Server) {
    block_until("the replica is promoted", || {
        info(node, "role").as_deref() == Some("master") && is_up(node)
    });
}

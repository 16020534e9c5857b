//! A SQL primary and its standby, behind one address.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Deployment, Proxy, Route, Server};

/// What differs between the databases.
#[derive(Debug)]
pub(super) struct Replication {
    pub(super) url: fn(SocketAddr) -> String,
    /// Starts a server anew, as the standby of the primary that is at the address.
    pub(super) follow: fn(&Server, SocketAddr),
    pub(super) promote: fn(&Server),
}

/// Two servers that can change roles again and again.
#[derive(Debug)]
pub struct Pair {
    /// Where clients connect.
    pub address: Proxy,
    /// The standby's way to the primary. Cut it to make the standby fall behind.
    pub replication: Proxy,
    /// Both servers, the first primary first.
    pub deployment: Deployment,
    primary: AtomicUsize,
    how: Replication,
}

impl Pair {
    pub(super) fn new(primary: Server, standby: Server, how: Replication) -> Self {
        let url = how.url;
        let pair = Self {
            address: Proxy::start(primary.addr()),
            replication: Proxy::start(primary.addr()),
            deployment: Deployment::new(vec![primary, standby], move |addrs| url(addrs[0])),
            primary: AtomicUsize::new(0),
            how,
        };
        pair.replace_standby();
        pair
    }

    /// The primary's place among the servers.
    pub fn primary_index(&self) -> usize {
        self.primary.load(Relaxed)
    }

    /// The server that takes writes.
    pub fn primary(&self) -> &Server {
        &self.deployment.servers[self.primary_index()]
    }

    /// The other one.
    pub fn standby(&self) -> &Server {
        &self.deployment.servers[1 - self.primary_index()]
    }

    /// The URL that stays the same through a failover.
    pub fn url(&self) -> String {
        (self.how.url)(self.address.addr())
    }

    /// A new way to that address.
    pub fn route(&self) -> Route {
        let proxy = Proxy::start(self.address.addr());
        Route {
            url: (self.how.url)(proxy.addr()),
            proxies: vec![proxy],
        }
    }

    /// Makes the standby the primary. The address stays where it is.
    pub fn promote(&self) {
        (self.how.promote)(self.standby());
        self.primary.fetch_xor(1, Relaxed);
    }

    /// Kills the primary, moves the address to the standby while that is still read-only, and
    /// promotes it.
    pub fn fail_over(&self) {
        self.primary().kill();
        self.address.retarget(self.standby().addr());
        self.promote();
    }

    /// Gives the primary a fresh standby.
    pub fn replace_standby(&self) {
        self.replication.retarget(self.primary().addr());
        self.replication.heal();
        (self.how.follow)(self.standby(), self.replication.addr());
    }
}

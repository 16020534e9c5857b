//! A store under test: how to start it, how to reach it, and what it does not promise.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use crate::{Proxy, Server};

/// One configuration of a store.
#[derive(Debug, Clone, Copy)]
pub struct Store {
    /// Its name, which no other configuration has.
    pub name: &'static str,
    /// Starts its servers, or returns `None` if they are not installed. The suite's cases
    /// share them, so let them accept 500 connections.
    pub start: fn() -> Option<Deployment>,
    /// Where it departs from the promises.
    pub exceptions: Exceptions,
    /// Divides the counts in tests of volume: 1 for Redis, about 10 for a store that syncs a disk.
    pub slowness: usize,
}

/// Where a store departs from the promises. Start from [`Exceptions::NONE`].
#[derive(Debug, Clone, Copy)]
pub struct Exceptions {
    /// Other processes can reach it.
    pub several_processes: bool,
    /// It has a queue, so waiters are granted in order and `list` counts them.
    pub fair: bool,
    /// `permits` is supported.
    pub permits: bool,
    /// `min_hold` is supported.
    pub min_hold: bool,
    /// `list` is supported.
    pub list: bool,
    /// Leases expire by the store's clock, not by its clients' wall clocks.
    pub own_clock: bool,
    /// Tokens go on growing after it has lost its data.
    pub tokens_survive_data_loss: bool,
    /// A revoked lease frees its key when its ttl ends, even if the holder lives and stays.
    pub revoked_lease_expires: bool,
    /// A client that holds nothing sends nothing: there is no session to keep alive.
    pub silent_when_idle: bool,
    /// For a ttl, the longest that a silent holder keeps its key, after the store's rounding.
    pub longest_lease: fn(Duration) -> Duration,
    /// For a ttl, the longest that a silent waiter keeps its place.
    pub longest_place: fn(Duration) -> Duration,
}

impl Exceptions {
    /// Keeps every promise.
    pub const NONE: Exceptions = Exceptions {
        several_processes: true,
        fair: true,
        permits: true,
        min_hold: true,
        list: true,
        own_clock: true,
        tokens_survive_data_loss: true,
        revoked_lease_expires: true,
        silent_when_idle: true,
        longest_lease: |ttl| ttl,
        longest_place: |ttl| ttl.min(Duration::from_secs(3)),
    };
}

type Url = Box<dyn Fn(&[SocketAddr]) -> String + Send + Sync>;

/// A store that is running.
pub struct Deployment {
    /// The servers that clients connect to.
    pub servers: Vec<Server>,
    /// The servers that only other servers connect to, such as the database behind a pooler.
    pub behind: Vec<Server>,
    url: Url,
    prepare_proxies: fn(&[Proxy]),
    _folder: Option<TempDir>,
}

impl Deployment {
    /// A store on a network. `url` is given one address for each of `servers`, in order.
    pub fn new(
        servers: Vec<Server>,
        url: impl Fn(&[SocketAddr]) -> String + Send + Sync + 'static,
    ) -> Deployment {
        Deployment {
            servers,
            behind: Vec::new(),
            url: Box::new(url),
            prepare_proxies: |_| (),
            _folder: None,
        }
    }

    /// A store without a network. `url` is given an empty folder.
    pub fn local(url: impl FnOnce(&Path) -> String) -> Deployment {
        let folder = TempDir::with_prefix("lock-test-").expect("cannot make a temporary folder");
        let url = url(folder.path());
        Deployment {
            _folder: Some(folder),
            ..Deployment::new(Vec::new(), move |_| url.clone())
        }
    }

    /// Adds a server that clients do not connect to.
    #[must_use]
    pub fn in_front_of(mut self, server: Server) -> Deployment {
        self.behind.push(server);
        self
    }

    /// Runs `prepare` on the proxies of each new route. Servers that tell clients where to connect
    /// need [`Proxy::rewrite_replies`], or clients would go round the proxies.
    #[must_use]
    pub fn prepare_proxies(mut self, prepare: fn(&[Proxy])) -> Deployment {
        self.prepare_proxies = prepare;
        self
    }

    /// The URL that reaches the servers directly.
    pub fn url(&self) -> String {
        (self.url)(&self.servers.iter().map(Server::addr).collect::<Vec<_>>())
    }

    /// A new way to the store, with a proxy in front of each server.
    pub fn route(&self) -> Route {
        let addrs = self.servers.iter().map(Server::addr);
        let proxies: Vec<_> = addrs.map(Proxy::start).collect();
        (self.prepare_proxies)(&proxies);
        let url = (self.url)(&proxies.iter().map(Proxy::addr).collect::<Vec<_>>());
        Route { url, proxies }
    }
}

impl fmt::Debug for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Deployment").field(&self.servers).finish()
    }
}

/// One client's network.
#[derive(Debug)]
pub struct Route {
    /// The URL that goes through the proxies.
    pub url: String,
    /// One for each of [`Deployment::servers`], in order.
    pub proxies: Vec<Proxy>,
}

impl Route {
    /// Does the same to every proxy: `route.each(Proxy::cut)`.
    pub fn each(&self, action: impl FnMut(&Proxy)) {
        self.proxies.iter().for_each(action);
    }

    /// The sum of [`Proxy::requests`].
    pub fn requests(&self) -> usize {
        self.proxies.iter().map(Proxy::requests).sum()
    }
}

//! Faults of the servers.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::kind::Kind;
use crate::servers::pair::Pair;
use crate::servers::{etcd, mongodb, redis, zookeeper};
use crate::{Deployment, Route, Server, answers};

/// How much a lagging replica misses.
const LAG: Duration = Duration::from_millis(700);

/// A running store, as faults see it.
pub(super) trait Servers: Sync {
    fn deployment(&self) -> &Deployment;

    fn url(&self) -> String {
        self.deployment().url()
    }

    fn route(&self) -> Route {
        self.deployment().route()
    }

    /// Keeps a leader's writes from its replica, until the members [settle](Self::settle).
    fn lag_behind(&self, _leader: usize) {}

    /// Starts a member that was killed.
    fn bring_back(&self, member: &Server) {
        member.restart();
    }

    /// The member whose death forces a failover.
    fn leader(&self, rng: &mut Rng) -> usize {
        rng.usize(..self.deployment().servers.len())
    }

    /// Cuts a member off from its peers, and not from its clients. `None` restores the links.
    fn isolate(&self, _member: Option<usize>) {}

    /// Waits until the members that are running again have found their roles.
    fn settle(&self) {
        self.deployment()
            .servers
            .iter()
            .for_each(Server::wait_ready);
    }

    /// Whether a member's data decides who holds a key.
    fn decides(&self, _member: usize) -> bool {
        true
    }

    /// Waits until another member has taken over from one that is out.
    fn await_successor(&self, _out: usize) {}
}

/// A fault that has struck a member.
pub(super) struct Blow<'a> {
    servers: &'a dyn Servers,
    kind: Kind,
    member: &'a Server,
    pub(super) index: usize,
    /// See [`Servers::decides`].
    pub(super) decided: bool,
}

impl<'a> Blow<'a> {
    pub(super) fn strike(servers: &'a dyn Servers, kind: Kind, rng: &mut Rng) -> Self {
        let Deployment {
            servers: first,
            behind,
            ..
        } = servers.deployment();
        let members: Vec<&Server> = first.iter().chain(behind).collect();
        let takes_leader = matches!(kind, Kind::KillLeader | Kind::PromoteLagging | Kind::Evict);
        let index = match takes_leader || (behind.is_empty() && rng.u8(..3) > 0) {
            true => servers.leader(rng),
            false => rng.usize(..members.len()),
        };
        // A flush strikes every member, whichever was drawn.
        let decided = kind == Kind::Flush || servers.decides(index);
        let member = members[index];
        match kind {
            Kind::PauseServer => member.pause(),
            Kind::RestartServer | Kind::KillLeader => member.kill(),
            Kind::WipeServer => member.wipe(),
            // Each of them takes one of these, or holds no data of its own.
            Kind::Flush => members.iter().for_each(|member| {
                answers(member.addr(), "flush_all\r\nFLUSHALL\r\nquit\r\n", "OK");
            }),
            Kind::Evict => {
                let policies = [
                    "volatile-lru",
                    "volatile-ttl",
                    "allkeys-lru",
                    "allkeys-random",
                ];
                redis::fill_with_cache(member, policies[rng.usize(..4)]);
            }
            Kind::PromoteLagging => {
                servers.lag_behind(index);
                sleep(LAG);
                member.kill();
            }
            Kind::IsolateMember => servers.isolate(Some(index)),
            kind => unreachable!("{kind} strikes a client"),
        }
        Self {
            servers,
            kind,
            member,
            index,
            decided,
        }
    }

    pub(super) fn await_successor(&self) {
        if self.decided {
            self.servers.await_successor(self.index);
        }
    }

    pub(super) fn heal(self) {
        match self.kind {
            Kind::PauseServer => self.member.resume(),
            Kind::IsolateMember => self.servers.isolate(None),
            Kind::Flush => {}
            Kind::Evict => redis::tell(self.member, "CONFIG SET maxmemory 0"),
            _ => self.servers.bring_back(self.member),
        }
        self.servers.settle();
    }
}

impl Servers for Deployment {
    fn deployment(&self) -> &Deployment {
        self
    }
}

impl Servers for Pair {
    fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    fn url(&self) -> String {
        self.url()
    }

    fn route(&self) -> Route {
        self.route()
    }

    fn leader(&self, _: &mut Rng) -> usize {
        self.primary_index()
    }

    fn lag_behind(&self, _: usize) {
        self.replication.cut();
    }

    fn await_successor(&self, _: usize) {
        self.fail_over();
    }

    fn bring_back(&self, _: &Server) {
        self.replace_standby();
    }
}

fn others(out: usize) -> [usize; 2] {
    [(out + 1) % 3, (out + 2) % 3]
}

impl Servers for etcd::Cluster {
    fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    fn leader(&self, _: &mut Rng) -> usize {
        self.leader_among(&[0, 1, 2])
    }

    fn isolate(&self, member: Option<usize>) {
        member.map_or_else(|| self.heal(), |member| self.isolate(member));
    }

    fn await_successor(&self, out: usize) {
        self.leader_among(&others(out));
    }
}

impl Servers for zookeeper::Ensemble {
    fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    fn leader(&self, _: &mut Rng) -> usize {
        self.leader()
    }

    fn isolate(&self, member: Option<usize>) {
        member.map_or_else(|| self.heal(), |member| self.cut_off(member));
    }

    fn await_successor(&self, _: usize) {
        self.leader();
    }
}

impl Servers for mongodb::ReplicaSet {
    fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    fn leader(&self, _: &mut Rng) -> usize {
        self.primary_among(&[0, 1, 2])
    }

    fn settle(&self) {
        self.settle();
    }

    fn await_successor(&self, out: usize) {
        self.await_usual_pace(&others(out));
    }
}

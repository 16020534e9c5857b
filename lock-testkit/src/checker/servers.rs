//! Faults of the servers.

use fastrand::Rng;

use super::kind::Kind;
use crate::servers::{etcd, mongodb, zookeeper};
use crate::{Deployment, Server};

/// A running store, as faults see it.
pub(super) trait Servers: Sync {
    fn deployment(&self) -> &Deployment;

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
        let index = match kind == Kind::KillLeader || (behind.is_empty() && rng.u8(..3) > 0) {
            true => servers.leader(rng),
            false => rng.usize(..members.len()),
        };
        let (member, decided) = (members[index], servers.decides(index));
        match kind {
            Kind::PauseServer => member.pause(),
            Kind::RestartServer | Kind::KillLeader => member.kill(),
            Kind::WipeServer => member.wipe(),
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
            _ => self.member.restart(),
        }
        self.servers.settle();
    }
}

impl Servers for Deployment {
    fn deployment(&self) -> &Deployment {
        self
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
        self.settle_among(&others(out));
    }
}

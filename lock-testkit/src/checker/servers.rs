//! Faults of the servers.

use std::thread::sleep;

use fastrand::Rng;

use super::faults::{Kind, Strike};
use crate::servers::{etcd, zookeeper};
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

    /// Strikes a member, heals it, and returns its name.
    fn strike(&self, strike: Strike, rng: &mut Rng) -> String {
        let Deployment {
            servers, behind, ..
        } = self.deployment();
        let members: Vec<&Server> = servers.iter().chain(behind).collect();
        let leads = strike.kind == Kind::KillLeader || (behind.is_empty() && rng.u8(..3) > 0);
        let index = if leads {
            self.leader(rng)
        } else {
            rng.usize(..members.len())
        };
        let member = members[index];
        match strike.kind {
            Kind::PauseServer => member.pause(),
            Kind::RestartServer | Kind::KillLeader => member.kill(),
            Kind::WipeServer => member.wipe(),
            Kind::IsolateMember => self.isolate(Some(index)),
            kind => unreachable!("{kind} strikes a client"),
        }
        sleep(strike.lasts);
        match strike.kind {
            Kind::PauseServer => member.resume(),
            Kind::IsolateMember => self.isolate(None),
            Kind::KillLeader => {
                self.await_successor(index);
                member.restart();
            }
            _ => member.restart(),
        }
        self.settle();
        format!("server {index}")
    }

    /// Waits until another member has taken over from a dead one.
    fn await_successor(&self, _dead: usize) {}
}

impl Servers for Deployment {
    fn deployment(&self) -> &Deployment {
        self
    }
}

fn others(dead: usize) -> [usize; 2] {
    [(dead + 1) % 3, (dead + 2) % 3]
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

    fn await_successor(&self, dead: usize) {
        self.leader_among(&others(dead));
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

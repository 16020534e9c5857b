//! Redis masters and replicas that fail over by themselves.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::servers::Servers;
use crate::servers::redis::{cluster, cut_off, heal, info, sentinel, try_ask};
use crate::{Deployment, Server, block_until};

pub(super) struct Sentinel(Deployment);

impl Sentinel {
    /// The servers that hold data.
    const PAIR: [usize; 2] = [3, 4];

    fn partner(member: usize) -> usize {
        Self::PAIR[usize::from(member == Self::PAIR[0])]
    }

    pub(super) fn start() -> Option<Self> {
        let group = sentinel::start(None)?;
        sentinel::hasten(&group);
        Some(Self(group))
    }
}

impl Servers for Sentinel {
    fn deployment(&self) -> &Deployment {
        &self.0
    }

    fn leader(&self, _: &mut Rng) -> usize {
        master_of(&self.0, Self::PAIR)
    }

    fn decides(&self, member: usize) -> bool {
        says(&self.0.servers[member], "role", "master")
    }

    fn lag_behind(&self, leader: usize) {
        cut_off(&self.0.servers[Self::partner(leader)]);
    }

    fn await_successor(&self, out: usize) {
        block_until("the replica is promoted", || {
            self.decides(Self::partner(out))
        });
    }

    fn settle(&self) {
        block_until("no failover is under way", || {
            let views = sentinel::sentinels(&self.0).iter().map(|sentinel| {
                let view = try_ask(sentinel, &["SENTINEL", "MASTER", "main"]);
                let mut view: HashMap<String, String> = view.ok()?;
                view.remove("port").filter(|_| view["flags"] == "master")
            });
            let ports: Option<HashSet<_>> = views.collect();
            ports.is_some_and(|ports| ports.len() == 1)
        });
        await_replication(&self.0, Self::PAIR);
    }
}

pub(super) struct Cluster(Deployment);

impl Cluster {
    const PAIRS: [[usize; 2]; 3] = [[0, 3], [1, 4], [2, 5]];

    pub(super) fn start() -> Option<Self> {
        let group = cluster::start(None)?;
        cluster::hasten(&group);
        Some(Self(group))
    }
}

impl Servers for Cluster {
    fn deployment(&self) -> &Deployment {
        &self.0
    }

    fn leader(&self, rng: &mut Rng) -> usize {
        master_of(&self.0, Self::PAIRS[rng.usize(..3)])
    }

    fn decides(&self, member: usize) -> bool {
        says(&self.0.servers[member], "role", "master")
    }

    fn lag_behind(&self, leader: usize) {
        cut_off(&self.0.servers[(leader + 3) % 6]);
    }

    fn await_successor(&self, out: usize) {
        block_until("the replica is promoted", || self.decides((out + 3) % 6));
    }

    fn settle(&self) {
        for pair in Self::PAIRS {
            await_replication(&self.0, pair);
        }
        block_until("every slot is served", || {
            self.0.servers.iter().all(cluster::is_up)
        });
    }
}

fn says(server: &Server, field: &str, value: &str) -> bool {
    info(server, field).is_some_and(|said| said == value)
}

/// Waits until one of a pair is a master.
fn master_of(group: &Deployment, pair: [usize; 2]) -> usize {
    let leads = |&index: &usize| says(&group.servers[index], "role", "master");
    let mut master = None;
    block_until("there is a master", || {
        master = pair.into_iter().find(leads);
        master.is_some()
    });
    master.expect("it was found")
}

/// Waits until one of a pair follows the other. Until then both may take writes.
fn await_replication(group: &Deployment, pair: [usize; 2]) {
    pair.iter().for_each(|&index| heal(&group.servers[index]));
    let follows = |&index: &usize| says(&group.servers[index], "master_link_status", "up");
    block_until("the replica follows", || pair.iter().any(follows));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checker::kind::Kind;
    use crate::checker::servers::Blow;

    #[test]
    fn a_flush_counts_as_a_loss_whichever_member_is_drawn() {
        let Some(group) = Sentinel::start() else {
            return;
        };
        let mut rng = Rng::with_seed(1);
        let mut blows = (0..20).map(|_| Blow::strike(&group, Kind::Flush, &mut rng));
        let on_no_master = blows.find(|blow| !group.decides(blow.index));
        assert!(on_no_master.expect("each blow drew the master").decided);
    }
}

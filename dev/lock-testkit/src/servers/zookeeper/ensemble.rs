//! Three servers whose links to each other can be cut.

use std::sync::Arc;

use super::peers::Peers;
use super::server::{self, Member};
use crate::{Deployment, Server, Site, answers, block_until};

/// A running ensemble. Members are numbered from 0, as in [`Deployment::servers`].
#[derive(Debug)]
pub struct Ensemble {
    /// Its servers, which can be killed, paused and restarted like any other.
    pub deployment: Deployment,
    peers: Arc<Peers>,
}

impl Ensemble {
    /// Starts it, with `settings` as for [`start`](super::start), and waits for a leader.
    pub fn start(settings: &[&str]) -> Option<Ensemble> {
        let mut sites = [(); 3].map(|()| Site::new());
        let ports = sites
            .each_mut()
            .map(|site| [site.extra_port(), site.extra_port()]);
        let peers = Arc::new(Peers::start(&ports));
        let spawn = |(index, site)| {
            let mut lines = peers.server_lines(index);
            lines.extend(
                [
                    "initLimit=50",
                    "syncLimit=20",
                    // So that a member which was cut off asks again soon.
                    "-Dzookeeper.fastleader.maxNotificationInterval=400",
                ]
                .map(String::from),
            );
            let lines: Vec<_> = lines
                .iter()
                .map(String::as_str)
                .chain(settings.iter().copied())
                .collect();
            let member = Member {
                id: index + 1,
                _peers: peers.clone(),
            };
            server::spawn(site, &lines, Some(member))
        };
        let servers: Vec<_> = sites
            .into_iter()
            .enumerate()
            .map(spawn)
            .collect::<Option<_>>()?;
        servers.iter().for_each(Server::wait_ready);
        Some(Ensemble {
            deployment: Deployment::new(servers, server::url),
            peers,
        })
    }

    /// One member's server.
    pub fn server(&self, member: usize) -> &Server {
        &self.deployment.servers[member]
    }

    /// Waits until a member that is not cut off leads, and returns it.
    pub fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            !self.peers.is_cut_off(member)
                && answers(self.server(member).addr(), "srvr", "Mode: leader")
        };
        let mut leader = None;
        block_until("the ensemble has a leader", || {
            leader = (0..3).find(leads);
            leader.is_some()
        });
        leader.expect("it was found")
    }

    /// Kills the leader, waits for the next, and returns the one that was killed.
    pub fn fail_over(&self) -> usize {
        let old = self.leader();
        self.server(old).kill();
        self.leader();
        old
    }

    /// Silences the traffic between a member and its peers until [`heal`](Self::heal). Its clients
    /// still reach it.
    pub fn cut_off(&self, member: usize) {
        self.peers.cut_off(member);
    }

    /// Lets all members talk to each other again.
    pub fn heal(&self) {
        self.peers.heal();
    }
}

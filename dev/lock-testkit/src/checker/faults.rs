//! The seeded order in which faults strike, and those that strike a client.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::clients::Client;
use super::history::{Fault, Voids, now};
use super::kind::Kind;
use crate::{Direction, Proxy};

/// One fault, before it strikes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strike {
    pub(super) kind: Kind,
    pub(super) lasts: Duration,
    direction: Direction,
}

/// Deals every kind once before any kind twice. Every other strike of a kind outlasts the lease.
pub(super) struct Deck {
    kinds: Vec<Kind>,
    left: Vec<Kind>,
    dealt: BTreeMap<Kind, usize>,
    lease: Duration,
    rng: Rng,
}

impl Deck {
    pub(super) fn new(kinds: Vec<Kind>, lease: Duration, rng: Rng) -> Self {
        Self {
            kinds,
            left: Vec::new(),
            dealt: BTreeMap::new(),
            lease,
            rng,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// `None` if the deck has no kinds.
    pub(super) fn deal(&mut self) -> Option<Strike> {
        if self.left.is_empty() {
            self.left.clone_from(&self.kinds);
            self.rng.shuffle(&mut self.left);
        }
        let kind = self.left.pop()?;
        let dealt = self.dealt.entry(kind).or_default();
        let leases = [1.2, 0.1][*dealt % 2] + 0.7 * self.rng.f64();
        let direction = [Direction::Replies, Direction::Requests, Direction::Both][*dealt % 3];
        *dealt += 1;
        Some(Strike {
            kind,
            lasts: self.lease.mul_f64(leases),
            direction,
        })
    }
}

impl Strike {
    /// The client decides how long it lasts.
    pub(super) const BLOCK_SUBSCRIBER: Self = Self {
        kind: Kind::BlockSubscriber,
        lasts: Duration::ZERO,
        direction: Direction::Both,
    };

    /// Strikes a client or its network, and heals it.
    pub(super) fn run(self, number: usize, client: &mut Client) -> Fault {
        let from = now();
        let victim = format!("client {number}{}", self.hit(client));
        sleep(self.lasts / 2);
        self.worsen(client);
        sleep(self.lasts / 2);
        let until = now();
        self.heal(client);
        Fault {
            kind: self.kind,
            client: Some(number),
            victim,
            voids: Voids::Nothing,
            from,
            until,
            voids_until: until,
        }
    }

    /// Returns what else there is to say of the fault.
    fn hit(&self, client: &mut Client) -> String {
        let (direction, delay) = (self.direction, self.lasts * 9 / 10);
        match self.kind {
            Kind::KillClient => client.kill(),
            Kind::PauseClient => client.process().pause(),
            Kind::Delay => client.route.each(|proxy| proxy.delay(direction, delay)),
            Kind::Cut => client.route.each(Proxy::cut),
            Kind::Swallow => client.route.each(|proxy| proxy.swallow(direction)),
            Kind::HoldBack => client.route.each(Proxy::hold_requests),
            Kind::BlockSubscriber => client.block_subscriber(),
            kind => unreachable!("{kind} strikes a server"),
        }
        match self.kind {
            Kind::Delay | Kind::Swallow => format!(", {direction:?}").to_lowercase(),
            _ => String::new(),
        }
    }

    /// Halfway through, a client whose requests are held back learns that its connections are gone.
    /// So what it sends next overtakes them.
    fn worsen(&self, client: &Client) {
        if self.kind == Kind::HoldBack {
            client.route.each(Proxy::disconnect);
        }
    }

    fn heal(&self, client: &mut Client) {
        match self.kind {
            Kind::KillClient => client.restart(),
            Kind::PauseClient => client.process().resume(),
            Kind::HoldBack => client.route.each(Proxy::deliver_held),
            _ => client.route.each(Proxy::heal),
        }
    }
}

//! One run: storms of faults, each followed by a calm in which the lock must recover.

mod freeze;

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;
use lock_core::Locker;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::broken::Flaw;
use super::clients::Client;
use super::database::Database;
use super::faults::{Deck, Strike};
use super::history::{CLIENTS, Fault, History, Hold, KEYS, Mode, Voids, now};
use super::kind::Kind;
use super::orders::{Counters, Orders, REST, SOCKET, STORM};
use super::resource::Resource;
use super::servers::{Blow, Servers};
use super::targets::Target;
use super::verdict::{Promise, Violation, judge};
use super::workload;
use crate::PATIENCE;

/// How many clients a storm strikes.
const VICTIMS: usize = 3;

/// The longest time of storms between two freezes of the store.
const ROUND: Duration = Duration::from_secs(60);

/// What a key may take beyond its lease to be granted again.
const SLACK: Duration = Duration::from_secs(3);

/// What a new client may take to get new keys once the servers are ready, a grace included.
const SERVICE: Duration = Duration::from_secs(7);

/// On the fastest store. A first run is four writes, which would use up a slow one.
const BETWEEN_RUNS: Duration = Duration::from_millis(100);

pub(super) struct Run {
    // Before `servers`, so that the clients stop first.
    clients: Vec<Client>,
    servers: Box<dyn Servers>,
    pub(super) history: Arc<Mutex<History>>,
    pub(super) began: Duration,
    /// The longest that the store keeps the key of a silent holder.
    pub(super) lease: Duration,
    /// The longest that a key has taken to be granted again.
    pub(super) slowest_recovery: Duration,
    target: Target,
    resource: Arc<Resource>,
    database: Option<Database>,
    folder: TempDir,
    runtime: Runtime,
    rng: Rng,
}

impl Run {
    /// `None` if the servers are not installed.
    pub(super) fn start(
        target: Target,
        seed: u64,
        load: u32,
        flaw: Option<Flaw>,
        counters: Counters,
        fences_results: bool,
        beside: Option<&Path>,
    ) -> Option<Self> {
        let database = match counters {
            Counters::Checker => None,
            Counters::Sql | Counters::UnfencedSql => Some(Database::start()?),
        };
        let servers = (target.start)(target.store)?;
        let folder = TempDir::with_prefix("lock-checker-").expect("cannot make a folder");
        let history = Arc::new(Mutex::default());
        let resource = Resource::serve(&folder.path().join(SOCKET), history.clone());
        let (mut rng, exceptions) = (Rng::with_seed(seed), target.store.exceptions);
        let own = std::env::current_exe().expect("the checker has no path");
        let client = |client| {
            let route = servers.route();
            let orders = Orders {
                client,
                url: route.url.clone() + target.options,
                folder: folder.path().into(),
                seed: rng.u64(..),
                ttl: target.ttl,
                permits: exceptions.permits,
                between_runs: (exceptions.results)
                    .then_some(BETWEEN_RUNS * target.store.slowness as u32),
                fences_results,
                load,
                flaw,
                counters,
                database: database.as_ref().map(Database::url),
            };
            let program = beside.filter(|_| client % 2 == 1);
            Client::start(
                route,
                program.unwrap_or(&own).into(),
                orders,
                history.clone(),
            )
        };
        Some(Self {
            began: now(),
            clients: (0..CLIENTS).map(client).collect(),
            servers,
            history,
            lease: (exceptions.longest_lease)(target.ttl),
            slowest_recovery: Duration::ZERO,
            target,
            resource,
            database,
            folder,
            runtime: Runtime::new().expect("cannot start a runtime"),
            rng,
        })
    }

    /// Strikes with these kinds of fault until the time is over or a promise is broken.
    pub(super) fn check(&mut self, time: Duration, kinds: &[Kind]) -> Result<(), Violation> {
        let networked = !self.servers.deployment().servers.is_empty();
        let mut of_clients = Kind::OF_PROCESSES.to_vec();
        if networked {
            of_clients.extend(Kind::OF_NETWORKS);
        }
        let of_servers = self.target.faults.iter().map(|&(kind, _)| kind).collect();
        let [mut of_clients, mut of_servers] = [of_clients, of_servers].map(|mut deck| {
            deck.retain(|kind| kinds.contains(kind));
            Deck::new(deck, self.lease, self.rng.fork())
        });
        let blocks = kinds.contains(&Kind::BlockSubscriber);
        let storms = blocks || !of_clients.is_empty() || !of_servers.is_empty();
        let started = self.await_every_client(self.began);
        self.judge()?;
        started?;
        let (rounds, mut number) = (time.div_duration_f64(ROUND).ceil() as u32, 0);
        for _ in 0..rounds {
            let end = now() + time / rounds;
            while storms && now() < end {
                let mut on_clients: Vec<_> =
                    (0..VICTIMS).filter_map(|_| of_clients.deal()).collect();
                // A fault of the servers can hide those of the clients, so every other storm has none.
                let on_servers = (number % 2 == 1).then(|| of_servers.deal()).flatten();
                if blocks && number % 4 == 0 {
                    on_clients.push(Strike::BLOCK_SUBSCRIBER);
                }
                number += 1;
                let recovered = self.storm(on_clients, on_servers);
                self.judge()?;
                recovered?;
            }
            if networked && kinds.contains(&Kind::FreezeStore) {
                self.freeze()?;
            }
        }
        self.expect_no_orphans()?;
        self.judge()
    }

    fn judge(&mut self) -> Result<(), Violation> {
        self.clients.iter_mut().for_each(Client::report_crash);
        if let Some(writes) = self.database.as_ref().map(Database::writes) {
            self.history.lock().unwrap().writes = writes;
        }
        judge(&self.history.lock().unwrap()).map_or(Ok(()), Err)
    }

    /// Strikes, heals, and expects the lock to recover.
    fn storm(
        &mut self,
        on_clients: Vec<Strike>,
        on_servers: Option<Strike>,
    ) -> Result<(), Violation> {
        let flag = self.folder.path().join(STORM);
        fs::write(&flag, "").expect("cannot write a file");
        let (mut clients, mut rng) = (std::mem::take(&mut self.clients), self.rng.fork());
        let mut victims: Vec<_> = clients.iter_mut().enumerate().collect();
        rng.shuffle(&mut victims);
        let lead_in = |rng: &mut Rng| Duration::from_millis(rng.u64(100..500));
        let history = &*self.history;
        let still_out = scope(|threads| {
            for (strike, (number, client)) in on_clients.into_iter().zip(victims) {
                let lead_in = lead_in(&mut rng);
                threads.spawn(move || {
                    sleep(lead_in);
                    let fault = strike.run(number, client);
                    history.lock().unwrap().faults.push(fault);
                });
            }
            sleep(lead_in(&mut rng));
            self.strike_server(on_servers?, &mut rng)
        });
        fs::remove_file(flag).expect("cannot remove a file");
        let recovered = (|| {
            if on_servers.is_none() {
                return self.recover(now());
            }
            let mut took = self.recover(self.await_service()?)?;
            if let Some(blow) = still_out {
                blow.heal();
                took = took.max(self.recover(self.await_service()?)?);
            }
            Ok(took)
        })();
        self.clients = clients;
        self.slowest_recovery = self.slowest_recovery.max(recovered?);
        Ok(())
    }

    /// Returns the blow unhealed if the lock must first recover without that member.
    fn strike_server(&self, strike: Strike, rng: &mut Rng) -> Option<Blow<'_>> {
        let from = now();
        let blow = Blow::strike(&*self.servers, strike.kind, rng);
        let (struck, victim) = (now(), format!("server {}", blow.index));
        let voids = match blow.decided {
            true => self.target.voided_by(strike.kind),
            false => Voids::Nothing,
        };
        // Half of the losses are over at once, so that leases outlast them.
        let is_brief =
            voids == Voids::CutOffHolders && strike.kind != Kind::PauseServer && rng.bool();
        if !is_brief && !matches!(strike.kind, Kind::Flush | Kind::Evict) {
            sleep(strike.lasts);
        }
        let replaced = match strike.kind {
            Kind::KillLeader | Kind::PromoteLagging => true,
            Kind::PauseServer | Kind::IsolateMember => strike.lasts > self.lease,
            _ => false,
        };
        if replaced {
            blow.await_successor();
        }
        let until = now();
        // A master that wakes up replaced may grant until it hears of that, which `voids` must cover.
        let wakes_replaced = strike.kind == Kind::PauseServer && voids != Voids::Nothing;
        let mut still_out = None;
        match replaced && self.target.spares_one && !wakes_replaced {
            true => still_out = Some(blow),
            false => blow.heal(),
        }
        // What a lone server grants after its restart, it has had no chance to forget.
        let alone = self.servers.deployment().servers.len() == 1;
        self.history.lock().unwrap().faults.push(Fault {
            kind: strike.kind,
            client: None,
            victim,
            voids,
            from,
            until,
            voids_until: if alone { struck } else { now() },
        });
        if voids == Voids::Tokens {
            self.resource.reset_fences();
            self.database.iter().for_each(Database::reset_fences);
        }
        still_out
    }

    /// The store serves once a new client gets new keys, so many that none of three shards is left out by chance.
    fn await_service(&self) -> Result<Duration, Violation> {
        let probe = async {
            loop {
                let locker = self.connect().await;
                let keys = (0..36).map(|_| format!("probe:{}", fastrand::u64(..)));
                if let Ok(guard) = locker.lock_all(keys).ttl(self.lease).try_acquire().await {
                    let serving = now();
                    let _ = guard.release().await;
                    return serving;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let served = self
            .runtime
            .block_on(async { tokio::time::timeout(SERVICE, probe).await });
        served.map_err(|_| {
            Violation::new(Promise::Recovery, now(), "a new client gets no lock".into())
        })
    }

    async fn connect(&self) -> Locker {
        workload::connect(&(self.servers.url() + self.target.options)).await
    }

    /// Returns how long the slowest key took. Only an exclusive grant shows that no reader has leaked.
    fn recover(&self, serving: Duration) -> Result<Duration, Violation> {
        let mut slowest = Duration::ZERO;
        for key in KEYS {
            let what = format!("key {key:?}");
            let alone = |hold: &Hold| hold.key == key && hold.mode == Mode::Exclusive;
            slowest = slowest.max(self.await_grant(serving, self.lease + SLACK, &what, alone)?);
        }
        self.await_every_client(serving)?;
        sleep(Duration::from_millis(500));
        Ok(slowest)
    }

    fn await_every_client(&self, since: Duration) -> Result<(), Violation> {
        (0..CLIENTS).try_for_each(|client| {
            let what = format!("client {client}");
            let own = |hold: &Hold| hold.client == client && !hold.is_load();
            self.await_grant(since, PATIENCE / 2, &what, own).map(drop)
        })
    }

    fn await_grant(
        &self,
        since: Duration,
        limit: Duration,
        what: &str,
        matches: impl Fn(&Hold) -> bool,
    ) -> Result<Duration, Violation> {
        loop {
            // A grant that came in time may be reported a little later.
            let overdue = now() > since + limit + Duration::from_secs(1);
            match self.history.lock().unwrap().granted_since(since, &matches) {
                Some(at) if at <= since + limit => return Ok(at - since),
                None if !overdue => {}
                _ => {
                    let what = format!("{what} had no grant for {limit:?}");
                    return Err(Violation::new(Promise::Recovery, since + limit, what));
                }
            }
            sleep(Duration::from_millis(20));
        }
    }

    fn expect_no_orphans(&self) -> Result<(), Violation> {
        fs::write(self.folder.path().join(REST), "").expect("cannot write a file");
        let deadline = now() + self.lease + SLACK;
        self.runtime.block_on(async {
            let locker = self.connect().await;
            while let Some(left) = self.left_behind(&locker).await {
                if now() > deadline {
                    return Err(Violation::new(Promise::NoOrphans, now(), left));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        })
    }

    async fn left_behind(&self, locker: &Locker) -> Option<String> {
        // A try passes no waiter, so it finds the tickets that a listing does not show.
        match locker.lock_all(KEYS).try_acquire().await {
            Ok(guard) => drop(guard.release().await),
            Err(error) => return Some(error.to_string()),
        }
        match locker.list("").await {
            Ok(holders) if holders.is_empty() => None,
            Err(_) if !self.target.store.exceptions.list => None,
            listed => Some(format!("{listed:?}")),
        }
    }
}

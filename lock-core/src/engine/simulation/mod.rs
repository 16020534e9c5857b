//! The engine on paused time, under seeded schedules of delayed, dropped, repeated and reordered
//! operations. `SEED=n` runs one schedule.

mod client;
mod network;
mod referee;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;

use self::network::{Network, Weather};
use self::referee::Referee;
use super::{Driver, Engine, Settings};
use crate::Locker;
use lock_store::{Context, ROUND_TRIP};
use lock_store_local::memory::Memory;

/// Runs one schedule, and returns its grants and losses, or the first broken promise.
fn simulate(seed: u64, weather: Weather) -> Result<(u32, u32), String> {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let outcome = runtime.block_on(schedule(Rng::with_seed(seed), weather));
    outcome.map_err(|broken| format!("SEED={seed}: {broken}"))
}

async fn schedule(mut rng: Rng, weather: Weather) -> Result<(u32, u32), String> {
    let driver = Driver::of_test();
    let memory = Memory::new(driver.now);
    let referee = Arc::new(Referee::new(&memory, weather));
    let mut lockers = Vec::new();
    for client in 0..3 {
        let context = Context::new("lock", client);
        let network = Arc::new(Network::new(&memory, &context, weather, rng.fork()));
        let settings = Settings {
            address: "simulated:".into(),
            owner: client.to_string().into(),
            token_offset: 0,
            context,
        };
        let engine = Engine::new(network.clone(), settings, driver.clone());
        lockers.push((Locker(engine), network));
    }
    let idle_tasks = Handle::current().metrics().num_alive_tasks();

    let clients = lockers.iter().flat_map(|(locker, _)| [locker, locker]);
    let work =
        |locker: &Locker| tokio::spawn(client::work(locker.clone(), referee.clone(), rng.fork()));
    for ended in join_all(clients.map(work)).await {
        ended.unwrap();
    }

    lockers.iter().for_each(|(_, network)| network.heal());
    sleep(network::LATEST + 2 * ROUND_TRIP).await;
    if weather.echoes {
        // Nobody knows of an `Enter` that the network repeats by itself, so only its ttl ends it.
        sleep(client::LONGEST_TTL).await;
    }
    referee.expect_free_store();
    for (Locker(engine), _) in &lockers {
        let idle = engine.queues.is_empty()
            && engine.overtime.is_empty()
            && engine.renewer.grants().is_empty()
            && engine.shutdown.work.is_empty()
            && engine.shutdown.guards.is_empty();
        referee.expect(idle, || "no orphans: a locker keeps state".into());
    }
    let tasks = Handle::current().metrics().num_alive_tasks();
    referee.expect(tasks == idle_tasks, || "no orphans: a task lives on".into());
    referee.verdict()
}

/// The grants and losses of all schedules.
fn simulate_many(schedules: u64, weather: Weather) -> (u32, u32) {
    let seeds = match std::env::var("SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).unwrap(),
        Err(_) => 0..schedules,
    };
    let outcomes = seeds.map(|seed| simulate(seed, weather).unwrap());
    outcomes.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

const CALM: Weather = Weather {
    faults: false,
    echoes: false,
    overstates: Duration::ZERO,
};

const STORM: Weather = Weather {
    faults: true,
    ..CALM
};

#[test]
fn a_calm_network_fails_no_request_and_loses_no_lease() {
    let (grants, _) = simulate_many(500, CALM);
    assert!(grants > 2_000, "{grants} grants");
}

#[test]
fn promises_hold_through_delays_drops_and_reordering() {
    let (grants, losses) = simulate_many(1_500, STORM);
    assert!(grants > 3_000 && losses > 300, "{grants} and {losses}");
}

#[test]
fn promises_hold_when_any_operation_may_arrive_again() {
    let echoing = Weather {
        echoes: true,
        ..STORM
    };
    let (grants, losses) = simulate_many(1_000, echoing);
    assert!(grants > 2_000 && losses > 200, "{grants} and {losses}");
}

#[test]
fn a_seed_repeats_its_schedule() {
    for seed in 0..20 {
        assert_eq!(simulate(seed, STORM), simulate(seed, STORM));
    }
}

#[test]
fn a_store_that_keeps_less_than_it_says_is_caught() {
    let lying = Weather {
        overstates: Duration::from_millis(300),
        ..STORM
    };
    let broken = (0..200).find_map(|seed| simulate(seed, lying).err());
    assert!(broken.is_some_and(|broken| broken.contains("loss is told in time")));
}

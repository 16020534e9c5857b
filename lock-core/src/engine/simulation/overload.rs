//! More calls or leases than a server can bear, with no other fault.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::client::up_to;
use super::network::{Link, Weather};
use super::server::{Kind, Server, Setup};
use super::{ms, on_paused_clock, stores};
use crate::{LockError, Locker};

const KINDS: [Kind; 3] = [Kind::Rules, Kind::Table, Kind::Swap];

struct World {
    server: Arc<Server>,
    lockers: AtomicU64,
    grants: Arc<AtomicU64>,
}

/// How the calls of a flood come.
#[derive(Clone, Copy, Debug)]
enum Calls {
    /// Each when the one before has ended, with this wait.
    InTurn(Duration),
    /// The same, but the caller drops the call after this long.
    Dropped(Duration),
    /// With this wait, and on average this far apart whatever becomes of them.
    Steady(Duration, Duration),
}

impl World {
    fn new(kind: Kind, cost: Duration) -> Self {
        let setup = Setup {
            kind,
            pushes: true,
            cost,
            drift: 1.0,
            flaw: None,
        };
        let server = Server::new(setup, false);
        stores::establish(&server);
        Self {
            server,
            lockers: 1.into(),
            grants: Arc::default(),
        }
    }

    async fn locker(&self, distance: u64) -> (Locker, Arc<Link>) {
        let number = self.lockers.fetch_add(1, Relaxed);
        let weather = Weather {
            distance: ms(distance),
            ..Weather::default()
        };
        let link = Link::new(&self.server, number, weather, Rng::with_seed(number));
        (stores::locker(&link, number).await, link)
    }

    /// Asks for the key `k` until the result is dropped.
    async fn flood(
        &self,
        (lockers, tasks): (u64, u64),
        distance: u64,
        calls: Calls,
    ) -> impl Sized + use<> {
        let mut all = Vec::new();
        for number in 0..lockers {
            let locker = self.locker(distance).await.0;
            for task in 0..tasks {
                let rng = Rng::with_seed(number * tasks + task);
                let calling = keep_calling(locker.clone(), calls, self.grants.clone(), rng);
                all.push(AbortOnDropHandle::new(tokio::spawn(calling)));
            }
        }
        all
    }
}

async fn keep_calling(locker: Locker, calls: Calls, grants: Arc<AtomicU64>, mut rng: Rng) {
    let call = |wait| {
        let (request, grants) = (locker.lock("k").wait(wait), grants.clone());
        request
            .acquire()
            .map(move |guard| guard.inspect(|_| _ = grants.fetch_add(1, Relaxed)))
    };
    sleep(up_to(&mut rng, 100)).await;
    loop {
        let guard = match calls {
            Calls::InTurn(wait) => call(wait).await.ok(),
            Calls::Dropped(after) => timeout(after, call(ms(60_000)))
                .await
                .ok()
                .and_then(Result::ok),
            Calls::Steady(wait, gap) => {
                tokio::spawn(call(wait).map(drop));
                sleep(gap.mul_f64(2.0 * rng.f64())).await;
                None
            }
        };
        if let Some(guard) = guard {
            drop(guard.release().await);
        }
    }
}

/// The grants of two seconds, after three in which the flood has begun behind a holder.
fn grants(kind: Kind, crowd: (u64, u64), distance: u64, calls: Calls) -> u64 {
    on_paused_clock(async {
        let world = World::new(kind, Duration::from_micros(50));
        let stall = world.locker(1).await.0.lock("k").acquire().await.unwrap();
        let _flood = world.flood(crowd, distance, calls).await;
        sleep(ms(500)).await;
        drop(stall);
        sleep(ms(2500)).await;
        world.grants.store(0, Relaxed);
        sleep(ms(2000)).await;
        world.grants.load(Relaxed)
    })
}

fn assert_floods_keep_half_the_rate(kind: Kind, lockers: u64, distance: u64) {
    let floods = [
        ((lockers, 1), Calls::InTurn(ms(100))),
        ((lockers, 1), Calls::Dropped(ms(100))),
        ((lockers, 1), Calls::Steady(ms(100), ms(100))),
        ((lockers, 1), Calls::Steady(ms(100), ms(400))),
        ((3, 1), Calls::Steady(ms(500), ms(2))),
        ((1, 100), Calls::InTurn(ms(100))),
    ];
    let rates = floods.map(|(crowd, calls)| {
        let calm = grants(kind, crowd, distance, Calls::InTurn(ms(60_000)));
        (grants(kind, crowd, distance, calls), calm, crowd, calls)
    });
    println!("{kind:?}: {rates:?}");
    let keeps_half = |&(flooded, calm, ..): &(u64, u64, _, _)| calm > 10 && 2 * flooded >= calm;
    assert!(rates.iter().all(keeps_half));
}

#[test]
fn impatient_lockers_leave_a_key_half_its_rate_where_the_store_applies_the_rules() {
    assert_floods_keep_half_the_rate(Kind::Rules, 200, 5);
}

#[test]
fn impatient_lockers_leave_a_key_half_its_rate_on_a_table() {
    assert_floods_keep_half_the_rate(Kind::Table, 50, 1);
}

#[test]
fn impatient_lockers_leave_a_key_half_its_rate_on_a_swap_store() {
    assert_floods_keep_half_the_rate(Kind::Swap, 30, 1);
}

#[test]
fn a_far_holder_renews_and_releases_among_impatient_waiters() {
    let floods = [
        ((1, 30), Calls::InTurn(ms(20))),
        ((1, 1), Calls::InTurn(ms(5))),
        ((1, 3), Calls::Dropped(ms(10))),
        ((30, 1), Calls::Steady(ms(10), ms(300))),
    ];
    for (kind, (crowd, calls)) in KINDS
        .into_iter()
        .flat_map(|it| floods.map(|flood| (it, flood)))
    {
        on_paused_clock(async {
            let world = World::new(kind, Duration::ZERO);
            let request = world.locker(15).await.0.lock("k").ttl(ms(3000));
            let guard = request.acquire().await.unwrap();
            let _flood = world.flood(crowd, 0, calls).await;
            sleep(ms(7000)).await;
            let released = guard.release().await;
            assert!(released.is_ok(), "{kind:?}, {calls:?}: {released:?}");
        });
    }
}

#[test]
fn a_crowd_of_which_few_get_into_the_row_lets_the_holder_renew_and_hand_over() {
    for (kind, distance, cost) in [
        (Kind::Table, 50, 0),
        (Kind::Table, 1, 2),
        (Kind::Swap, 1, 2),
    ] {
        on_paused_clock(async {
            let world = World::new(kind, ms(cost));
            let request = world.locker(distance).await.0.lock("k").ttl(ms(10_000));
            let guard = request.acquire().await.unwrap();
            let patient = Calls::InTurn(Duration::MAX);
            let _crowd = world.flood((200, 1), distance, patient).await;
            sleep(ms(20_000)).await;
            let released = guard.release().await;
            assert!(released.is_ok(), "{kind:?}, {distance}: {released:?}");
            sleep(ms(3000)).await;
            assert_ne!(world.grants.load(Relaxed), 0, "{kind:?}, {distance}");
        });
    }
}

#[test]
fn many_leases_outlive_a_freeze_and_are_not_sent_again_meanwhile() {
    for kind in KINDS {
        on_paused_clock(async {
            // Renewing them takes a third of the server's time.
            let (world, leases) = (World::new(kind, ms(1)), 3000);
            let locker = world.locker(1).await.0;
            let take = |key: u64| locker.lock(key.to_string()).wait(ms(60_000)).acquire();
            let guards = try_join_all((0..leases).map(take)).await.unwrap();
            sleep(ms(14_000)).await;
            let before = world.server.requests();
            world.server.freeze(ms(8000));
            sleep(ms(40_000)).await;
            let lost = guards.iter().filter(|it| it.check().is_err()).count();
            let requests = world.server.requests() - before;
            assert!(
                lost == 0 && requests < 10 * leases,
                "{kind:?}: {lost} lost, {requests} requests"
            );
        });
    }
}

#[test]
fn a_store_that_can_renew_no_more_makes_new_calls_overloaded_and_no_holder_lost() {
    on_paused_clock(async {
        let world = World::new(Kind::Swap, ms(5));
        let locker = world.locker(1).await.0;
        let take = |key: u64| locker.lock(key.to_string()).wait(ms(300)).acquire();
        let calls = stream::iter(0..).map(take).buffer_unordered(8);
        let outcomes: Vec<_> = calls.take_until(sleep(ms(100_000))).collect().await;
        let is_right = |outcome: &Result<crate::Guard, _>| match outcome {
            Ok(guard) => guard.check().is_ok(),
            Err(error) => matches!(error, LockError::Overloaded { .. }),
        };
        let wrong = outcomes.iter().filter(|it| !is_right(it)).count();
        let held = outcomes.iter().flatten().count();
        assert!(
            wrong == 0 && (1000..outcomes.len()).contains(&held),
            "{wrong} wrong, {held} held"
        );
    });
}

#[test]
fn a_candidate_that_hears_every_reply_too_late_does_not_keep_the_key() {
    for kind in KINDS {
        on_paused_clock(async {
            let world = World::new(kind, Duration::ZERO);
            let ((deaf, link), rival) = (world.locker(1).await, world.locker(1).await.0);
            link.change(|weather| weather.lag = ms(2100));
            let _candidate =
                AbortOnDropHandle::new(tokio::spawn(deaf.lock("k").wait(Duration::MAX).acquire()));
            sleep(ms(1000)).await;
            let taken = rival.lock("k").wait(ms(45_000)).acquire().await;
            assert!(taken.is_ok(), "{kind:?}: {taken:?}");
        });
    }
}

#[test]
fn calls_that_are_dropped_at_once_cost_no_more_than_the_store_can_take() {
    for kind in KINDS {
        on_paused_clock(async {
            let world = World::new(kind, ms(1));
            let locker = world.locker(1).await.0;
            for key in 0..30_000 {
                drop(locker.lock(key.to_string()).acquire().now_or_never());
                if key % 10 == 0 {
                    sleep(ms(1)).await;
                }
            }
            let stopped = Instant::now();
            locker.shutdown(ms(60_000)).await;
            let took = stopped.elapsed();
            assert!(took < ms(2500), "{kind:?}: cleaning up took {took:?}");
        });
    }
}

#[test]
fn a_burst_of_tries_is_answered_in_a_few_round_trips() {
    for kind in KINDS {
        on_paused_clock(async {
            let world = World::new(kind, Duration::ZERO);
            let (locker, began) = (world.locker(50).await.0, Instant::now());
            let tries = join_all((0..5000).map(|_| locker.lock("k").try_acquire())).await;
            let is_busy = |it: &&_| matches!(it, Err(LockError::Busy { .. }));
            assert_eq!(tries.iter().filter(is_busy).count(), 4999, "{kind:?}");
            let round_trips = if kind == Kind::Rules { 2 } else { 5 };
            assert!(
                began.elapsed() < ms(105) * round_trips,
                "{kind:?}: {:?}",
                began.elapsed()
            );
        });
    }
}

#[test]
fn a_full_record_refuses_the_newest_call_and_no_older_one() {
    on_paused_clock(async {
        let world = World::new(Kind::Swap, Duration::ZERO);
        let request = world.locker(1).await.0.lock("k").wait(Duration::MAX);
        let reader = world.locker(1).await.0.lock("k").shared();
        let mut readers = Vec::new();
        while let Ok(guard) = reader.clone().acquire().await {
            readers.push(guard);
        }
        readers.pop().unwrap().release().await.unwrap();
        let first = tokio::spawn(request.clone().acquire());
        sleep(ms(100)).await;
        let second = request.acquire().await;
        assert!(
            matches!(second, Err(LockError::Overloaded { .. })),
            "{second:?}"
        );
        assert!(readers.drain(..).all(|guard| guard.check().is_ok()));
        first.await.unwrap().unwrap().check().unwrap();
    });
}

#[test]
fn waiters_keep_their_places_once_an_outage_is_over() {
    on_paused_clock(async {
        let world = World::new(Kind::Swap, Duration::ZERO);
        let (holder, standby) = (world.locker(1).await.0, world.locker(40).await.0);
        let keys = Vec::from_iter((0..100).map(|key| key.to_string()));
        let _held = holder.lock_all(&keys).acquire().await.unwrap();
        for key in &keys {
            tokio::spawn(standby.lock(key).wait(Duration::MAX).acquire());
        }
        sleep(ms(5000)).await;
        world.server.freeze(ms(3200));
        sleep(ms(12_000)).await;
        assert!(keys.iter().all(|key| world.server.look_at(key).1 == 2));
    });
}

#[test]
fn a_call_after_an_outage_does_not_get_the_failure_of_one_before_it() {
    on_paused_clock(async {
        let world = World::new(Kind::Rules, Duration::ZERO);
        let (locker, link) = world.locker(1).await;
        link.change(|weather| weather.lag = ms(60_000));
        locker.lock("k").acquire().await.unwrap_err();
        link.change(|weather| weather.lag = Duration::ZERO);
        // The first call's ticket is still leaving when this one's wait ends.
        let taken = locker.lock("k").wait(ms(100)).acquire().await;
        assert!(taken.is_ok(), "{taken:?}");
    });
}

#[test]
fn a_call_is_not_busy_by_an_answer_from_long_before_a_silence() {
    on_paused_clock(async {
        let world = World::new(Kind::Rules, Duration::ZERO);
        let locker = world.locker(1).await.0;
        let _held = locker.lock("k").acquire().await.unwrap();
        let is_busy = async |number: u64| {
            sleep(ms(10 * number)).await;
            if number == 200 {
                world.server.freeze(ms(10_000));
            }
            let failed = locker.lock("k").wait(ms(500)).acquire().await;
            matches!(failed, Err(LockError::Busy { .. }))
        };
        let are_busy = join_all((0..800).map(is_busy)).await;
        assert!(!are_busy[..100].contains(&false) && !are_busy[351..].contains(&true));
    });
}

#[test]
fn a_far_waiter_on_a_busy_row_is_busy_and_not_unavailable() {
    on_paused_clock(async {
        let world = World::new(Kind::Table, Duration::ZERO);
        let (far, near) = (world.locker(50).await.0, world.locker(1).await.0);
        let _held = near.lock("k").acquire().await.unwrap();
        let waiter = tokio::spawn(far.lock("k").wait(ms(1000)).acquire());
        sleep(ms(900)).await;
        // Each of these writes the row, and leaves the key taken.
        while !waiter.is_finished() {
            near.revoke("k").await.unwrap();
        }
        let error = waiter.await.unwrap().unwrap_err();
        assert!(matches!(error, LockError::Busy { .. }), "{error}");
    });
}

#[test]
fn on_a_link_with_just_time_for_a_read_and_a_write_a_release_does_not_fail_the_next_call() {
    for kind in KINDS {
        for lag in [600, 900, 950].map(ms) {
            on_paused_clock(async {
                let world = World::new(kind, Duration::ZERO);
                let (locker, link) = world.locker(1).await;
                link.change(|weather| weather.lag = lag);
                for _ in 0..10 {
                    let taken = locker.lock("k").acquire().await;
                    assert!(taken.is_ok(), "{kind:?}, {lag:?}: {taken:?}");
                    // Behind a renewal it may be confirmed only in the background.
                    drop(taken.unwrap().release().await);
                }
            });
        }
    }
}

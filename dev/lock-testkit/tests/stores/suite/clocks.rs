//! One client's clocks step. The machine's own clock is never touched.

use std::process::Command;
use std::time::UNIX_EPOCH;

use lock_testkit::Worker;

use super::*;

const HOUR: i64 = 3600;

/// A wall clock that `faketime`'s library reads from a file.
struct Clock {
    folder: tempfile::TempDir,
    library: String,
}

impl Clock {
    fn new() -> Option<Clock> {
        let mut faketime = Command::new(lock_testkit::program("faketime", "faketime")?);
        faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
        let library = String::from_utf8(faketime.output().unwrap().stdout).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let clock = Clock { folder, library };
        clock.set(0);
        Some(clock)
    }

    fn worker(&self, mut command: Command) -> Worker {
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        self.worker_with_timers(command, SHORT)
    }

    /// The clock of its timers steps too. The one that counts a suspension does not go through libc.
    fn worker_with_timers(&self, mut command: Command, ttl: Duration) -> Worker {
        command.env("LD_PRELOAD", self.library.trim());
        command.env("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("now"));
        command.env("FAKETIME_NO_CACHE", "1");
        Worker::spawn(command, &hold("k", ttl))
    }

    fn set(&self, offset: i64) {
        let next = self.folder.path().join("next");
        std::fs::write(&next, format!("{offset:+}\n")).unwrap();
        std::fs::rename(next, self.folder.path().join("now")).unwrap();
    }

    /// Also shows that the worker sees the step.
    async fn step(&self, worker: &mut Worker, offset: i64) {
        self.set(offset);
        let seen = worker.clock().await as i64 - UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        assert!((seen - offset).abs() < 100, "the clock is off by {seen} s");
    }
}

/// Where clients' clocks count, a sweep by the stepped client would end other cases' leases.
async fn out_of_harms_way(case: &Case) -> Case {
    let deployment = match case.store.exceptions.own_clock {
        true => case.deployment.clone(),
        false => case.own_deployment().await.into(),
    };
    Case::new(case.store, deployment)
}

pub(crate) async fn a_step_of_the_holders_clock_matters_only_without_a_store_clock(case: &Case) {
    let Some(clock) = Clock::new() else { return };
    let case = &out_of_harms_way(case).await;
    let rival = case.locker().await;
    let mut holder = clock.worker(case.worker_command(&case.deployment.url()));
    let old = holder.number_after("held").await;
    if case.store.exceptions.own_clock {
        let step = case.store.exceptions.tolerated_step.as_secs() as i64;
        for offset in [-step, step] {
            clock.step(&mut holder, offset).await;
            assert_fails!(rival.lock("k").wait(SHORT + SLACK).acquire().await, Busy);
            holder.assert_silent();
        }
        holder.finish().await;
        assert!(assert_free(&rival, "k").await > old);
    } else {
        clock.set(-HOUR);
        let guard = take_short(&rival, "k").await;
        assert!(guard.token() > old);
        assert_eq!(holder.line().await, "lost");
        holder.finish().await;
    }
}

pub(crate) async fn a_step_of_a_waiters_clock_matters_only_without_a_store_clock(case: &Case) {
    let Some(clock) = Clock::new() else { return };
    let case = &out_of_harms_way(case).await;
    let (holder, route) = (case.locker().await, case.deployment.route());
    let guard = take_short(&holder, "k").await;
    let (old, mut waiter) = (guard.token(), None);
    let start = || waiter = Some(clock.worker(case.worker_command(&route.url)));
    case.enqueue("k", &route, start).await;
    let mut waiter = waiter.unwrap();
    if case.store.exceptions.own_clock {
        let step = case.store.exceptions.tolerated_step.as_secs() as i64;
        for offset in [step, -step] {
            clock.step(&mut waiter, offset).await;
            assert_kept(&guard, &holder, SHORT + SLACK).await;
            waiter.assert_silent();
        }
        guard.release().await.unwrap();
    } else {
        clock.set(HOUR);
        assert_told(&guard).await;
    }
    assert!(waiter.number_after("held").await > old);
    waiter.finish().await;
}

pub(crate) async fn a_host_that_wakes_from_a_suspension_trusts_no_old_lease(case: &Case) {
    let Some(clock) = Clock::new() else { return };
    let (rival, route) = (case.locker().await, case.deployment.route());
    let mut holder = clock.worker_with_timers(case.worker_command(&route.url), 3 * SHORT);
    holder.number_after("held").await;
    holder.process.pause();
    let asleep = Instant::now();
    route.each(|proxy| proxy.swallow(Direction::Both));
    let _guard = take_short(&rival, "k").await;
    // To its timers no time has passed, so they would give it most of its ttl.
    clock.set(-(asleep.elapsed().as_secs() as i64));
    holder.process.resume();
    assert_eq!(within(SOON, "it is told", holder.line()).await, "lost");
}

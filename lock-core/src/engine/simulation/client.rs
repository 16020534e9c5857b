//! A task that uses the public API at random.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use super::referee::{Asked, Referee};
use crate::{Lease, LockError, LockRequest, Locker, Mode};

pub(super) const LONGEST_TTL: Duration = Duration::from_secs(60);

pub(super) async fn work(locker: Locker, referee: Arc<Referee>, mut rng: Rng) {
    for _ in 0..3 {
        sleep(up_to(&mut rng, 300)).await;
        let patience = match rng.u8(..8) {
            0 => up_to(&mut rng, 12),
            1 => up_to(&mut rng, 1500),
            _ => Duration::from_secs(600),
        };
        let _cancelled = timeout(patience, call(&locker, &referee, rng.fork())).await;
    }
}

async fn call(locker: &Locker, referee: &Referee, mut rng: Rng) {
    let (request, asked) = draw(locker, &mut rng);
    let result = match rng.u8(..16) {
        0 => {
            referee.revoking(asked.keys[0]);
            locker.revoke(asked.keys[0]).await.map(drop)
        }
        1..=5 => with_guard(request, &asked, referee, &mut rng).await,
        _ => {
            let body = |lease| body(lease, locker, &asked, referee, rng.fork());
            request.run(body).await
        }
    };
    if let Err(error) = result {
        referee.failed(&asked, &error);
    }
}

async fn with_guard(
    request: LockRequest,
    asked: &Asked,
    referee: &Referee,
    rng: &mut Rng,
) -> Result<(), LockError> {
    let guard = request.acquire().await?;
    referee.granted(asked, &guard);
    for _ in 0..3 {
        sleep(up_to(rng, 400)).await;
        referee.observe(&guard);
    }
    if rng.bool() {
        // A release may take a round trip more than the wait.
        let released = guard.release().await;
        released.unwrap_or_else(|error| referee.ended(&error));
    }
    Ok(())
}

async fn body(
    lease: Lease,
    locker: &Locker,
    asked: &Asked,
    referee: &Referee,
    mut rng: Rng,
) -> Result<(), LockError> {
    referee.granted(asked, &lease);
    for _ in 0..rng.u8(..6) {
        sleep(up_to(&mut rng, 400)).await;
        referee.expect(lease.check().is_ok(), || "a body ran after its loss".into());
        referee.observe(&lease);
    }
    if asked.mode == Mode::Exclusive && rng.u8(..4) == 0 {
        let inner = async |inner: Lease| {
            let same = inner.token() == lease.token();
            referee.expect(same, || "reentrant: another token".into());
            sleep(Duration::from_millis(100)).await;
            referee.observe(&inner);
            Ok::<_, LockError>(())
        };
        locker.lock(lease.key()).run(inner).await?;
        referee.observe(&lease);
    }
    Ok(())
}

fn draw(locker: &Locker, rng: &mut Rng) -> (LockRequest, Asked) {
    let keys = [&["a"][..], &["a"], &["b"], &["a", "b"], &["b", "a"]][rng.usize(..5)];
    let ttls = [0.3, 1.0, 1.0, 3.0].map(Duration::from_secs_f64);
    let ttl = ttls.get(rng.usize(..5)).copied().unwrap_or(LONGEST_TTL);
    let wait = Duration::from_millis([0, 200, 3000, 8000][rng.usize(..4)]);
    let mut request = locker.lock_all(keys).ttl(ttl).wait(wait);
    let (mut mode, mut min_hold) = (Mode::Exclusive, Duration::ZERO);
    match rng.u8(..10) {
        0 | 1 => (request, mode) = (request.shared(), Mode::Shared),
        2 | 3 => (request, mode) = (request.permits(2), Mode::Permits(2)),
        4 => min_hold = up_to(rng, 2000),
        5 => request = request.max_hold(Duration::from_millis(500)),
        _ => {}
    }
    let asked = Asked {
        keys,
        mode,
        min_hold,
        wait,
        at: Instant::now(),
    };
    (request.min_hold(min_hold), asked)
}

fn up_to(rng: &mut Rng, millis: u64) -> Duration {
    Duration::from_millis(rng.u64(..millis))
}

//! A task that uses the public API at random.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use super::ms;
use super::referee::{Asked, Fortune, Referee};
use crate::{Lease, LockError, Locker, Mode};

pub(super) const LONGEST_TTL: Duration = Duration::from_secs(12);

#[derive(Clone)]
pub(super) struct Client {
    pub(super) locker: Locker,
    pub(super) fortune: Fortune,
    pub(super) referee: Arc<Referee>,
}

impl Client {
    pub(super) async fn work(&self, mut rng: Rng) {
        // Calls on the same terms take over each other's tickets.
        let habit = rng.fork();
        for _ in 0..3 {
            sleep(up_to(&mut rng, 300)).await;
            let patience = match rng.u8(..8) {
                0 => up_to(&mut rng, 12),
                1 => up_to(&mut rng, 1500),
                _ => Duration::from_secs(600),
            };
            let terms = if rng.bool() {
                habit.clone()
            } else {
                rng.fork()
            };
            let _cancelled = timeout(patience, self.call(terms, rng.fork())).await;
        }
    }

    async fn call(&self, mut terms: Rng, mut rng: Rng) {
        let keys = [&["a"][..], &["a"], &["b"], &["a", "b"], &["b", "a"]][terms.usize(..5)];
        let ttl = [ms(600), ms(1000), ms(1000), ms(3000), LONGEST_TTL][terms.usize(..5)];
        let wait = ms([0, 30, 200, 3000, 8000][terms.usize(..5)]);
        let mut request = self.locker.lock_all(keys).ttl(ttl).wait(wait);
        let (mut mode, mut min_hold) = (Mode::Exclusive, Duration::ZERO);
        match terms.u32(..10) {
            0 | 1 => (request, mode) = (request.shared(), Mode::Shared),
            count @ (2 | 3) => (request, mode) = (request.permits(count), Mode::Permits(count)),
            4 => min_hold = up_to(&mut rng, 2000),
            5 => request = request.max_hold(ms(500)),
            _ => {}
        }
        let asked = &Asked {
            keys,
            mode,
            min_hold,
            wait,
            at: Instant::now(),
            by: self.fortune,
        };
        let request = request.min_hold(min_hold);
        let result = match rng.u8(..24) {
            0 => {
                self.referee.revoking(keys[0]);
                self.locker.revoke(keys[0]).await.map(drop)
            }
            1..=8 => match request.acquire().await {
                Ok(guard) => {
                    self.referee.granted(asked, &guard);
                    for _ in 0..2 {
                        sleep(up_to(&mut rng, 400)).await;
                        self.referee.observe(asked, &guard);
                    }
                    if rng.bool()
                        && let Err(error) = guard.release().await
                    {
                        self.referee.ended(asked, &error);
                    }
                    Ok(())
                }
                Err(error) => Err(error),
            },
            _ => request.run(|lease| self.body(lease, asked, rng)).await,
        };
        if let Err(error) = result {
            self.referee.failed(asked, &error);
        }
    }

    async fn body(&self, lease: Lease, asked: &Asked, mut rng: Rng) -> Result<(), LockError> {
        let referee = &self.referee;
        referee.granted(asked, &lease);
        for _ in 0..rng.u8(..5) {
            sleep(up_to(&mut rng, 400)).await;
            referee.expect(lease.check().is_ok(), || "a body ran after its loss".into());
            referee.observe(asked, &lease);
        }
        if asked.mode == Mode::Exclusive && rng.u8(..4) == 0 {
            let inner = async |inner: Lease| {
                let same = inner.token() == lease.token();
                referee.expect(same, || "reentrant: another token".into());
                sleep(ms(100)).await;
                Ok::<_, LockError>(())
            };
            self.locker.lock(lease.key()).run(inner).await?;
            referee.observe(asked, &lease);
        }
        Ok(())
    }
}

pub(super) fn up_to(rng: &mut Rng, millis: u64) -> Duration {
    ms(rng.u64(..millis))
}

//! A client process: a few tasks that lock the hot keys at random, and report what they see.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lock_core::{Lease, LockError, LockRequest, Locker, OnLost};
use tokio::time::{sleep, timeout};

use super::broken::{BrokenLock, Flaw, TRIES};
use super::history::{Event, Hold, KEYS, Mode, NAMESPACE, now};
use super::orders::{Orders, REST, SOCKET, STORM, report, report_result};
use super::resource::Connection;
use super::{database, load, runs, subscriber};

const TASKS: usize = 2;

struct Client {
    orders: Orders,
    resource: Connection,
    database: Option<database::Connection>,
}

/// One request.
struct Call {
    keys: Vec<&'static str>,
    mode: Mode,
    asked: Duration,
    /// The longest usual hold, in milliseconds.
    stay: u64,
    rng: Rng,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(orders: Orders) {
    // A panic in one of the library's own tasks would otherwise look like an outage.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        report(Event::Wrong(panic.to_string()));
    }));
    let resource = Connection::open(&orders.folder.join(SOCKET));
    let mut rng = Rng::with_seed(orders.seed);
    let database = orders.database.as_deref();
    let database = database.map(|url| database::Connection::open(url, orders.counters));
    let client = Arc::new(Client {
        orders,
        resource,
        database,
    });
    let locker = match client.orders.flaw {
        None => Some(connect(&client.orders.url).await),
        Some(_) => None,
    };
    subscriber::install(client.orders.clone(), locker.clone());
    tokio::spawn(load::run(client.orders.clone(), locker.clone(), rng.fork()));
    if let Some((locker, pause)) = locker.clone().zip(client.orders.between_runs) {
        tokio::spawn(runs::run(client.orders.clone(), locker, pause, rng.fork()));
    }
    let task = async |mut rng: Rng| {
        while !client.orders.folder.join(REST).exists() {
            match (&locker, client.orders.flaw) {
                (Some(locker), _) => client.call_or_cancel(locker, &mut rng).await,
                (None, flaw) => client.call_broken(flaw.unwrap(), &mut rng).await,
            }
            sleep(up_to(&mut rng, 20)).await;
        }
    };
    futures_util::future::join_all((0..TASKS).map(|_| task(rng.fork()))).await;
    std::future::pending().await
}

/// Connects as soon as the store serves.
pub(super) async fn connect(url: &str) -> Locker {
    loop {
        match Locker::builder()
            .url(url)
            .namespace(NAMESPACE)
            .connect()
            .await
        {
            Ok(locker) => return locker,
            Err(LockError::Unavailable { .. }) => sleep(Duration::from_millis(50)).await,
            Err(error) => panic!("cannot connect: {error}"),
        }
    }
}

impl Client {
    async fn call_or_cancel(&self, locker: &Locker, rng: &mut Rng) {
        let patience = match rng.u8(..10) {
            0 => Duration::from_micros(rng.u64(..3000)),
            1 => up_to(rng, 100),
            _ => Duration::MAX,
        };
        if let Ok(result) = timeout(patience, self.call(locker, rng)).await {
            report_result(result);
        }
    }

    async fn call(&self, locker: &Locker, rng: &mut Rng) -> Result<(), LockError> {
        let count = if rng.u8(..6) == 0 { 2 } else { 1 };
        let mode = match rng.u8(..8) {
            0 | 1 => Mode::Shared,
            2 if self.orders.permits => Mode::Permits(2),
            _ => Mode::Exclusive,
        };
        let call = Call::new(count, mode, rng);
        let wait = Duration::from_millis([0, 30, 500, 3000][rng.usize(..4)]);
        let request = locker.lock_all(&call.keys).ttl(self.orders.ttl).wait(wait);
        let request = match mode {
            Mode::Exclusive => request,
            Mode::Shared => request.shared(),
            Mode::Permits(count) => request.permits(count),
        };
        let acquire = async |request: LockRequest| {
            let guard = request.acquire().await;
            if let (Err(_), [key]) = (&guard, &call.keys[..]) {
                report(Event::Waited((*key).into(), call.asked..now()));
            }
            guard
        };
        match rng.u8(..6) {
            0 => {
                let guard = acquire(request).await?;
                self.hold(call, &guard).await?;
                guard.release().await
            }
            1 => {
                let guard = acquire(request).await?;
                self.hold(call, &guard).await
            }
            2 => {
                request
                    .run(async |outer| self.nest(locker, call, outer).await)
                    .await
            }
            draw => {
                let request =
                    request.on_lost([OnLost::Continue, OnLost::Cancel][usize::from(draw > 3)]);
                request
                    .run(async |lease| self.hold(call, &lease).await)
                    .await
            }
        }
    }

    /// Re-enters a key, and under it takes any key.
    async fn nest(&self, locker: &Locker, mut call: Call, outer: Lease) -> Result<(), LockError> {
        let inner = Call::new(1, Mode::Exclusive, &mut call.rng);
        if call.mode == Mode::Exclusive && !call.keys.contains(&inner.keys[0]) {
            let request = locker.lock(inner.keys[0]).ttl(self.orders.ttl);
            let request = request.wait(Duration::from_millis(30));
            request
                .run(async |lease| self.hold(inner, &lease).await)
                .await?;
        } else if call.mode == Mode::Exclusive {
            let token = locker
                .lock(inner.keys[0])
                .run(async |lease| Ok::<_, LockError>(lease.token()));
            if Some(token.await?) != outer.token_for(inner.keys[0]) {
                report(Event::Wrong("a nested call got another token".into()));
            }
        }
        self.hold(call, &outer).await
    }

    async fn hold(&self, call: Call, lease: &Lease) -> Result<(), LockError> {
        let token = |key| lease.token_for(key).expect("the lease has its keys");
        self.work(call, Some(lease), token, || lease.check().is_ok())
            .await;
        Ok(())
    }

    async fn call_broken(&self, flaw: Flaw, rng: &mut Rng) {
        // These locks poll, so with short holds their keys would often be free when a fault strikes.
        let call = Call {
            stay: 100,
            ..Call::new(1, Mode::Exclusive, rng)
        };
        let Orders { url, ttl, .. } = &self.orders;
        if let Some(lock) = BrokenLock::acquire(url, call.keys[0], *ttl, flaw, TRIES).await {
            self.work(call, None, |_| lock.token, || lock.is_valid())
                .await;
            lock.release().await;
        }
    }

    /// Reads each key's counter, stays a while, and writes it back plus one.
    async fn work(
        &self,
        mut call: Call,
        ours: Option<&Lease>,
        token: impl Fn(&'static str) -> u64,
        is_valid: impl Fn() -> bool,
    ) {
        let (lease, from) = (call.rng.u64(..), now());
        if !is_valid() {
            return;
        }
        let hold = |&key: &&'static str| Hold {
            client: self.orders.client,
            key: key.into(),
            mode: call.mode,
            token: token(key),
            asked: call.asked,
            from,
            until: from,
        };
        let holds = call.keys.iter().map(hold).collect();
        report(Event::Granted { lease, holds });

        let writes = call.mode == Mode::Exclusive;
        // A transaction spans the stay, or comes after it, when the lease may be gone.
        let (sql, mut increment) = (self.database.as_ref().zip(ours).filter(|_| writes), None);
        let reads_first = sql.is_some() && call.rng.bool();
        if let Some((database, lease)) = sql.filter(|_| reads_first) {
            increment = database.read(lease, &call.keys).await;
        }
        let writable = call.keys.iter().filter(|_| writes && sql.is_none());
        let read = |&key| Some((key, self.resource.ask(key, token(key), None)?));
        let read: Vec<_> = writable.filter_map(read).collect();
        let storm = || self.orders.folder.join(STORM).exists();
        // A pause must often strike between a transaction's read and its write.
        let long_stay_in = if reads_first { 2 } else { 25 };
        let (least, most) = match call.rng.u8(..long_stay_in) {
            0 => (
                Duration::ZERO,
                self.orders.ttl.mul_f64(2.0 * call.rng.f64()),
            ),
            _ => (up_to(&mut call.rng, call.stay), Duration::ZERO),
        };
        loop {
            sleep(Duration::from_millis(2)).await;
            let at = now();
            if !is_valid() {
                break;
            }
            report(Event::Valid { lease, at });
            if at > from + least && (at > from + most || !storm()) {
                break;
            }
        }
        // Whether or not the lease is still good: only the fence protects this write.
        for (key, value) in read {
            self.resource.ask(key, token(key), Some(value + 1));
        }
        if let Some((database, lease)) = sql.filter(|_| !reads_first) {
            increment = database.read(lease, &call.keys).await;
        }
        if let Some(increment) = increment {
            increment.commit().await;
        }
    }
}

impl Call {
    fn new(keys: usize, mode: Mode, rng: &mut Rng) -> Self {
        Self {
            keys: rng.choose_multiple(KEYS, keys),
            mode,
            asked: now(),
            stay: 12,
            rng: rng.fork(),
        }
    }
}

fn up_to(rng: &mut Rng, millis: u64) -> Duration {
    Duration::from_millis(rng.u64(..millis))
}

//! Transactions that lock a row, as clients, and the round trips of a fence.

use lock_testkit::Deployment;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, MySql, Pool, Postgres, Sqlite};
use tokio::sync::Mutex;

use crate::client::{self, Lock};

/// With `lock_sqlx::lock`, or with a prepared upsert of the same row.
struct Transactions<DB: sqlx::Database, const BY_HAND: bool>(Mutex<PoolConnection<DB>>);

pub(crate) fn serve<const BY_HAND: bool>(url: &str) {
    match url.split(':').next() {
        Some("postgres") => client::serve::<Transactions<Postgres, BY_HAND>>(url),
        Some("mysql") => client::serve::<Transactions<MySql, BY_HAND>>(url),
        _ => client::serve::<Transactions<Sqlite, BY_HAND>>(url),
    }
}

macro_rules! contender {
    ($database:ty, $upsert:literal) => {
        impl<const BY_HAND: bool> Lock for Transactions<$database, BY_HAND> {
            async fn connect(url: &str) -> Self {
                let pool = Pool::connect(url).await.expect("cannot connect");
                lock_sqlx::setup(&pool).await.expect("cannot set up");
                let connection = pool.acquire().await.expect("cannot connect");
                Self(Mutex::new(connection))
            }

            async fn with(&self, key: &str, section: impl Future<Output = ()> + Send) {
                let mut connection = self.0.lock().await;
                let mut tx = connection.begin().await.expect("cannot begin");
                if BY_HAND {
                    let upsert = sqlx::query($upsert).bind(key.as_bytes());
                    upsert.execute(&mut *tx).await.expect("cannot write");
                } else {
                    lock_sqlx::lock(&mut tx, key).await.expect("cannot lock");
                }
                section.await;
                tx.commit().await.expect("cannot commit");
            }
        }
    };
}

contender!(
    Postgres,
    "INSERT INTO lock_fences (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET touched = DEFAULT"
);
contender!(
    MySql,
    "INSERT INTO lock_fences (name, touched) VALUES (?, UTC_TIMESTAMP(6)) \
     ON DUPLICATE KEY UPDATE touched = UTC_TIMESTAMP(6)"
);
contender!(
    Sqlite,
    "INSERT INTO lock_fences (name) VALUES (?) \
     ON CONFLICT (name) DO UPDATE SET touched = excluded.touched, token = token + 1"
);

/// The requests that a proxy sees for one fence on PostgreSQL, each of which awaits its reply.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn round_trips_of_fence(database: &Deployment) -> f64 {
    let route = database.route();
    let pool = Pool::<Postgres>::connect(&route.url).await;
    let mut tx = pool
        .expect("cannot connect")
        .begin()
        .await
        .expect("cannot begin");
    let locker = lock_core::testing::install().locker();
    let guard = locker
        .lock("fenced")
        .acquire()
        .await
        .expect("cannot acquire");
    let before = route.requests();
    lock_sqlx::fence(&mut tx, &guard)
        .await
        .expect("cannot fence");
    (route.requests() - before) as f64
}

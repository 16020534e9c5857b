//! Our lock and the floor, as clients.

use std::hint::black_box;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::Request;
use axum::{Router, routing::post};
use futures_util::FutureExt;
use lock_core::{LockError, Locker, distributed_lock};
use lock_tower::LockLayer;
use redis::aio::MultiplexedConnection;
use tower::ServiceExt;

use crate::client::{self, Kept, Lock, PATIENCE, TTL};

/// The nested calls in one cycle of `re-entry`.
pub(crate) const REENTRIES: u32 = 1000;

pub(crate) fn serve(name: &str, url: &str) {
    match name {
        "ours" => client::serve::<Locker>(url),
        "blocking_run" => client::serve::<Blocking>(url),
        "run_once" => client::serve::<crate::results::Remembering>(url),
        "GET" => client::serve::<crate::results::Get>(url),
        "floor" => client::serve::<Floor>(url),
        "two writes" => crate::bare::serve(url),
        "route" => client::serve::<Routes<'r'>>(url),
        "layer" => client::serve::<Routes<'l'>>(url),
        "attribute" => client::serve::<Routes<'a'>>(url),
        "re-entry" => client::serve::<Reentry>(url),
        "lock" => crate::transactions::serve::<false>(url),
        "upsert" => crate::transactions::serve::<true>(url),
        _ => panic!("no client is called {name}"),
    }
}

impl Lock for Locker {
    async fn connect(url: &str) -> Self {
        let locker = Locker::connect(url).await.expect("cannot connect");
        // A new server's first lock is slow.
        locker.with("first", async {}).await;
        locker
    }

    async fn with(&self, key: &str, section: impl Future<Output = ()> + Send) {
        let guard = self.lock(key).ttl(TTL).wait(PATIENCE).acquire().await;
        let guard = guard.expect("cannot acquire");
        section.await;
        guard.release().await.expect("cannot release");
    }

    async fn keep(&self, key: String, ttl: Duration) -> Kept {
        let guard = self.lock(key).ttl(ttl).acquire().await;
        let guard = guard.expect("cannot acquire");
        Box::new(move || guard.release().map(|held| held.is_ok()).boxed())
    }

    async fn attempt(&self, key: &str, wait: Duration) -> bool {
        let Ok(guard) = self.lock(key).ttl(TTL).wait(wait).acquire().await else {
            return false;
        };
        let _ = guard.release().await;
        true
    }
}

/// It blocks the runtime's thread, so it is for one task and no section.
struct Blocking(Locker);

impl Lock for Blocking {
    async fn connect(url: &str) -> Self {
        Blocking(<Locker as Lock>::connect(url).await)
    }

    async fn with(&self, key: &str, _: impl Future<Output = ()> + Send) {
        let request = self.0.lock(key).ttl(TTL).wait(PATIENCE);
        request
            .blocking_run(|lease| lease.check())
            .expect("cannot lock");
    }
}

/// `SET NX` and a checked delete, on one connection.
struct Floor {
    connection: MultiplexedConnection,
    delete: redis::Script,
}

impl Lock for Floor {
    async fn connect(url: &str) -> Self {
        let client = redis::Client::open(url).expect("not a Redis URL");
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await;
        let delete = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";
        Floor {
            connection: connection.expect("cannot connect"),
            delete: redis::Script::new(delete),
        }
    }

    async fn with(&self, key: &str, section: impl Future<Output = ()> + Send) {
        let (mut connection, value) = (self.connection.clone(), fastrand::u64(..));
        let mut set = redis::cmd("SET");
        set.arg(key)
            .arg(value)
            .arg("NX")
            .arg("PX")
            .arg(TTL.as_millis() as u64);
        let taken: bool = set
            .query_async(&mut connection)
            .await
            .expect("cannot acquire");
        assert!(taken, "the floor does not wait");
        section.await;
        let mut delete = self.delete.key(key);
        let deleted: bool = delete
            .arg(value)
            .invoke_async(&mut connection)
            .await
            .expect("cannot release");
        assert!(deleted, "the key was lost");
    }
}

/// A route that is called without a socket: bare, with the `l`ayer, or with the `a`ttribute.
struct Routes<const KIND: char>(Router);

async fn bare(State(_): State<Locker>, Path(id): Path<String>) -> Result<(), LockError> {
    black_box(id);
    Ok(())
}

async fn attributed(State(locker): State<Locker>, Path(id): Path<String>) -> Result<(), LockError> {
    pay(&locker, &id).await
}

#[distributed_lock(key = "order:<id>", locker = locker)]
async fn pay(locker: &Locker, id: &str) -> Result<(), LockError> {
    black_box(id);
    Ok(())
}

impl<const KIND: char> Lock for Routes<KIND> {
    async fn connect(url: &str) -> Self {
        let locker = <Locker as Lock>::connect(url).await;
        let route = match KIND {
            'l' => post(bare).route_layer(LockLayer::new("order:<id>").locker(locker.clone())),
            'a' => post(attributed),
            _ => post(bare),
        };
        Routes(Router::new().route("/{id}", route).with_state(locker))
    }

    async fn with(&self, key: &str, _: impl Future<Output = ()> + Send) {
        let request = Request::post(format!("/{key}")).body(Body::empty());
        let Ok(response) = self.0.clone().oneshot(request.expect("not a path")).await;
        assert_eq!(response.status(), 200);
    }
}

struct Reentry(Locker);

#[distributed_lock(key = "order:<id>", locker = locker)]
async fn pay_often(locker: &Locker, id: &str) -> Result<(), LockError> {
    for _ in 0..REENTRIES {
        pay(locker, id).await?;
    }
    Ok(())
}

impl Lock for Reentry {
    async fn connect(url: &str) -> Self {
        Reentry(<Locker as Lock>::connect(url).await)
    }

    async fn with(&self, key: &str, _: impl Future<Output = ()> + Send) {
        pay_often(&self.0, key).await.expect("cannot re-enter");
    }
}

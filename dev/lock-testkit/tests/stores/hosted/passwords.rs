//! Passwords that change while locks are held.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use lock_core::Lease;

use super::*;

/// The server has [`PASSWORD`] until `rotate` gives it another. The locker hears of that a second
/// later, and has lost its connections meanwhile.
pub(crate) async fn assert_lives_through_a_rotation(
    server: &Server,
    url: impl Fn(SocketAddr) -> String,
    ttl: Duration,
    rotate: impl AsyncFnOnce(&str),
) {
    let (proxy, current) = (Proxy::start(server.addr()), Arc::new(Mutex::new(PASSWORD)));
    let source = current.clone();
    let builder = Locker::builder().url(url(proxy.addr())).password(move || {
        assert_eq!(std::thread::current().name(), Some("lock-password"));
        std::future::ready(Ok::<_, LockError>(source.lock().unwrap().to_string()))
    });
    let locker = builder.clone().connect().await.unwrap();
    let guard = locker.lock("k").ttl(ttl).acquire().await.unwrap();
    let terms = Arc::new(AtomicUsize::new(0));
    let lead = |locker: &Locker| {
        let terms = terms.clone();
        tokio::spawn(locker.lock("leader").ttl(ttl).lead(move |_: Lease| {
            terms.fetch_add(1, Relaxed);
            std::future::pending::<Result<(), LockError>>()
        }))
    };
    let candidates = [
        lead(&locker),
        lead(&builder.clone().connect().await.unwrap()),
    ];
    eventually("one leads", async || terms.load(Relaxed) == 1).await;

    rotate("nëxt pass").await;
    proxy.disconnect();
    sleep(ms(1000)).await;
    let refused = locker.ping().await.unwrap_err();
    assert!(
        matches!(refused, LockError::Unavailable { .. }),
        "{refused}"
    );
    assert!(!format!("{refused:?} {builder:?}").contains(PASSWORD));
    *current.lock().unwrap() = "nëxt pass";

    assert_kept(&guard, &builder.connect().await.unwrap(), ttl).await;
    assert_eq!(terms.load(Relaxed), 1);
    assert!(!candidates.iter().any(|task| task.is_finished()));
}

#[tokio::test]
async fn on_redis() {
    let server = started!(servers::redis::start(&[]));
    let set = async |password: &str| {
        let rule = [
            "ACL",
            "SETUSER",
            "app",
            "on",
            "resetpass",
            &format!(">{password}"),
            "~*",
            "&*",
            "+@all",
        ];
        servers::redis::ask(&server, &rule)
    };
    set(PASSWORD).await;
    let url = |addr| format!("redis://app:stale@{addr}");
    assert_lives_through_a_rotation(&server, url, 3 * SHORT, set).await;
}

#[tokio::test]
async fn on_postgres() {
    let server = started!(postgres_with("host all app all scram-sha-256", None));
    let url = |addr| format!("postgres://app@{addr}/postgres");
    assert_lives_through_a_rotation(&server, url, 3 * SHORT, async |password| {
        servers::postgres::psql(&server, &format!("ALTER USER app PASSWORD '{password}'"));
    })
    .await;
}

#[tokio::test]
async fn on_mariadb() {
    let db = started!(Db::start(Dialect::MySql));
    db.add_user("app", "ALL", "app.*").await;
    let url = |addr| format!("mysql://app@{addr}/app");
    assert_lives_through_a_rotation(db.server(), url, 3 * SHORT, async |password| {
        db.sql(&format!("ALTER USER app IDENTIFIED BY '{password}'"))
            .await;
    })
    .await;
}

/// It reads its users only as it starts, and a restart forgets every holder.
#[tokio::test]
async fn on_memcached_a_locker_goes_on() {
    let site = Site::unprivileged();
    let users = site.write("users", "app:0\n");
    let server = started!(servers::memcached::start_at(
        site,
        &["-M", "-Y", users.to_str().unwrap()]
    ));
    let current = Arc::new(AtomicUsize::new(0));
    let source = current.clone();
    let builder = Locker::builder().url(format!("memcached://app@{}", server.addr()));
    let fetch = move || std::future::ready(Ok::<_, LockError>(source.load(Relaxed).to_string()));
    let locker = builder.password(fetch).connect().await.unwrap();
    server.site().write("users", "app:1\n");
    server.restart();
    assert!(matches!(
        locker.ping().await,
        Err(LockError::Unavailable { .. })
    ));
    current.store(1, Relaxed);
    locker.lock("k").run(token).await.unwrap();
}

#[tokio::test]
async fn a_source_that_fails_panics_or_blocks_is_named_and_holds_up_no_redis_lease() {
    let server = started!(servers::redis::start(&["--requirepass", PASSWORD]));
    let url = format!("redis://:{PASSWORD}@{}", server.addr());
    let (holder, builder) = (connect(&url).await, Locker::builder().url(&url));
    let guard = holder.lock("k").ttl(SHORT).acquire().await.unwrap();
    type Source = fn() -> Result<String, &'static str>;
    let sources: [(Source, _); 3] = [
        (|| Err("no token today"), "password failed: no token today"),
        (|| panic!("a planned panic"), "password has panicked"),
        (
            || {
                std::thread::sleep(3 * SHORT);
                Err("late")
            },
            "password took over 4s",
        ),
    ];
    for (source, cause) in sources {
        let connecting = builder
            .clone()
            .password(move || async move { source() })
            .connect();
        let error = connecting.await.unwrap_err();
        assert!(matches!(error, LockError::Unavailable { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    guard.check().unwrap();
    let wrong = builder.password(|| async { Ok::<_, LockError>("wrong".into()) });
    assert!(matches!(
        wrong.connect().await,
        Err(LockError::Config { .. })
    ));
}

#[tokio::test]
async fn a_slow_source_costs_no_redis_lease_at_a_reconnect() {
    let server = started!(servers::redis::start(&["--requirepass", PASSWORD]));
    let proxy = Proxy::start(server.addr());
    let builder = Locker::builder().url(format!("redis://{}", proxy.addr()));
    let slow = async || {
        sleep(ms(2500)).await;
        Ok::<_, LockError>(PASSWORD.into())
    };
    let locker = builder.password(slow).connect().await.unwrap();
    let guard = locker.lock("k").ttl(5 * SHORT).acquire().await.unwrap();
    proxy.disconnect();
    sleep(5 * SHORT).await;
    guard.check().unwrap();
}

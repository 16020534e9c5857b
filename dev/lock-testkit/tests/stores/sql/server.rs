//! Cases for the dialects that have a server.

use lock_testkit::servers::postgres;

use super::*;
use crate::forgetting::pass_first_grace;

pub(crate) async fn a_holder_keeps_its_key_through_a_crash_of_the_server(db: &Db) {
    if db.dialect == Dialect::Postgres {
        // With these, a commit that the store did not make durable itself is lost.
        db.sql("ALTER USER lock SET synchronous_commit = off").await;
        db.sql("ALTER SYSTEM SET wal_writer_delay = '10s'").await;
        db.server().restart();
    }
    let ((holder, proxy), rival) = (db.client("").await, db.locker("").await);
    let guard = holder.lock("k").ttl(4 * PATIENCE).acquire().await.unwrap();
    // With no holder to reclaim it, only the stored ticket keeps the key.
    proxy.cut();
    db.server().restart();
    pass_first_grace(&rival).await;
    assert_kept(&guard, &rival, ms(1)).await;
    proxy.heal();
    let old = guard.token();
    guard.release().await.unwrap();
    assert!(assert_free(&rival, "k").await > old);
}

pub(crate) async fn a_free_grant_and_its_release_are_one_request_each(db: &Db) {
    let (locker, proxy) = db.client("").await;
    let mut counts = Vec::new();
    for _ in 0..21 {
        let before = proxy.requests();
        assert_free(&locker, "k").await;
        counts.push(proxy.requests() - before);
    }
    // The first cycle makes the row, and one that the machine delays must read the clock again.
    counts.sort();
    assert_eq!(counts[10], 2, "{counts:?}");
}

pub(crate) async fn renewals_share_statements_on_a_small_pool(db: &Db) {
    let (locker, proxy) = db.client("pool=2").await;
    let ttl = Duration::from_secs(6);
    let guards = hold_all(&locker, 500, ttl).await;
    let before = proxy.requests();
    sleep(ttl + SHORT).await;
    guards.iter().for_each(|guard| guard.check().unwrap());
    let (requests, renewals) = (proxy.requests() - before, 4 * guards.len());
    assert!(requests < renewals / 10, "{requests} requests");
    eventually("the pool is small", async || proxy.connections() <= 2).await;
}

pub(crate) async fn a_row_that_someone_has_locked_holds_up_no_other_renewal(db: &Db) {
    let locker = db.locker("pool=2").await;
    let guards = hold_all(&locker, 10, SHORT).await;
    let mut session = db.session().await;
    session.sql("BEGIN").await;
    session
        .sql("SELECT 1 FROM distributed_locks WHERE name = 'lock:k0' FOR UPDATE")
        .await;
    assert_told(&guards[0]).await;
    sleep(SHORT).await;
    guards[1..].iter().for_each(|guard| guard.check().unwrap());
    assert_fails!(locker.lock("k0").try_acquire().await, Unavailable);
    session.sql("ROLLBACK").await;
    assert!(take(&locker, "k0").await.token() > guards[0].token());
}

pub(crate) async fn a_try_does_not_wait_for_a_renewal_that_cannot_be_written(db: &Db) {
    let (locker, proxy) = db.client("").await;
    let _held = locker.lock("k").ttl(3 * SHORT).acquire().await.unwrap();
    let mut session = db.session().await;
    session.sql("BEGIN").await;
    session
        .sql("SELECT 1 FROM distributed_locks FOR UPDATE")
        .await;
    let before = proxy.requests();
    eventually("it repeats the renewal", async || {
        proxy.requests() > before + 3
    })
    .await;
    assert_busy(&locker, "k").await;
}

pub(crate) async fn an_insert_that_stalled_past_a_sweep_is_refused(db: &Db) {
    let rival = db.locker("sweep_after=1s").await;
    let (stalled, proxy) = db.client("sweep_after=8s").await;
    proxy.record();
    let attempt = stalled.lock("k").ttl(4 * PATIENCE).try_acquire();
    let hold_back_the_insert = async {
        let sent = async |count| {
            eventually("it has sent", async || proxy.recorded().len() >= count).await;
        };
        if db.dialect == Dialect::MySql {
            // The first request finds out that the row is missing.
            sent(1).await;
            sleep(ms(100)).await;
            proxy.hold_requests();
        }
        sent(if db.dialect == Dialect::MySql { 2 } else { 1 }).await;
        proxy.cut();
    };
    match db.dialect {
        Dialect::MySql => proxy.delay(Direction::Replies, ms(1000)),
        _ => proxy.hold_requests(),
    }
    assert_fails!(tokio::join!(attempt, hold_back_the_insert).0, Unavailable);
    // Past the four seconds for which a write is good.
    sleep(2 * SHORT).await;

    let newer = assert_free(&rival, "k").await;
    eventually("the row is swept", async || db.names().await.is_empty()).await;
    proxy.deliver_held();
    sleep(SHORT).await;
    assert!(assert_free(&rival, "k").await > newer);
}

pub(crate) async fn sessions_in_different_time_zones_agree_on_a_lease(db: &Db) {
    db.locker("").await;
    for (user, zone) in [("west", "-8"), ("east", "+9")] {
        db.add_user(user, "ALL", "distributed_locks").await;
        if db.dialect == Dialect::Postgres {
            db.sql(&format!("ALTER USER {user} SET timezone = {zone}"))
                .await;
        }
    }
    if db.dialect == Dialect::MySql {
        let zone = "SET time_zone = IF(USER() LIKE 'west%', '-08:00', '+09:00')";
        db.sql(&format!("SET GLOBAL init_connect = \"{zone}\""))
            .await;
    }
    let dies = async |holder: &str, rival: &str| {
        let proxy = Proxy::start(db.server().addr());
        let (from, to) = (db.server().addr().to_string(), proxy.addr().to_string());
        let locker = connect(&db.url_of(holder).replace(&from, &to)).await;
        let rival = connect(&db.url_of(rival)).await;
        let (ttl, asked) = (Duration::from_secs(5), Instant::now());
        let guard = locker.lock(holder).ttl(ttl).acquire().await.unwrap();
        proxy.cut();
        let _next = rival.lock(holder).wait(3 * ttl).acquire().await.unwrap();
        assert_fails!(guard.check(), Lost);
        assert!((ttl - ms(100)..ttl + ms(3000)).contains(&asked.elapsed()));
    };
    tokio::join!(dies("west", "east"), dies("east", "west"));
}

pub(crate) async fn a_user_who_may_not_create_tables_works_on_the_documented_one(db: &Db) {
    db.sql("CREATE SCHEMA ops").await;
    db.sql(
        &db.documented_ddl()
            .replace("distributed_locks", "ops.leases"),
    )
    .await;
    db.sql(db.documented_ddl()).await;
    db.add_user("narrow", "SELECT, INSERT, UPDATE, DELETE", "ops.leases")
        .await;
    db.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON distributed_locks TO narrow")
        .await;
    if db.dialect == Dialect::Postgres {
        db.sql("GRANT USAGE ON SCHEMA ops TO narrow").await;
    }
    let url = db.url_of("narrow");
    assert_free(&connect(&url).await, "k").await;
    assert_refused(&format!("{url}table=missing"), "docs/stores/").await;

    let locker = connect(&format!("{url}table=ops.leases&sweep_after=1s")).await;
    let guard = take(&locker, "k").await;
    assert_eq!(
        db.sql("SELECT name FROM ops.leases ORDER BY name").await,
        [r"\epoch", "lock:k"]
    );
    assert_problems(&locker, &[]).await;
    guard.release().await.unwrap();
    let swept = async || db.sql("SELECT name FROM ops.leases").await == [r"\epoch"];
    eventually("the row is swept", swept).await;
}

pub(crate) async fn a_wrong_password_database_or_permission_is_a_prompt_error(db: &Db) {
    db.locker("").await;
    db.add_user("reader", "SELECT", "distributed_locks").await;
    let (database, bad_password) = match db.dialect {
        Dialect::Postgres => {
            let rules = "host all lock all trust\nhost all all all scram-sha-256\n";
            std::fs::write(db.server().site().dir().join("pg_hba.conf"), rules).unwrap();
            db.server().restart();
            ("/postgres?", "password authentication failed")
        }
        _ => ("/app?", "Access denied"),
    };
    let reader = db.url_of("reader");
    assert_refused(&reader, "denied").await;
    assert_refused(&reader.replace(PASSWORD, "hunter2x"), bad_password).await;
    assert_refused(&reader.replace(&format!(":{PASSWORD}"), ""), "password").await;
    assert_refused(&reader.replace(database, "/nowhere?"), "nowhere").await;

    db.add_user("writer", "ALL", "distributed_locks").await;
    let locker = connect(&db.url_of("writer")).await;
    assert!(!format!("{locker:?}").contains(PASSWORD));
    db.sql("REVOKE INSERT, UPDATE ON distributed_locks FROM writer")
        .await;
    let request = locker.lock("k").wait(PATIENCE);
    assert_fails!(request.acquire().await, Config);
}

pub(crate) async fn a_server_that_turns_read_only_is_left_for_the_one_now_at_its_address(db: &Db) {
    let other = Db::start(db.dialect).unwrap();
    for db in [db, &other] {
        db.locker("").await;
        db.add_user("app", "ALL", "distributed_locks").await;
    }
    let address = Proxy::start(db.server().addr());
    let (from, to) = (db.server().addr().to_string(), address.addr().to_string());
    let url = db.url_of("app").replace(&from, &to);
    let locker = connect(&url).await;
    let old = take(&locker, "k").await;
    // A waiter opens the connection for notifications, which must go too.
    assert_fails!(locker.lock("k").wait(ms(500)).acquire().await, Busy);

    if db.dialect == Dialect::Postgres {
        db.sql("ALTER SYSTEM SET default_transaction_read_only = on")
            .await;
        db.sql("SELECT pg_reload_conf()").await;
        let read_only = async || postgres::psql(db.server(), "SHOW transaction_read_only") == "on";
        eventually("the server is read-only", read_only).await;
    } else {
        db.sql("SET GLOBAL read_only = ON").await;
    }
    let error = Locker::connect(&url).await.unwrap_err();
    assert!(error.to_string().contains("read-only"), "{error}");

    address.retarget(other.server().addr());
    pass_first_grace(&locker).await;
    let moved = connect(&other.url("")).await;
    assert_kept(&old, &moved, ms(1)).await;
    let sessions = match db.dialect {
        Dialect::Postgres => "SELECT 1 FROM pg_stat_activity WHERE usename = 'app'",
        _ => "SELECT 1 FROM information_schema.processlist WHERE user = 'app'",
    };
    eventually("it has left", async || db.sql(sessions).await.is_empty()).await;
}

//! PostgreSQL's own tests.

mod failover;
mod urls;

use lock_testkit::servers::postgres;

use crate::sql::*;

sql_cases!(Db::start(Dialect::Postgres), and a server);

#[tokio::test]
async fn a_waiter_does_not_poll_and_is_woken_by_notify() {
    let Some(db) = Db::start(Dialect::Postgres) else {
        return;
    };
    let (holder, (waiter, proxy)) = (db.locker("").await, db.client("").await);
    let mut delays = Vec::new();
    for _ in 0..3 {
        let guard = take(&holder, "k").await;
        let waiting = tokio::spawn(waiter.lock("k").wait(PATIENCE).run(token));
        // Polls would never be this far apart. The next request refreshes its place, and the one
        // after that is a second away.
        let is_quiet = async || {
            let before = proxy.requests();
            sleep(ms(500)).await;
            proxy.requests() == before
        };
        eventually("the waiter is quiet", is_quiet).await;
        let before = proxy.requests();
        eventually("it refreshes", async || proxy.requests() > before).await;
        sleep(ms(100)).await;
        let released = Instant::now();
        guard.release().await.unwrap();
        waiting.await.unwrap().unwrap();
        delays.push(released.elapsed());
    }
    assert!(delays.iter().any(|&delay| delay < ms(600)), "{delays:?}");
}

#[tokio::test]
async fn a_release_notifies_only_if_there_are_waiters() {
    let Some(db) = Db::start(Dialect::Postgres) else {
        return;
    };
    // For one user, a function that keeps a tally stands in front of the real one.
    let holder = db.locker("").await;
    db.add_user("watched", "ALL", "distributed_locks").await;
    db.sql(
        "CREATE SCHEMA spy; GRANT USAGE ON SCHEMA spy TO watched; CREATE TABLE spy.sent (id text); \
         CREATE FUNCTION spy.pg_notify(text, text) RETURNS void LANGUAGE sql SECURITY DEFINER \
         AS 'INSERT INTO spy.sent VALUES ($2)'; \
         ALTER USER watched SET search_path = spy, pg_catalog, public",
    )
    .await;
    let watched = connect(&db.url_of("watched")).await;
    assert_free(&watched, "k").await;
    assert_eq!(db.sql("SELECT count(*) FROM spy.sent").await, ["0"]);

    let guard = take(&watched, "k").await;
    let wait = |_| tokio::spawn(holder.lock("k").wait(PATIENCE).run(token));
    let waiters: Vec<_> = (0..3).map(wait).collect();
    eventually("they wait", async || {
        holder.list("k").await.unwrap()[0].waiters == 3
    })
    .await;
    guard.release().await.unwrap();
    try_join_all(waiters).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM spy.sent").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn twenty_contenders_take_turns_through_two_pooled_connections() {
    // The store cannot choose the isolation level of a pooler's sessions.
    let Some(server) = postgres::start(&["default_transaction_isolation=repeatable read"]) else {
        return;
    };
    let Some(pooler) = postgres::pgbouncer(&server, 2) else {
        return;
    };
    let url = postgres::url(pooler.addr());
    let lockers = join_all((0..20).map(|_| connect(&url))).await;
    for _ in 0..3 {
        table::race_for_new_keys(&lockers).await;
    }
    assert_problems(&lockers[0], &["pooler"]).await;
    // The application shares these sessions.
    let left_behind = "SELECT name FROM pg_settings WHERE source = 'session' \
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone') \
        UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()";
    assert_eq!(postgres::psql(&pooler, left_behind), "");
    assert_refused(&url.replace("/postgres", "/nowhere"), "nowhere").await;
}

#[tokio::test]
async fn the_doctor_names_what_can_forget_a_holder() {
    let Some(db) = Db::start(Dialect::Postgres) else {
        return;
    };
    assert_problems(&db.locker("").await, &[]).await;
    db.sql("ALTER SYSTEM SET fsync = off").await;
    db.sql("ALTER TABLE distributed_locks SET UNLOGGED").await;
    db.add_user("app", "SELECT, INSERT, UPDATE", "distributed_locks")
        .await;
    db.server().restart();
    let locker = connect(&db.url_of("app")).await;
    assert_problems(&locker, &["fsync", "unlogged", "delete"]).await;
    assert!(crate::results::loss(&locker).await.contains("a crash"));
}

#[tokio::test]
async fn a_database_that_cannot_store_every_key_is_refused() {
    let Some(db) = Db::start(Dialect::Postgres) else {
        return;
    };
    db.sql("CREATE DATABASE old ENCODING LATIN1 TEMPLATE template0")
        .await;
    assert_refused(&db.url("dbname=old"), "UTF8").await;
}

#[tokio::test]
async fn a_link_that_is_only_slow_keeps_its_connections() {
    let name = concat!(
        module_path!(),
        "::a_link_that_is_only_slow_keeps_its_connections"
    );
    if !is_own_process(name) {
        return;
    }
    let Some(db) = Db::start(Dialect::Postgres) else {
        return;
    };
    // The link is the one slow part. A disk that others keep busy would add its own half second.
    db.sql("ALTER SYSTEM SET fsync = off").await;
    db.server().restart();
    let (locker, proxy) = db.client("pool=16").await;
    // Past the first grace, whose requests would open the connections that are counted below.
    assert_free(&locker, "first").await;
    // Each renewal is overdue before its reply comes.
    let ttl = ms(4000);
    proxy.delay(Direction::Replies, ms(600));
    let guard = locker.lock("k").ttl(ttl).wait(PATIENCE).acquire();
    let guard = guard.await.unwrap();
    let before = proxy.connections();
    proxy.record();
    sleep(3 * ttl).await;
    guard.check().unwrap();
    let logs_in = |sent: &&Vec<u8>| String::from_utf8_lossy(sent).contains("user\0lock\0");
    let opened = proxy.recorded().iter().filter(logs_in).count();
    assert!(
        opened > 0 && proxy.connections() >= before + opened,
        "{opened}"
    );
}

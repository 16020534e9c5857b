//! Cases for every dialect: the table, its rows, and crowds.

use std::time::UNIX_EPOCH;

use futures_util::{StreamExt, stream};

use super::*;
use crate::forgetting::Holder;

/// Held until the year 2100, with a reader waiting. Released versions must go on reading this.
const FORMAT_1: &str = r#"{"format":1,"mark":4000000000000000,"tickets":[{"id":"00000000000000a11","owner":"web-1:42","mode":"exclusive","expires":4102444800000000,"grant":{"token":4000000000000000,"since":1700000000000000,"held_until":0,"revoked":false}},{"id":"00000000000000b21","owner":"web-2:7","mode":"shared","expires":4102444800000000}],"tombstones":[{"id":"00000000000000c31","expires":4102444800000000}]}"#;

async fn insert(db: &Db, key: &str, record: &str, free_at: u64) {
    db.sql(&format!(
        "INSERT INTO distributed_locks (name, record, version, free_at) \
         VALUES ('lock:{key}', '{record}', 7, {free_at})"
    ))
    .await;
}

pub(crate) async fn racing_clients_create_the_table_and_it_tells_who_holds_what(db: &Db) {
    let connect = |_| {
        Locker::builder()
            .url(db.url(""))
            .namespace("shop")
            .owner("web-1")
            .connect()
    };
    let lockers = try_join_all((0..8).map(connect)).await.unwrap();
    let guard = lockers[0].lock("order:7").ttl(Duration::from_secs(3600));
    let guard = guard.acquire().await.unwrap();
    let rows = db.rows("*").await;
    assert!(rows[0].starts_with("shop:order:7|web-1|20"), "{rows:?}");

    let seconds = match db.dialect {
        Dialect::Postgres => "extract(epoch FROM held_until)::bigint",
        Dialect::MySql => "TIMESTAMPDIFF(SECOND, '1970-01-01', held_until)",
        Dialect::Sqlite => "strftime('%s', held_until)",
    };
    let until = db.rows(seconds).await;
    let left = until[0].parse::<u64>().unwrap() - UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!((3540..=3601).contains(&left), "{left}");

    guard.release().await.unwrap();
    let rows = db.rows("*").await;
    assert!(rows[0].starts_with("shop:order:7|||"), "{rows:?}");
}

pub(crate) async fn a_dropped_table_comes_back_and_its_holder_is_kept_or_told(db: &Db) {
    if db.dialect != Dialect::Sqlite {
        let holder = Holder::start(&db.url("")).await;
        db.sql("DROP TABLE distributed_locks").await;
        return holder.keeps_its_locks(&db.url("")).await;
    }
    let locker = db.locker("").await;
    let old = locker.lock("k").ttl(SHORT).acquire().await.unwrap();
    db.sql("DROP TABLE distributed_locks").await;
    assert_told(&old).await;
    assert!(take(&locker, "k").await.token() > old.token());
}

pub(crate) async fn the_documented_ddl_is_the_table_that_is_created(db: &Db) {
    let created = match db.dialect {
        Dialect::Postgres => {
            include_str!("../../../../../stores/postgres/src/table.sql")
        }
        Dialect::MySql => include_str!("../../../../../stores/mysql/src/table.sql"),
        Dialect::Sqlite => include_str!("../../../../../stores/sqlite/src/table.sql"),
    };
    assert_eq!(format!("{};\n", db.documented_ddl()), created);
    db.sql(&db.documented_ddl().replace("distributed_locks", "by_hand"))
        .await;
    let _held = take(&db.locker("table=by_hand").await, "k").await;
    assert_eq!(
        db.sql("SELECT name FROM by_hand WHERE holders <> ''").await,
        ["lock:k"]
    );
    // A reserved word is only a name, and another table is another store.
    assert_free(&db.locker("table=order").await, "k").await;
}

pub(crate) async fn bad_options_are_refused_by_name(db: &Db) {
    db.sql("CREATE TABLE other (name text)").await;
    for (option, cause) in [
        ("table=a;DROP%20TABLE%20other", "`table`"),
        ("table=a%22b%60", "`table`"),
        ("table=", "`table`"),
        ("table=other", "column"),
        ("pool=1", "`pool`"),
        ("pool=many", "`pool`"),
        ("sweep_after=10", "`sweep_after`"),
        ("sweep_after=10ms", "`sweep_after`"),
        ("tabel=a", "table, pool, sweep_after"),
    ] {
        assert_refused(&db.url(option), cause).await;
    }
}

pub(crate) async fn format_1_is_read_and_a_newer_one_is_held_and_never_changed(db: &Db) {
    let locker = db.locker("sweep_after=1s").await;
    insert(db, "pinned", FORMAT_1, 4_102_444_800_000_000).await;
    let listed = &locker.list("pinned").await.unwrap()[0];
    let read = (&*listed.owner, listed.token, listed.waiters);
    assert_eq!(read, ("web-1:42", Some(4_000_000_000_000_000), 1));
    assert_busy(&locker, "pinned").await;
    assert!(locker.force_release("pinned").await.unwrap());
    let reader = locker.lock("pinned").shared().try_acquire().await.unwrap();
    assert_eq!(reader.token(), 4_000_000_000_000_001);

    let newer = r#"{"format":2,"mark":1,"tickets":[]}"#;
    insert(db, "newer", newer, 0).await;
    assert_fails!(locker.lock("newer").wait(ms(200)).acquire().await, Busy);
    assert!(!locker.force_release("newer").await.unwrap());
    assert_eq!(locker.list("newer").await.unwrap()[0].token, None);
    assert_free(&locker, "idle").await;
    let kept = ["lock:newer", "lock:pinned"];
    eventually("a sweep has passed", async || db.names().await == kept).await;
    let sql = "SELECT record, version FROM distributed_locks WHERE name = 'lock:newer'";
    assert_eq!(db.sql(sql).await, [format!("{newer}|7")]);
}

pub(crate) async fn idle_rows_are_swept_and_a_key_used_again_gets_a_larger_token(db: &Db) {
    let locker = &db.locker("sweep_after=1s").await;
    let held = take(locker, "held").await;
    let cycle = async |index| {
        let request = locker.lock(format!("k{index}")).wait(PATIENCE);
        request.run(token).await.unwrap()
    };
    let round = |step| {
        stream::iter((0..2500).step_by(step))
            .map(cycle)
            .buffered(200)
    };
    let first: Vec<_> = round(1).collect().await;
    let during: Vec<_> = round(10).collect().await;
    eventually("the rows are swept", async || {
        db.names().await == ["lock:held"]
    })
    .await;
    let after: Vec<_> = round(10).collect().await;
    for (index, (during, after)) in during.iter().zip(&after).enumerate() {
        assert!(first[index * 10] < *during && during < after);
    }
    assert_kept(&held, locker, ms(1)).await;
}

pub(crate) async fn a_row_is_idle_from_its_release(db: &Db) {
    let guard = take(&db.locker("").await, "k").await;
    // A token is the time of its grant.
    let granted = guard.token();
    sleep(ms(500)).await;
    guard.release().await.unwrap();
    let free_at = db.sql("SELECT free_at FROM distributed_locks").await;
    assert!(free_at[0].parse::<u64>().unwrap() > granted + 400_000);
}

pub(crate) async fn a_listing_spans_pages(db: &Db) {
    let locker = db.locker("").await;
    let _outside = (take(&locker, "j").await, take(&locker, "l").await);
    let _held = hold_all(&locker, 2100, 4 * PATIENCE).await;
    assert_eq!(locker.list("k").await.unwrap().len(), 2100);
    assert_eq!(locker.list("k1").await.unwrap().len(), 1111);
}

pub(crate) async fn a_hundred_waiters_on_a_pool_of_two_starve_no_renewal(db: &Db) {
    let (locker, room) = (db.locker("pool=2").await, Room::default());
    let first = locker.lock("k").ttl(SHORT).acquire().await.unwrap();
    let wait = |_| locker.lock("k").wait(PATIENCE).run(|_| room.visit(ms(1)));
    let hold = async {
        sleep(3 * SHORT).await;
        first.check().unwrap();
        assert_eq!(room.most(), 0);
        first.release().await
    };
    tokio::try_join!(try_join_all((0..100).map(wait)), hold).unwrap();
    assert_eq!(room.most(), 1);
}

pub(crate) async fn sixty_four_clients_race_for_new_keys_and_see_no_error(db: &Db) {
    if db.dialect == Dialect::Postgres {
        db.sql("ALTER USER lock SET default_transaction_isolation = 'repeatable read'")
            .await;
    }
    let mut lockers = Vec::new();
    for _ in 0..64 {
        lockers.push(db.locker("pool=2").await);
    }
    race_for_new_keys(&lockers).await;
}

/// Each locker takes one key that all want, and at the same time a neighbouring one of its own.
pub(crate) async fn race_for_new_keys(lockers: &[Locker]) {
    let room = Room::default();
    let race = async |(index, locker): (usize, &Locker)| {
        let shared = locker.lock("k").wait(PATIENCE).run(|_| room.visit(ms(1)));
        let own = locker
            .lock(format!("k{index:02}"))
            .wait(PATIENCE)
            .run(token);
        tokio::try_join!(shared, own)
    };
    try_join_all(lockers.iter().enumerate().map(race))
        .await
        .unwrap();
    assert_eq!(room.most(), 1);
    assert_eq!(lockers[0].list("").await.unwrap(), []);
}

pub(crate) async fn results_are_swept_and_no_lock_has_their_names(db: &Db) {
    let locker = db.locker("sweep_after=1s").await;
    let results = async || {
        let names = db.names().await.into_iter();
        Vec::from_iter(names.filter(|name| name.starts_with("\x7fresult-")))
    };
    crate::results::assert_swept(&locker, async || results().await.len()).await;
    // The SHA-256 of `lock:lasting` starts so.
    let name = "\x7fresult-b3b61e9ea141a2d77904cb8599095825";
    assert_eq!(results().await, [name]);

    let bare = Locker::builder().url(db.url("")).namespace("");
    let bare = bare.connect().await.unwrap();
    assert_fails!(bare.lock(name).acquire().await, Config);
    assert_eq!(bare.list("").await.unwrap(), []);
}

/// It has a process of its own, and so may have the logger and the subscriber.
pub(crate) async fn no_log_shows_a_result(db: &Db) {
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            tracing::info!("{}", record.args());
        }

        fn flush(&self) {}
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let subscriber = subscriber.with_writer(file.reopen().unwrap()).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let locker = db.locker("").await;
    for _ in 0..2 {
        crate::results::once(locker.lock("k"), PASSWORD)
            .await
            .unwrap();
    }
    let log = std::fs::read_to_string(file).unwrap();
    assert!(
        log.contains("remembered result given") && !log.contains(PASSWORD),
        "{log}"
    );
}

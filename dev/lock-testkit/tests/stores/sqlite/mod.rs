//! SQLite's own tests.

use crate::swap::*;

sql_cases!(Db::start(Dialect::Sqlite));

#[tokio::test]
async fn each_way_to_write_a_path_reaches_the_same_locks() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/my locks.db", folder.path().display());
    let _held = take(&connect(&format!("sqlite://{path}")).await, "k").await;
    let up = "../".repeat(std::env::current_dir().unwrap().components().count());
    for url in [
        format!("sqlite:{path}?mode=rwc&cache=shared"),
        format!("SQLite://{}?mode=rw", path.replace(' ', "%20")),
        format!("sqlite:{up}{path}"),
        format!("sqlite://{up}{path}"),
    ] {
        assert_busy(&connect(&url).await, "k").await;
    }
}

#[tokio::test]
async fn a_database_that_would_exclude_nobody_or_cannot_be_used_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    std::fs::write(format!("{folder}/notes"), "not a database ".repeat(99)).unwrap();
    for (url, cause) in [
        ("sqlite:".into(), "name a file"),
        ("sqlite::memory:".into(), "name a file"),
        ("sqlite://:memory:".into(), "name a file"),
        ("sqlite:file::memory:?cache=shared".into(), "name a file"),
        (format!("sqlite:{folder}/a.db?mode=memory"), "name a file"),
        (format!("sqlite:{folder}/a.db?mode=ro"), "`mode`"),
        (format!("sqlite:{folder}/a.db?mode=rw"), "unable to open"),
        (format!("sqlite:{folder}/missing/a.db"), "unable to open"),
        (format!("sqlite:{folder}/notes"), "not a database"),
    ] {
        assert_refused(&url, cause).await;
    }
}

#[tokio::test]
async fn the_applications_database_keeps_its_journal_mode_and_the_doctor_says_so() {
    let (ours, theirs) = (
        Db::start(Dialect::Sqlite).unwrap(),
        Db::start(Dialect::Sqlite).unwrap(),
    );
    assert_problems(&ours.locker("").await, &[]).await;
    theirs.sql("CREATE TABLE orders (id integer)").await;
    let locker = theirs.locker("").await;
    assert_free(&locker, "k").await;
    assert_eq!(theirs.sql("PRAGMA journal_mode").await, ["delete"]);
    assert_problems(&locker, &["WAL"]).await;
}

#[tokio::test]
async fn a_writer_that_stalls_makes_the_store_unavailable_until_it_ends() {
    let db = Db::start(Dialect::Sqlite).unwrap();
    let locker = db.locker("").await;
    let guard = locker.lock("k").ttl(SHORT).acquire().await.unwrap();
    let mut session = db.session().await;
    session.sql("BEGIN IMMEDIATE").await;
    assert_fails!(locker.lock("free").try_acquire().await, Unavailable);
    assert_told(&guard).await;
    session.sql("ROLLBACK").await;
    assert!(take(&locker, "k").await.token() > guard.token());
}

#[tokio::test]
async fn after_the_file_is_deleted_old_and_new_processes_exclude_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/locks.db", folder.path().display());
    let url = format!("sqlite://{path}");
    let old = connect(&url).await;
    let forgotten = old.lock("forgotten").ttl(SHORT).acquire().await.unwrap();
    for end in ["", "-wal", "-shm"] {
        std::fs::remove_file(format!("{path}{end}")).unwrap();
    }
    assert_excludes(worker_with(&[("LOCK_URL", &url)]), &old).await;
    assert_told(&forgotten).await;
}

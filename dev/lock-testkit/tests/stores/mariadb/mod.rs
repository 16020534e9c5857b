//! The tests of MariaDB and MySQL alone.

use lock_testkit::servers::mysql;

use crate::sql::*;

sql_cases!(Db::start(Dialect::MySql), and a server);

#[tokio::test]
async fn an_applications_own_url_reaches_the_same_locks() {
    let Some(db) = Db::start(Dialect::MySql) else {
        return;
    };
    let (addr, socket) = (
        db.server().addr(),
        db.server().site().dir().join("mysql.sock"),
    );
    let _held = take(&db.locker("").await, "k").await;
    db.add_user("app@localhost", "ALL", "distributed_locks")
        .await;
    for url in [
        format!(" MariaDB://lock@{addr}/app\n"),
        format!(
            "mysql+pymysql://lock@localhost:{}/app?charset=utf8mb4",
            addr.port()
        ),
        db.url("ssl-mode=DISABLED&timezone=%2B09:00&statement-cache-capacity=0"),
        db.url("pool_min=1&pool_max=9&prefer_socket=true"),
        format!(
            "mysql://app:{PASSWORD}@localhost/app?socket={}",
            socket.display()
        ),
    ] {
        assert_busy(&connect(&url).await, "k").await;
    }
    assert_refused(&format!("mysql://lock@{addr}"), "name the database").await;
    assert_refused(&format!("mysql://lock@{addr},{addr}/app"), "one host").await;
    assert_refused(&db.url("ssl-mode=on"), "`ssl-mode`").await;
}

#[tokio::test]
async fn a_servers_odd_defaults_change_nothing() {
    let odd = [
        "--autocommit=0",
        "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES",
        "--character-set-server=latin1",
        "--transaction-isolation=SERIALIZABLE",
    ];
    let Some(server) = mysql::start(&odd) else {
        return;
    };
    let url = mysql::url(server.addr());
    let lockers = join_all((0..8).map(|_| connect(&url))).await;
    table::race_for_new_keys(&lockers).await;
    let key = "'\\\"🔒";
    let _held = take(&lockers[0], key).await;
    assert_busy(&lockers[1], key).await;
    assert_eq!(lockers[1].list("").await.unwrap()[0].key, key);
}

#[tokio::test]
async fn each_ssl_mode_checks_the_certificate() {
    let (certs, strangers) = (Certs::for_names(&["localhost"]), Certs::loopback());
    let (ca, wrong_ca) = (certs.ca.display(), strangers.ca.display());
    let args = [
        format!("--ssl-ca={ca}"),
        format!("--ssl-cert={}", certs.server_cert.display()),
        format!("--ssl-key={}", certs.server_key.display()),
    ];
    let Some(server) = mysql::start(&args.each_ref().map(String::as_str)) else {
        return;
    };
    let mut admin = Session::open(&mysql::url(server.addr())).await;
    for (user, needs) in [("secure", "SSL"), ("certified", "X509")] {
        admin
            .sql(&format!(
                "CREATE USER {user} IDENTIFIED BY '{PASSWORD}' REQUIRE {needs}"
            ))
            .await;
        admin.sql(&format!("GRANT ALL ON app.* TO {user}")).await;
    }
    let port = server.addr().port();
    let url =
        |host, options: &str| format!("mysql://secure:{PASSWORD}@{host}:{port}/app?{options}");
    for (host, options) in [
        ("127.0.0.1", String::new()),
        ("127.0.0.1", "ssl-mode=REQUIRED".into()),
        ("localhost", format!("ssl-mode=VERIFY_CA&ssl-ca={ca}")),
        ("localhost", format!("sslmode=verify_identity&sslca={ca}")),
    ] {
        assert_free(&connect(&url(host, &options)).await, "k").await;
    }
    for (host, options, cause) in [
        ("localhost", "ssl-mode=disabled".into(), "Access denied"),
        (
            "127.0.0.1",
            format!("ssl-mode=verify_identity&ssl-ca={ca}"),
            "not valid for name",
        ),
        ("localhost", format!("ssl-ca={wrong_ca}"), "UnknownIssuer"),
        (
            "localhost",
            format!("ssl-mode=required&ssl-ca={wrong_ca}"),
            "UnknownIssuer",
        ),
        (
            "localhost",
            "ssl-mode=verify_identity".into(),
            "UnknownIssuer",
        ),
        ("localhost", format!("ssl-ca={ca}.gone"), "`ssl-ca`"),
    ] {
        assert_refused(&url(host, &options), cause).await;
    }

    let url = url("localhost", "").replace("secure", "certified");
    let (cert, key) = (certs.client_cert.display(), certs.client_key.display());
    assert_free(
        &connect(&format!("{url}ssl-cert={cert}&ssl-key={key}")).await,
        "k",
    )
    .await;
    assert_refused(&url, "Access denied").await;
}

#[tokio::test]
async fn a_url_that_requires_tls_never_connects_without() {
    let Some(server) = mysql::start(&["--ssl-cert=missing.pem", "--loose-skip-ssl"]) else {
        return;
    };
    let url = mysql::url(server.addr());
    assert_free(&connect(&url).await, "k").await;
    assert_refused(&format!("{url}?ssl-mode=required"), "SSL").await;
}

#[tokio::test]
async fn the_doctor_names_what_can_forget_a_holder() {
    let Some(server) = mysql::start(&["--log-bin", "--server-id=1", "--sync-binlog=1"]) else {
        return;
    };
    let url = mysql::url(server.addr());
    let (locker, mut admin) = (connect(&url).await, Session::open(&url).await);
    assert_problems(&locker, &[]).await;
    admin
        .sql("SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL sync_binlog = 0")
        .await;
    admin
        .sql("ALTER TABLE distributed_locks MODIFY name VARBINARY(900), ENGINE = MyISAM")
        .await;
    assert_problems(&locker, &["not flushed", "InnoDB", "binary log"]).await;
    assert!(crate::results::loss(&locker).await.contains("a crash"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mariadb_replica_that_missed_the_grant_admits_no_second_holder() {
    let pair = started!(mysql::pair(started!(mysql::installed())));
    crate::forgetting::survives_promotion(&pair).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mysql_replica_that_missed_the_grant_admits_no_second_holder() {
    let program = started!(lock_testkit::other_version("mysql-8.4", "mysqld"));
    crate::forgetting::survives_promotion(&started!(mysql::pair(program))).await;
}

//! URLs as applications have them for libpq and sqlx.

use std::fs;

use lock_testkit::servers::postgres;
use lock_testkit::{Server, Site};

use crate::sql::*;

#[tokio::test]
async fn an_applications_own_url_reaches_the_same_locks() {
    let site = Site::unprivileged();
    let folder = site.dir().display().to_string();
    let Some(server) = postgres::start_at(site, &["unix_socket_directories=."]) else {
        return;
    };
    let (addr, port) = (server.addr(), server.addr().port());
    let _held = take(&connect(&postgres::url(addr)).await, "k").await;
    let encoded = folder.replace('/', "%2F");
    for url in [
        format!(" PostgreSQL://lock:p%40ss@localhost:{port}/postgres?sslmode=disable\n"),
        format!("postgresql+asyncpg://lock@{addr}/postgres"),
        format!("postgres://lock@{addr}/postgres?schema=public&pgbouncer=true&connection_limit=1"),
        format!("postgres://lock@{addr}/postgres?ssl-mode=prefer&statement-cache-capacity=0"),
        format!("postgres://lock@{addr}/postgres?application_name=shop&connect_timeout=10"),
        format!("postgres://lock@{addr}/postgres?options=-c%20search_path%3Dpublic"),
        format!("postgres://lock@{addr}/postgres?options[search_path]=public"),
        format!("postgres://lock@{addr}/postgres?table=Public.Distributed_Locks"),
        format!("postgres://?host=127.0.0.1&port={port}&user=lock&dbname=postgres"),
        format!("postgres://lock@localhost:{port}/postgres?hostaddr=127.0.0.1"),
        format!("postgres:///postgres?host={folder}&port={port}&user=lock&sslmode=require"),
        format!("postgres://lock@{encoded}:{port}/postgres"),
    ] {
        assert_busy(&connect(&url).await, "k").await;
    }
    let url = postgres::url(addr);
    assert_refused(&format!("{url}?sslmode=require"), "TLS").await;
    assert_refused(&format!("{url}?sslmode=on"), "`sslmode`").await;
    assert_refused(&format!("{url}?channel_binding=require"), "channel binding").await;
}

/// A server that takes `secure` only with TLS, and `lock` with TLS only with its certificate.
fn with_tls(certs: &Certs) -> Option<Server> {
    let site = Site::unprivileged();
    let key = site.write("key", fs::read(&certs.server_key).unwrap());
    let rules = "hostnossl all lock all trust\nhostssl all lock all cert\n\
        hostssl all secure all scram-sha-256\n";
    let settings = [
        "ssl=on".into(),
        format!("ssl_key_file={}", key.display()),
        format!("ssl_cert_file={}", certs.server_cert.display()),
        format!("ssl_ca_file={}", certs.ca.display()),
        format!("hba_file={}", site.write("hba", rules).display()),
    ];
    let server = postgres::start_at(site, &settings.each_ref().map(String::as_str))?;
    postgres::psql(
        &server,
        &format!("CREATE USER secure SUPERUSER PASSWORD '{PASSWORD}'"),
    );
    Some(server)
}

#[tokio::test]
async fn each_sslmode_checks_what_it_does_in_libpq() {
    let (certs, strangers) = (Certs::for_names(&["localhost"]), Certs::loopback());
    let Some(server) = with_tls(&certs) else {
        return;
    };
    let (port, ca, wrong_ca) = (
        server.addr().port(),
        certs.ca.display(),
        strangers.ca.display(),
    );
    let url = |host, options: &str| {
        format!("postgres://secure:{PASSWORD}@{host}:{port}/postgres?{options}")
    };
    for (host, options) in [
        ("127.0.0.1", String::new()),
        ("127.0.0.1", "sslmode=allow".into()),
        (
            "127.0.0.1",
            "sslmode=require&channel_binding=require".into(),
        ),
        ("127.0.0.1", format!("sslmode=require&sslrootcert={ca}")),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={ca}")),
        ("localhost", format!("sslmode=verify-full&sslrootcert={ca}")),
        (
            "localhost",
            format!("ssl-mode=verify-full&ssl-root-cert={ca}"),
        ),
    ] {
        assert_free(&connect(&url(host, &options)).await, "k").await;
    }
    for (host, options, cause) in [
        ("localhost", "sslmode=disable".into(), "no encryption"),
        (
            "127.0.0.1",
            format!("sslmode=verify-full&sslrootcert={ca}"),
            "not valid for name",
        ),
        (
            "localhost",
            format!("sslmode=require&sslrootcert={wrong_ca}"),
            "UnknownIssuer",
        ),
        (
            "localhost",
            format!("sslmode=verify-ca&sslrootcert={wrong_ca}"),
            "UnknownIssuer",
        ),
        ("localhost", "sslmode=verify-full".into(), "UnknownIssuer"),
        ("localhost", "sslrootcert=system".into(), "UnknownIssuer"),
        (
            "localhost",
            format!("sslmode=verify-ca&sslrootcert={ca}.gone"),
            "`sslrootcert`",
        ),
        ("localhost", format!("sslcert={ca}"), "`sslkey`"),
    ] {
        assert_refused(&url(host, &options), cause).await;
    }

    let url = format!("postgres://lock@localhost:{port}/postgres?sslmode=require");
    let with = |certs: &Certs| {
        let (cert, key) = (certs.client_cert.display(), certs.client_key.display());
        format!("{url}&sslcert={cert}&sslkey={key}")
    };
    assert_free(&connect(&with(&certs)).await, "k").await;
    assert_refused(&url, "certificate").await;
    assert_refused(&with(&strangers), "UnknownCA").await;
}

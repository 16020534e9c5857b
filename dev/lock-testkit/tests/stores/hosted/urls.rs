//! Connection strings in the shapes that the manuals of drivers and services give.

use super::*;

/// Tries each line of `urls.txt` under a heading. All that work reach the lock that `plain` holds.
async fn assert_each(heading: &str, plain: &str, certs: &Certs, words: &[(&str, String)]) {
    let _held = take(&connect(plain).await, "k").await;
    let (_, section) = include_str!("urls.txt").split_once(heading).unwrap();
    let lines = section.split("\n\n").next().unwrap().lines().skip(1);
    let cases: Vec<_> = lines.filter(|line| !line.starts_with('#')).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let (url, fix) = case.split_once("  => ").unwrap_or((case, ""));
        let url = url.replace("SECRET", PASSWORD).replace("BOM", "\u{feff}");
        let url = url.replace("CA_FILE", certs.ca.to_str().unwrap());
        let url = words
            .iter()
            .fold(url, |url, (word, value)| url.replace(word, value));
        match fix {
            "" => assert_busy(&connect(&url).await, "k").await,
            fix => assert_refused(&url, fix).await,
        }
    }
}

#[tokio::test]
async fn of_postgres() {
    let certs = Certs::for_names(&["localhost"]);
    let files = [&*certs.server_cert, &certs.server_key, &certs.ca];
    let server = started!(postgres_with("host all app all scram-sha-256", Some(files)));
    let (plain, port) = (servers::postgres::url(server.addr()), server.addr().port());
    assert_each("[postgres]", &plain, &certs, &[("PORT", port.to_string())]).await;
}

#[tokio::test]
async fn of_mariadb() {
    let certs = Certs::for_names(&["localhost"]);
    let server = started!(mariadb_with(&certs.server_cert, &certs.server_key).await);
    let socket = server.site().dir().join("mysql.sock").display().to_string();
    let words = [
        ("PORT", server.addr().port().to_string()),
        ("SOCKET", socket),
    ];
    assert_each(
        "[mysql]",
        &servers::mysql::url(server.addr()),
        &certs,
        &words,
    )
    .await;
}

#[tokio::test]
async fn of_redis() {
    let certs = Certs::for_names(&["localhost"]);
    let (server, port) = started!(redis_with(&certs.server_cert, &certs.server_key));
    servers::redis::tell(&server, &format!("CONFIG SET requirepass {PASSWORD}"));
    let plain = format!("redis://:{PASSWORD}@{}", server.addr());
    let words = [
        ("TLS", port.to_string()),
        ("PORT", server.addr().port().to_string()),
    ];
    assert_each("[redis]", &plain, &certs, &words).await;
}

#[tokio::test]
async fn of_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.db").display().to_string();
    let plain = format!("sqlite://{file}");
    assert_each("[sqlite]", &plain, &Certs::loopback(), &[("FILE", file)]).await;
}

#[tokio::test]
async fn require_ssl_false_does_not_turn_tls_on_for_mariadb() {
    let server = started!(servers::mysql::start(&[
        "--ssl-cert=missing.pem",
        "--loose-skip-ssl"
    ]));
    let url = servers::mysql::url(server.addr());
    assert_free(&connect(&format!("{url}?require_ssl=False")).await, "k").await;
    for options in [
        "require_ssl=True&verify_ca=false",
        "ssl-mode=disabled&tls=true",
        "sslaccept=accept_invalid_certs",
    ] {
        assert_refused(&format!("{url}?{options}"), "SSL").await;
    }
}

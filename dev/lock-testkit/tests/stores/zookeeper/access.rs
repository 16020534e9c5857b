//! URLs, the chroot, digest authentication and TLS.

use std::error::Error;
use std::path::Path;

use lock_testkit::{Certs, Port, Site};

use super::*;

const PASSWORD: &str = "planted-s3cret";

/// The message of a `Config` error, which must not show the password in any form.
#[track_caller]
fn refusal<T>(result: Result<T, LockError>) -> String {
    let error = result.err().expect("it was not refused");
    assert!(matches!(error, LockError::Config { .. }), "{error:?}");
    let printed = format!("{error} {error:?} {:?}", error.source());
    assert!(!printed.contains(PASSWORD), "{printed}");
    error.to_string()
}

#[tokio::test]
async fn a_malformed_url_is_refused_with_its_fix() {
    let port = Port::reserve();
    let host = port.addr();
    for (url, fix) in [
        ("zookeeper:///app".into(), "names no server"),
        (format!("zk://{host}/app,{host}/app"), "chroot once"),
        (format!("zk://{host}/a/../b"), "not a ZooKeeper path"),
        (format!("zk://:{PASSWORD}@{host}"), "user:password@"),
        (format!("zk+ssl://{host}"), "zookeeper+tls://"),
        (format!("zk://{host}?cacert=/dev/null"), "zookeeper+tls://"),
        (format!("zk+tls://{host}?cacert=/dev/null"), "`cacert`"),
        (
            format!("zk://u:{PASSWORD}@{host}?timeout=1"),
            "token_offset",
        ),
    ] {
        let message = refusal(connect(&url).await);
        assert!(message.contains(fix), "{message}");
    }
}

#[tokio::test]
async fn a_chroot_is_made_on_first_use_and_any_live_host_will_do() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let (host, down) = (server.addr(), Port::reserve());
    let empty = nodes(&server);
    let locker = connect(&format!("zookeeper://{host}/teams/shop"))
        .await
        .unwrap();
    assert!(locker.list("").await.unwrap().is_empty());
    assert_eq!(nodes(&server), empty);
    let _guard = take(&locker, "k").await;
    assert!(ask(&server, "dump").contains("/teams/shop/app/k/v1-"));

    let typed = format!(" ZK://{0}, {host},{0}/teams/shop/ ", down.addr());
    assert_busy(&connect(&typed).await.unwrap(), "k").await;
    assert_free(&connect(&format!("zk://{host}/teams")).await.unwrap(), "k").await;
    let bare = Locker::builder()
        .url(url(&server))
        .namespace("")
        .connect()
        .await
        .unwrap();
    let _reserved = take(&bare, "zookeeper").await;
    assert_eq!(bare.list("").await.unwrap().len(), 1);

    let warnings = warnings(&locker).await;
    assert!(
        warnings.contains("single server") && warnings.contains("no credentials"),
        "{warnings}"
    );
}

#[tokio::test]
async fn with_digest_authentication_other_users_cannot_delete_a_lock() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let Some(mut stranger) = Rival::start(&server) else {
        return;
    };
    let proxy = Proxy::start(server.addr());
    let as_user = |credentials: &str| format!("zookeeper://{credentials}{}", proxy.addr());
    let right = as_user(&format!("shop:{PASSWORD}%40:@"));
    let locker = connect(&right).await.unwrap();
    let guard = take(&locker, "k").await;
    assert!(!format!("{locker:?} {guard:?}").contains(PASSWORD));

    let dump = ask(&server, "dump");
    let node = dump
        .split_whitespace()
        .find(|word| word.starts_with("/app/k/"))
        .unwrap();
    for path in [node, "/app/k"] {
        assert_eq!(stranger.call(&["delete", path]), "NOAUTH");
    }
    for wrong in [
        format!("shop:{PASSWORD}@"),
        format!("other:{PASSWORD}%40:@"),
        String::new(),
    ] {
        let message = refusal(connect(&as_user(&wrong)).await);
        assert!(message.contains("\"/app\": no permission"), "{message}");
    }
    assert_busy(&connect(&right).await.unwrap(), "k").await;
    assert!(!warnings(&locker).await.contains("any"));

    // A new connection has to authenticate again.
    proxy.disconnect();
    guard.release().await.unwrap();
    assert_free(&locker, "k").await;

    stranger.call(&["mkdir", "/open", "31"]);
    let open = Locker::builder()
        .url(right)
        .namespace("open")
        .connect()
        .await
        .unwrap();
    assert!(warnings(&open).await.contains("anyone may change"));
}

#[tokio::test]
async fn a_missing_permission_is_named_and_not_waited_out() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let Some(mut admin) = Rival::start(&server) else {
        return;
    };
    admin.call(&["mkdir", "/read-only", "1"]);
    let locker = connect(&format!("{}/read-only", url(&server)))
        .await
        .unwrap();
    let call = locker.lock("k").wait(Duration::MAX).acquire();
    let message = refusal(within(PATIENCE, "it is refused", call).await);
    assert!(
        message.contains("\"/read-only/app\": no permission"),
        "{message}"
    );
}

#[tokio::test]
async fn a_server_that_demands_authentication_says_so() {
    let _turn = TURNS.acquire().await;
    let Some(server) =
        zookeeper::start(&["enforce.auth.enabled=true", "enforce.auth.schemes=digest"])
    else {
        return;
    };
    let message = refusal(connect(&url(&server)).await);
    assert!(
        message.contains("requires a kind of authentication"),
        "{message}"
    );
    let url = format!("zk://shop:{PASSWORD}@{}", server.addr());
    assert_free(&connect(&url).await.unwrap(), "k").await;
}

#[tokio::test]
async fn tls_works_with_client_certificates_and_names_a_bad_certificate() {
    let _turn = TURNS.acquire().await;
    let (certs, strangers) = (Certs::for_names(&["127.0.0.1"]), Certs::loopback());
    let mut site = Site::new();
    let secure = site.extra_port();
    let pem = [&certs.server_key, &certs.server_cert].map(|file| std::fs::read(file).unwrap());
    let settings = [
        "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory".into(),
        "secureClientPortAddress=127.0.0.1".into(),
        format!("secureClientPort={}", secure.port()),
        format!(
            "ssl.keyStore.location={}",
            site.write("server.pem", pem.concat()).display()
        ),
        format!("ssl.trustStore.location={}", certs.ca.display()),
        // It would look for the client's address in the client's certificate.
        "ssl.hostnameVerification=false".into(),
    ];
    let Some(server) = zookeeper::start_at(site, &settings.each_ref().map(String::as_str)) else {
        return;
    };
    // The server opens this port after the plain one.
    lock_testkit::block_until("the TLS port is open", || {
        TcpStream::connect(secure).is_ok()
    });
    let tls_url = |host: &str, ca: &Path, client: &Certs| {
        let (cert, key) = (client.client_cert.display(), client.client_key.display());
        format!(
            "zookeeper+tls://{host}:{}?cacert={}&cert={cert}&key={key}",
            secure.port(),
            ca.display()
        )
    };

    let locker = connect(&tls_url("127.0.0.1", &certs.ca, &certs))
        .await
        .unwrap();
    let guard = take(&locker, "k").await;
    let plain = connect(&url(&server)).await.unwrap();
    assert_busy(&plain, "k").await;
    guard.release().await.unwrap();
    assert_free(&plain, "k").await;

    for (url, cause) in [
        (tls_url("127.0.0.1", &strangers.ca, &certs), "UnknownIssuer"),
        (
            tls_url("localhost", &certs.ca, &certs),
            "not valid for name",
        ),
        (tls_url("127.0.0.1", &certs.ca, &strangers), "alert"),
        (
            format!("zk+tls://{secure}?cacert={}", certs.ca.display()),
            "alert",
        ),
    ] {
        let message = refusal(connect(&url).await);
        assert!(
            message.contains("TLS failed") && message.contains(cause),
            "{message}"
        );
    }
    for url in [
        format!("zk://{secure}"),
        format!("zk+tls://{}", server.addr()),
    ] {
        let error = connect(&url).await.unwrap_err();
        let message = format!("{error} {:?}", error.source());
        assert!(message.contains("TLS"), "{message}");
    }
}

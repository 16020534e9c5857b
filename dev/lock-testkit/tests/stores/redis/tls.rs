//! TLS with a private authority and client certificates, on every topology.

use lock_testkit::servers::redis::{Member, cluster, sentinel};
use lock_testkit::{Certs, Site};

use super::*;

fn member(certs: &Certs) -> Option<Member> {
    servers::start_member(Site::new(), &[], Some(certs))
}

fn files(authority: &Certs, client: &Certs) -> String {
    let [ca, cert, key] =
        [&authority.ca, &client.client_cert, &client.client_key].map(|path| path.display());
    format!("cacert={ca}&cert={cert}&key={key}")
}

/// The right certificates lock and are woken. A stranger's, on either side, are refused.
async fn needs_the_right_certificates(url: &str, certs: &Certs, servers: &[Server]) {
    let secure = format!("{url}?{}", files(certs, certs));
    let (locker, rival) = (connect(&secure).await, connect(&secure).await);
    let guard = take(&locker, "k").await;
    let waiter = tokio::spawn(rival.lock("k").wait(PATIENCE).run(token));
    let subscribed = |server| {
        let channels = servers::try_ask::<Vec<String>>(server, &["PUBSUB", "CHANNELS", "lock:*"]);
        channels.is_ok_and(|channels| !channels.is_empty())
    };
    eventually("it subscribes", async || servers.iter().any(subscribed)).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap();

    let stranger = Certs::loopback();
    assert_refused(&format!("{url}?{}", files(&stranger, certs)), "certificate").await;
    assert_refused(url, "certificate").await;
    // The server's alert races with its hanging up, so the kind of error varies.
    for client in [
        files(certs, &stranger),
        format!("cacert={}", certs.ca.display()),
    ] {
        let error = try_connect(&format!("{url}?{client}")).await.unwrap_err();
        assert!(
            format!("{error:?}").contains("`cert` and `key`"),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn on_one_server() {
    let certs = Certs::loopback();
    let Member { server, public } = started!(member(&certs));
    let url = format!("rediss://{public}");
    needs_the_right_certificates(&url, &certs, std::slice::from_ref(&server)).await;
    let options = files(&certs, &certs);
    let plain = try_connect(&format!("redis://{public}")).await;
    assert_unavailable(plain, "write rediss://");
    assert_refused(
        &format!("redis://{public}?{options}"),
        "does not ask for TLS",
    )
    .await;
    let pythons = (options.replace("cacert=", "ssl_ca_certs="))
        .replace("&cert=", "&ssl_certfile=")
        .replace("&key=", "&ssl_keyfile=");
    assert_free(
        &connect(&format!("redis://{public}?ssl=True&{pythons}")).await,
        "k",
    )
    .await;

    let elsewhere = Certs::for_names(&["elsewhere.invalid"]);
    let misnamed = started!(member(&elsewhere));
    let url = format!(
        "rediss://{}?{}",
        misnamed.public,
        files(&elsewhere, &elsewhere)
    );
    assert_refused(&url, "not valid for name").await;
}

#[tokio::test]
async fn on_sentinel() {
    let certs = Certs::loopback();
    let group = started!(sentinel::start(Some(&certs)));
    needs_the_right_certificates(&group.url(), &certs, &group.servers).await;
}

#[tokio::test]
async fn on_a_cluster() {
    let certs = Certs::loopback();
    let group = started!(cluster::start(Some(&certs)));
    needs_the_right_certificates(&group.url(), &certs, &group.servers).await;
}

#[tokio::test]
async fn on_redlock() {
    let certs = Certs::loopback();
    let members = started!((0..3).map(|_| member(&certs)).collect::<Option<Vec<_>>>());
    let (addrs, group): (Vec<_>, Vec<_>) = members
        .into_iter()
        .map(|one| (one.public, one.server))
        .unzip();
    let url = format!("redlocks://{}", servers::hosts(&addrs));
    needs_the_right_certificates(&url, &certs, &group).await;
}

#[tokio::test]
async fn without_cacert_the_systems_roots_are_trusted() {
    let certs = Certs::loopback();
    let Member { server, public } = started!(member(&certs));
    tell(&server, "CONFIG SET tls-auth-clients no");
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_worker"));
    command.env("LOCK_URL", format!("rediss://{public}"));
    command.env("SSL_CERT_FILE", &certs.ca);
    let mut worker = lock_testkit::Worker::spawn(command, &crate::suite::hold("k", SHORT));
    worker.number_after("held").await;
    worker.finish().await;
}

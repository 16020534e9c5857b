//! The application chooses the process's rustls provider. In a binary of its own, since that is global.

use lock_core::Locker;
use lock_testkit::{Certs, Site, servers};
use rustls::crypto::CryptoProvider;

#[tokio::test]
async fn tls_leaves_the_default_provider_to_the_application() {
    let certs = Certs::loopback();
    let Some(redis) = servers::redis::start_member(Site::new(), &[], Some(&certs)) else {
        return;
    };
    let files = [&certs.ca, &certs.client_cert, &certs.client_key];
    let [ca, cert, key] = files.map(|path| path.display());
    let url = format!(
        "rediss://{}?cacert={ca}&cert={cert}&key={key}",
        redis.public
    );
    let locker = Locker::connect(&url).await.unwrap();
    locker.lock("k").acquire().await.unwrap().check().unwrap();
    // These get as far as setting TLS up.
    for scheme in ["postgres", "etcds", "zookeeper+tls"] {
        let url = format!("{scheme}://{}", Site::new().addr());
        let error = Locker::connect(&url).await.unwrap_err();
        assert!(format!("{error:?}").contains("refused"), "{error:?}");
    }
    assert!(CryptoProvider::get_default().is_none());
}

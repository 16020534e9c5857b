// `test-install` puts this after the README's snippets: an application that has TLS and metrics of its own.

use std::io::{BufRead, BufReader, Write};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    pay(7).await?;
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());

    let ca = reqwest::Certificate::from_pem(&std::fs::read(std::env::var("CA")?)?)?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]);
    let client = client.build()?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let ship = format!("http://{}/orders/7/ship", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, routes()).await });
    client.post(ship).send().await?.error_for_status()?;

    let page = client.get(serve_over_tls(metrics.render())?).send().await?;
    let page = page.text().await?;
    let both = r#"lock_hold_seconds_count{template="order:<id>"} 2"#;
    assert!(page.contains(both), "{page}");
    println!("paid: true");
    Ok(())
}

/// Serves the page once, with the provider that rustls picks. Returns its URL.
fn serve_over_tls(page: String) -> Outcome<String> {
    let cert = CertificateDer::from_pem_file(std::env::var("CERT")?)?;
    let key = PrivateKeyDer::from_pem_file(std::env::var("KEY")?)?;
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = rustls::ServerConnection::new(config.with_single_cert(vec![cert], key)?.into())?;
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}/metrics", listener.local_addr()?);
    std::thread::spawn(move || {
        let mut stream = rustls::StreamOwned::new(tls, listener.accept()?.0);
        for line in BufReader::new(&mut stream).lines() {
            if line?.is_empty() {
                break;
            }
        }
        let length = page.len();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{page}"
        )?;
        stream.flush()
    });
    Ok(url)
}

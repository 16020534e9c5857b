//! Certificates as OpenSSL and the servers' manuals make them.

use std::path::PathBuf;

use lock_testkit::program;

use super::*;

/// A folder of `NAME.crt` and `NAME.key`. None has a subject alternative name.
struct Made(Site);

impl Made {
    fn new() -> Option<Self> {
        program("openssl", "openssl")?;
        let site = Site::new();
        let script = "set -e; chmod 755 . ..
            new() { openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                -keyout $1.key -subj /CN=$2 -out $3 $4; }
            sign() { new $1 $2 csr; openssl x509 -req -in csr -CA $3.crt -CAkey $3.key -out $1.crt $4; }
            new own localhost own.crt -x509
            new root root root.crt -x509
            new impostor root impostor.crt -x509
            sign old localhost root
            sign expired localhost root '-days -1'
            sign client app root
            echo keyUsage=digitalSignature >usage
            sign unnamed Generic-cert root '-extfile usage'
            chmod 644 *";
        site.run(site.command("sh").args(["-c", script]));
        Some(Self(site))
    }

    fn files(&self, name: &str) -> [PathBuf; 2] {
        ["crt", "key"].map(|kind| self.0.dir().join(format!("{name}.{kind}")))
    }

    /// Tries each URL, where `DIR` is the folder. An empty cause means that it works.
    async fn assert_outcomes(&self, url: &str, cases: &[(&str, &str, &str)]) {
        for (host, options, cause) in cases {
            let options = options.replace("DIR", self.0.dir().to_str().unwrap());
            let url = url.replace("HOST", host) + &options;
            match *cause {
                "" => drop(assert_free(&connect(&url).await, "k").await),
                cause => assert_refused(&url, cause).await,
            }
        }
    }

    async fn assert_on_redis(&self, name: &str, cases: &[(&str, &str, &str)]) {
        let [cert, key] = self.files(name);
        let (server, port) = started!(redis_with(&cert, &key));
        let url = format!("rediss://HOST:{port}");
        self.assert_outcomes(&url, cases).await;
        servers::redis::tell(&server, "CONFIG SET tls-protocols TLSv1.2");
        self.assert_outcomes(&url, cases).await;
    }
}

const NAME: &str = "localhost";
const ADDRESS: &str = "127.0.0.1";

#[tokio::test]
async fn on_redis() {
    let made = started!(Made::new());
    let own = [
        (ADDRESS, "?ssl_cert_reqs=none", ""),
        (
            ADDRESS,
            "?ssl_cert_reqs=CERT_NONE&ssl_check_hostname=False",
            "",
        ),
        (ADDRESS, "/0#insecure", ""),
        (NAME, "?cacert=DIR/own.crt", ""),
        (NAME, "", "with `cacert`"),
        (NAME, "?ssl_cert_reqs=required#insecure", "with `cacert`"),
        (NAME, "?ssl_check_hostname=false", "with `cacert`"),
        (NAME, "?cacert=DIR/root.crt", "with `cacert`"),
        (ADDRESS, "?cacert=DIR/own.crt", "ssl_check_hostname=false"),
    ];
    made.assert_on_redis("own", &own).await;
    let unnamed = [
        (NAME, "?cacert=DIR/root.crt", "ssl_check_hostname=false"),
        (NAME, "?cacert=DIR/root.crt&ssl_check_hostname=false", ""),
        (
            NAME,
            "?cacert=DIR/own.crt&ssl_check_hostname=false",
            "UnknownIssuer",
        ),
    ];
    made.assert_on_redis("unnamed", &unnamed).await;
    let old = [
        (NAME, "?cacert=DIR/root.crt", ""),
        (NAME, "?cacert=DIR/impostor.crt", "with `cacert`"),
        (ADDRESS, "?cacert=DIR/root.crt", "not valid for name"),
    ];
    made.assert_on_redis("old", &old).await;
    made.assert_on_redis("expired", &[(NAME, "?cacert=DIR/root.crt", "renew")])
        .await;
}

#[tokio::test]
async fn a_redis_cluster_may_announce_addresses_and_be_certified_by_name() {
    let certs = Certs::for_names(&[NAME]);
    let cluster = started!(servers::redis::cluster::start(Some(&certs)));
    let [ca, cert, key] =
        [&certs.ca, &certs.client_cert, &certs.client_key].map(|path| path.display());
    let by_address = format!("{}?cacert={ca}&cert={cert}&key={key}", cluster.url());
    hold_all(
        &connect(&by_address.replace(ADDRESS, NAME)).await,
        16,
        PATIENCE,
    )
    .await;
    assert_refused(&by_address, "not valid for name").await;
}

#[tokio::test]
async fn on_postgres() {
    let made = started!(Made::new());
    for (name, root) in [("own", "own"), ("old", "root")] {
        let ([cert, key], [ca, _]) = (made.files(name), made.files("root"));
        let rules = "hostssl postgres app all scram-sha-256\nhostssl template1 app all cert";
        let server = started!(postgres_with(rules, Some([&cert, &key, &ca])));
        let url = format!("postgres://app:{PASSWORD}@HOST:{}/", server.addr().port());
        let checked = |mode| format!("postgres?sslmode={mode}&sslrootcert=DIR/{root}.crt");
        let cases = [
            (ADDRESS, "postgres", ""),
            (ADDRESS, "postgres?sslmode=require", ""),
            (
                ADDRESS,
                "template1?sslcert=DIR/client.crt&sslkey=DIR/client.key",
                "",
            ),
            (ADDRESS, &checked("verify-ca"), ""),
            (NAME, &checked("verify-full"), ""),
            (ADDRESS, &checked("verify-full"), "sslmode=verify-ca"),
            (
                NAME,
                "postgres?sslmode=require&sslrootcert=DIR/impostor.crt",
                "`sslrootcert`",
            ),
        ];
        made.assert_outcomes(&url, &cases).await;
    }
}

#[tokio::test]
async fn on_mariadb_each_that_the_driver_refuses_has_its_fix() {
    let made = started!(Made::new());
    let own = [
        (NAME, "ssl-mode=required", ""),
        (NAME, "ssl-ca=DIR/own.crt", "CA:FALSE"),
    ];
    let old = [(NAME, "", ""), (NAME, "ssl-mode=required", "version 3")];
    for (name, cases) in [("own", own), ("old", old)] {
        let [cert, key] = made.files(name);
        let server = started!(mariadb_with(&cert, &key).await);
        let url = format!("mysql://app:{PASSWORD}@HOST:{}/app?", server.addr().port());
        made.assert_outcomes(&url, &cases).await;
    }
}

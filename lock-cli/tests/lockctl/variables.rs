//! What comes from the environment.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use lock_testkit::servers::{etcd, memcached, mysql, postgres, redis, zookeeper};
use lock_testkit::{Deployment, library};

use crate::support::{HOLD, Host, Start};

#[test]
fn the_password_file_is_read_for_each_connection() {
    let Some(server) = redis::start(&[]) else {
        return;
    };
    redis::tell(&server, "ACL SETUSER app on >first ~* &* +@all");
    let url = |addrs: &[_]| format!("redis://app@{}", addrs[0]);
    let host = Host::with(Deployment::new(vec![server], url));
    let (file, server) = (host.path("password"), &host.store.servers[0]);
    let doctor = |status| {
        host.lockctl("doctor")
            .env("LOCK_PASSWORD_FILE", &file)
            .exits(status)
    };
    doctor(78).says("cannot read the file that LOCK_PASSWORD_FILE names");
    for (text, status, cause) in [
        ("\n".into(), 69, "is empty"),
        ("app\nfirst\n".into(), 78, "several lines"),
        ("stale".into(), 78, "is that of LOCK_PASSWORD_FILE"),
        ("x".repeat(70_000), 78, "over 64 KiB"),
        ("\u{feff}first\r\n".into(), 0, ""),
    ] {
        fs::write(&file, text).unwrap();
        doctor(status).says(cause);
    }

    let holder = host
        .run("k --ttl 3s", HOLD)
        .env("LOCK_PASSWORD_FILE", &file)
        .ready();
    redis::tell(server, "ACL SETUSER app resetpass >second");
    redis::ask::<u64>(server, &["CLIENT", "KILL", "USER", "app"]);
    fs::write(&file, "second\n").unwrap();
    std::thread::sleep(Duration::from_secs(4));
    holder.finish();
}

#[test]
fn the_timeout_is_read_and_a_bad_one_is_named() {
    let Some(host) = Host::on(redis::REDIS) else {
        return;
    };
    let list = |timeout| host.lockctl("list").env("LOCK_TIMEOUT", timeout).start();
    for good in [" '1.5s' ", ""] {
        list(good).exits(0);
    }
    for bad in ["5", "1h"] {
        list(bad).exits(78).says("LOCK_TIMEOUT");
    }
    host.store.servers[0].pause();
    list("2400ms").exits(69).says("within 6s");
}

#[test]
fn the_doctor_says_which_namespace_is_in_use() {
    let host = Host::new();
    assert!(
        host.lockctl("doctor")
            .exits(0)
            .out()
            .contains("namespace:  \"lock\"")
    );
    let empty = host.lockctl("doctor").env("LOCK_NAMESPACE", "").exits(0);
    assert!(empty.out().contains("set but empty"));
}

#[test]
fn a_variable_of_libpq_fails_only_a_url_that_leaves_it_open_and_is_named() {
    let Some(host) = Host::on(postgres::POSTGRES) else {
        return;
    };
    let (full, port) = (
        host.store.url() + "?sslmode=disable",
        host.store.servers[0].addr().port(),
    );
    for (name, value, open) in [
        (
            "PGPORT",
            "tcp://db:5432",
            full.replace(&format!(":{port}"), ""),
        ),
        ("PGSSLMODE", "on", host.store.url()),
        ("PGSSLCERT", "/missing", host.store.url()),
        (
            "PGSSLROOTCERT",
            "/missing",
            full.replace("disable", "verify-ca"),
        ),
        ("PGUSER", "nobody", full.replace("lock@", "")),
        ("PGDATABASE", "none", full.replace("/postgres?", "?")),
    ] {
        let list = |url| {
            host.lockctl("list")
                .envs([("LOCK_URL", url), (name, value)])
                .start()
        };
        list(&full).exits(0);
        list(&open).exits(78).says(name);
    }
}

#[tokio::test]
async fn a_dead_address_of_a_host_name_does_not_hide_a_live_one() {
    let Some(resolver) = library("libnss_wrapper.so", "libnss-wrapper") else {
        return;
    };
    for store in [
        redis::REDIS,
        postgres::POSTGRES,
        mysql::MARIADB,
        etcd::ETCD,
        zookeeper::ZOOKEEPER,
        memcached::MEMCACHED,
    ] {
        let Some(host) = Host::on(store) else {
            continue;
        };
        // With its backlog full, it leaves new connections unanswered.
        let dead = SocketAddr::from(([127, 0, 0, 2], host.store.servers[0].addr().port()));
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(dead).unwrap();
        let _listener = socket.listen(0).unwrap();
        let fill = || TcpStream::connect_timeout(&dead, Duration::from_millis(200)).ok();
        let _backlog: Vec<_> = std::iter::from_fn(fill).collect();

        fs::write(
            host.path("hosts"),
            "127.0.0.2 store.test\n127.0.0.1 store.test\n",
        )
        .unwrap();
        let mut run = host.run("k", "true");
        run.env("LD_PRELOAD", &resolver)
            .env("NSS_WRAPPER_HOSTS", host.path("hosts"));
        run.env(
            "LOCK_URL",
            host.store.url().replace("127.0.0.1", "store.test"),
        )
        .exits(0);
    }
}

//! Arguments, settings, help and completions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use lock_testkit::Port;

use crate::support::{Host, Start};

const COMMANDS: [&str; 4] = ["run k --wait 0s -- echo ran", "list", "revoke k", "doctor"];

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    let host = Host::new();
    for (words, cause) in [
        ("", "Usage:"),
        ("lst", "'list'"),
        ("run", "<KEY>"),
        ("run k", "<COMMAND>"),
        ("run k --", "<COMMAND>"),
        ("run k echo ran", "-- <COMMAND>"),
        ("run k --tll 1s -- true", "'--ttl'"),
        ("run k --ttl 30 -- true", "write \"30s\""),
        ("run k --ttl 1ms -- true", "100ms to 24h"),
        ("run k --wait soon -- true", "not a duration"),
        ("run k --wait -1 -- true", "not a duration"),
        ("run k --ttl -1s -- true", "not a duration"),
        ("run k --permits -1 -- true", "invalid value"),
        ("run k --max-hold 0s -- true", "zero"),
        ("run k --min-hold 2y -- true", "366 days"),
        ("run k --permits 0 -- true", "admit nobody"),
        ("run k --permits 2 --shared -- true", "cannot be used with"),
        ("revoke", "<KEY>"),
        ("completions csh", "bash"),
    ] {
        assert_eq!(host.lockctl(words).exits(2).says(cause).out(), "");
    }
}

#[test]
fn a_bad_key_exits_2() {
    let host = Host::new();
    for (key, cause) in [
        (&b""[..], "empty"),
        (&[b'k'; 1025], "limit is 1024"),
        (b"\xff", "UTF-8"),
    ] {
        let key = OsStr::from_bytes(key);
        host.lockctl("run")
            .arg(key)
            .args(["--", "true"])
            .exits(2)
            .says(cause);
        host.lockctl("revoke").arg(key).exits(2).says(cause);
    }
}

#[test]
fn options_are_read_as_people_type_them() {
    let host = Host::new();
    let options = ["--ttl", "1m 30S", "--wait=Forever", "k", "--permits", " 2"];
    host.lockctl("run")
        .args(options)
        .args(["--", "true"])
        .exits(0);
}

#[test]
fn bad_configuration_exits_78() {
    let host = Host::new();
    for (url, cause) in [
        ("cache:6379", "scheme"),
        ("nosuch://h", "nosuch"),
        ("memory:?best_effort=true&tll=1", "unknown option"),
    ] {
        for words in COMMANDS {
            assert_eq!(
                host.lockctl(words)
                    .env("LOCK_URL", url)
                    .exits(78)
                    .says(cause)
                    .out(),
                ""
            );
        }
    }
}

#[test]
fn run_on_memory_is_refused_unless_the_url_says_best_effort() {
    let host = Host::new();
    for url in ["memory:", "MEMORY://", "memory:?best_effort=false"] {
        let job = host.run("k", "echo ran").env("LOCK_URL", url).exits(78);
        assert_eq!(job.says("exclude nobody: use `file:`").out(), "");
    }
    host.run("k --url memory:", "echo ran").exits(78);
    let admitted = host
        .run("k --url memory:?best_effort=true", "echo ran")
        .exits(0);
    assert_eq!(admitted.out().trim(), "ran");
    let doctor = host.lockctl("doctor --url memory:").exits(0);
    assert!(doctor.out().contains("no other process"));
}

#[test]
fn a_comment_in_any_setting_is_refused_and_not_shown() {
    let host = Host::new();
    let url = host.store.url();
    for (name, value) in [
        ("LOCK_URL", &*url),
        ("LOCK_NAMESPACE", "shop"),
        ("LOCK_OWNER", "web"),
        ("LOCK_TIMEOUT", "2s"),
        ("LOCK_PASSWORD_FILE", "hunter2"),
    ] {
        for text in [
            format!("{value} # hunter2"),
            format!("{value}\t#hunter2"),
            format!("\"{value}\" # \"hunter2\""),
            format!("'{value}'#hunter2"),
            "# hunter2".into(),
        ] {
            let job = host.run("k", "echo ran").env(name, text).exits(78);
            let job = job.says(&format!("{name} has a comment"));
            assert!(job.out().is_empty() && !job.err().contains("hunter2"));
            assert!(!job.err().contains("password"), "{}", job.err());
        }
    }
    for (option, name) in [("--url", "the URL"), ("--namespace", "the namespace")] {
        let mut list = host.lockctl("list");
        let job = list.args([option, &format!("{url} # hunter2")]).exits(78);
        let job = job.says(&format!("{name} has a comment"));
        assert!(!job.err().contains("hunter2"));
    }
}

#[test]
fn a_hash_inside_a_word_or_in_quotes_is_part_of_the_namespace() {
    let host = Host::new();
    for (text, namespace) in [("shop#2", r#""shop#2""#), ("'shop #2'", r#""shop #2""#)] {
        let doctor = host.lockctl("doctor").env("LOCK_NAMESPACE", text).exits(0);
        assert!(doctor.out().contains(namespace), "{}", doctor.out());
    }
}

#[test]
fn a_store_that_is_down_exits_69() {
    let (host, port) = (Host::new(), Port::reserve());
    let url = format!("redis://:hunter2@{}", port.addr());
    for job in COMMANDS.map(|words| host.lockctl(words).env("LOCK_URL", &url).start()) {
        let job = job.exits(69).says(&port.addr().to_string());
        assert!(job.out().is_empty() && !job.err().contains("hunter2"));
    }
}

#[test]
fn every_store_is_compiled_in() {
    let (host, port) = (Host::new(), Port::reserve());
    let schemes = [
        "redis",
        "rediss",
        "redis+cluster",
        "postgres",
        "mysql",
        "zookeeper",
        "etcd",
        "memcached",
        "mongodb",
    ];
    let doctor = |url: String| host.lockctl("doctor --url").arg(url).start();
    let jobs = schemes.map(|scheme| match scheme {
        "postgres" | "mysql" => doctor(format!("{scheme}://user@{}/db", port.addr())),
        _ => doctor(format!("{scheme}://{}", port.addr())),
    });
    drop(jobs.map(|job| job.exits(69)));
    doctor(format!(
        "s3://key:secret@bucket?endpoint=http://{}",
        port.addr()
    ))
    .exits(69);
    let kubeconfig = serde_json::json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", port.addr())}}],
    });
    std::fs::write(host.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    doctor(format!(
        "kubernetes:?kubeconfig={}",
        host.path("kubeconfig").display()
    ))
    .exits(69);
    doctor(format!("sqlite://{}", host.path("locks.db").display())).exits(0);
    doctor("memory:".into()).exits(0);
}

#[test]
fn url_and_namespace_options_beat_the_variables_before_or_after_the_subcommand() {
    let host = Host::new();
    let _holder = host.hold("k --namespace billing");
    let options = format!("--url {} --namespace billing", host.store.url());
    for words in [format!("{options} run k"), format!("run k {options}")] {
        let mut command = host.lockctl(&format!("{words} --wait 0s -- true"));
        command
            .env("LOCK_URL", "memory:")
            .env("LOCK_NAMESPACE", "other")
            .exits(75);
    }
    host.run("k --wait 0s", "true")
        .env("LOCK_NAMESPACE", "billing")
        .exits(75);
    host.run("k --wait 0s", "true").exits(0);
}

#[test]
fn neither_help_nor_a_usage_error_shows_a_password() {
    let (host, port) = (Host::new(), Port::reserve());
    let url = format!("redis://:hunter2@{}", port.addr());
    for (words, status) in [
        ("--help", 0),
        ("URL", 2),
        ("doctor URL", 2),
        ("list --json=URL", 2),
        ("run k --ttl URL -- true", 2),
    ] {
        let job = host
            .lockctl(&words.replace("URL", &url))
            .env("LOCK_URL", &url)
            .exits(status);
        let printed = job.out() + &job.err();
        assert!(
            !printed.is_empty() && !printed.contains("hunter2"),
            "{printed}"
        );
    }
}

#[test]
fn help_explains_each_command_without_a_store() {
    let host = Host::new();
    for (words, expected) in [
        (
            "--help",
            "run list revoke doctor completions LOCK_URL LOCK_NAMESPACE LOCK_OWNER Examples:",
        ),
        (
            "run --help",
            "--ttl --wait --shared --permits --min-hold --max-hold LOCK_TOKEN 69 75 76 78 126 127",
        ),
        ("help list", "PREFIX --json --watch"),
        ("revoke -h", "KEY --force"),
        ("--version", env!("CARGO_PKG_VERSION")),
    ] {
        let help = host.lockctl(words).env("LOCK_URL", "broken").exits(0).out();
        for word in expected.split(' ') {
            assert!(help.contains(word), "no {word} in {help}");
        }
    }
}

#[test]
fn completions_are_printed_for_each_shell_and_work_in_bash() {
    let host = Host::new();
    for shell in ["bash", "elvish", "fish", "PowerShell", "zsh"] {
        assert!(
            host.lockctl("completions")
                .arg(shell)
                .exits(0)
                .out()
                .contains("min-hold")
        );
    }
    let script = r#"source <("$LOCKCTL" completions bash)
        COMP_WORDS=(lockctl do) COMP_CWORD=1; _lockctl lockctl do lockctl; echo "${COMPREPLY[@]}"
        COMP_WORDS=(lockctl run --mi) COMP_CWORD=2; _lockctl lockctl --mi run; echo "${COMPREPLY[@]}""#;
    assert_eq!(host.bash(script).exits(0).out(), "doctor\n--min-hold\n");
}

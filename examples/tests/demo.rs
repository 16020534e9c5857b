//! The demo, on every store.

use lock_testkit::{Process, Store, block_until, servers};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use std::io::{BufRead, BufReader, read_to_string};
use std::process::{Command, Stdio};
use std::thread;
use tempfile::TempDir;

macro_rules! stores {
    ($($name:ident: $store:expr,)*) => {
        mod the_books_balance_on {
            use super::*;
            $(#[test] fn $name() { passes_on($store) })*
        }
    };
}

stores! {
    etcd: servers::etcd::ETCD,
    etcd_cluster: servers::etcd::ETCD_CLUSTER,
    memcached: servers::memcached::MEMCACHED,
    file: servers::local::FILE,
    mariadb: servers::mysql::MARIADB,
    pgbouncer: servers::postgres::PGBOUNCER,
    postgres: servers::postgres::POSTGRES,
    sqlite: servers::sqlite::SQLITE,
    redis: servers::redis::REDIS,
    zookeeper: servers::zookeeper::ZOOKEEPER,
    redis_sentinel: servers::redis::SENTINEL,
    redis_cluster: servers::redis::CLUSTER,
    redlock: servers::redis::REDLOCK,
}

struct Demo {
    process: Process,
    _temp: TempDir,
}

struct Outcome {
    code: Option<i32>,
    output: String,
    errors: String,
}

impl Demo {
    fn start(url: Option<&str>) -> Self {
        let temp = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
        command
            .env_remove("LOCK_URL")
            .envs(url.map(|url| ("LOCK_URL", url)));
        command.env("TMPDIR", temp.path());
        let process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        Self {
            process,
            _temp: temp,
        }
    }

    /// Replicas share the demo's standard error, so this returns only if they have all exited.
    fn errors(&mut self) -> String {
        let errors = self.process.child().stderr.take().unwrap();
        let errors = thread::spawn(|| read_to_string(errors).unwrap());
        block_until("the demo and its replicas exit", || errors.is_finished());
        errors.join().unwrap()
    }

    fn finish(mut self) -> Outcome {
        let errors = self.errors();
        let child = self.process.child();
        let code = child.wait().unwrap().code();
        let output = read_to_string(child.stdout.take().unwrap()).unwrap();
        Outcome {
            code,
            output,
            errors,
        }
    }
}

fn passes_on(store: Store) {
    if let Some(deployment) = (store.start)() {
        let output = passes(Some(&deployment.url()));
        assert_eq!(
            output.contains("charged once"),
            store.exceptions.results,
            "{output}"
        );
    }
}

fn passes(url: Option<&str>) -> String {
    let Outcome {
        code,
        output,
        errors,
    } = Demo::start(url).finish();
    assert_eq!(code, Some(0), "{output}{errors}");
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "oversold by",
        "with the lock 10 0 balance",
        "SIGKILL B takes over",
        "SIGSTOP C takes over",
        "the fence refuses it",
    ] {
        assert!(words.contains(expected), "no {expected:?} in {output}");
    }
    let pids = words.split(['(', ')']).nth(1).unwrap().split(' ').skip(1);
    let pids = pids.map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap());
    assert_eq!(
        pids.filter(|&pid| test_kill_process(pid).is_err()).count(),
        3
    );
    output
}

#[test]
fn without_a_url_it_uses_files() {
    assert!(passes(None).contains("lock through file:"));
}

#[test]
fn it_fails_on_a_store_that_the_replicas_do_not_share() {
    let Outcome { code, errors, .. } = Demo::start(Some("memory:")).finish();
    assert_eq!(code, Some(1));
    assert!(errors.contains("must share one store"), "{errors}");
}

#[test]
fn a_bad_url_is_explained_without_its_password() {
    let outcome = Demo::start(Some("rediz://app:hunter2@127.0.0.1:1")).finish();
    assert_eq!((outcome.code, &*outcome.output), (Some(1), ""));
    assert!(outcome.errors.contains("redis"), "{}", outcome.errors);
    assert!(!outcome.errors.contains("hunter2"), "{}", outcome.errors);
}

#[test]
fn stopping_it_while_a_replica_is_paused_leaves_no_process() {
    for signal in [Signal::INT, Signal::KILL] {
        let store = (servers::local::FILE.start)().unwrap();
        let mut demo = Demo::start(Some(&store.url()));
        let child = demo.process.child();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("SIGSTOP")));
        kill_process(Pid::from_child(child), signal).unwrap();
        demo.errors();
    }
}

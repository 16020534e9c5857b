//! A store with a working folder, and the processes that use it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use lock_testkit::servers::local::FILE;
use lock_testkit::{Deployment, PATIENCE, Process, Store, block_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const LOCKCTL: &str = env!("CARGO_BIN_EXE_lockctl");

/// A script that goes on until it is given a line.
pub(crate) const HOLD: &str = "echo ready; read -r _";

/// A script that ignores SIGTERM, as do its child and an orphan in another session. [`Host::family`]
/// has their ids.
pub(crate) const STUBBORN_FAMILY: &str = "trap '' TERM HUP
    sleep 300 & echo $$ $! > family
    setsid sh -c 'sleep 300 & echo $! >> family'
    echo $PPID > keeper; echo ready; wait";

pub(crate) struct Host {
    pub(crate) store: Deployment,
    folder: TempDir,
}

impl Host {
    pub(crate) fn new() -> Self {
        Self::on(FILE).unwrap()
    }

    pub(crate) fn on(store: Store) -> Option<Self> {
        (store.start)().map(Self::with)
    }

    pub(crate) fn with(store: Deployment) -> Self {
        let folder = TempDir::with_prefix("lock-test-").unwrap();
        Self { store, folder }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Any program, with `$LOCKCTL` and `$LOCK_URL` set.
    pub(crate) fn program(&self, program: &str) -> Command {
        // Tests that are started in the background inherit an ignored SIGINT.
        let mut command = Command::new("env");
        command.args(["--default-signal", program]);
        command.current_dir(&self.folder).env("LC_ALL", "C");
        command
            .env("LOCKCTL", LOCKCTL)
            .env("LOCK_URL", self.store.url());
        command
            .env_remove("LOCK_NAMESPACE")
            .env_remove("LOCK_OWNER");
        command
    }

    pub(crate) fn lockctl(&self, words: &str) -> Command {
        let mut command = self.program(LOCKCTL);
        command.args(words.split_whitespace());
        command
    }

    pub(crate) fn run(&self, words: &str, script: &str) -> Command {
        let mut command = self.lockctl(&format!("run {words} -- sh -c"));
        command.arg(script);
        command
    }

    pub(crate) fn bash(&self, script: &str) -> Command {
        let mut command = self.program("bash");
        command.args(["-c", script]);
        command
    }

    pub(crate) fn hold(&self, words: &str) -> Job {
        self.run(words, HOLD).ready()
    }

    pub(crate) fn holders(&self) -> Vec<Value> {
        serde_json::from_str(&self.lockctl("list --json").exits(0).out()).unwrap()
    }

    pub(crate) fn await_waiters(&self, count: usize) {
        block_until(&format!("{count} wait"), || {
            self.holders()[0]["waiters"] == count
        });
    }

    pub(crate) fn pids(&self, file: &str) -> Vec<Pid> {
        let pid = |word: &str| Pid::from_raw(word.parse().unwrap()).unwrap();
        self.read(file).split_whitespace().map(pid).collect()
    }

    /// The living members of a [`STUBBORN_FAMILY`].
    pub(crate) fn family(&self) -> Vec<Pid> {
        let mut family = self.pids("family");
        assert_eq!(family.len(), 3);
        family.retain(|&pid| state(pid).is_some());
        family
    }
}

/// The state that `ps` shows, or `None` once the process has ended.
pub(crate) fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let state = stat.rsplit_once(") ")?.1.chars().next();
    state.filter(|state| !matches!(state, 'Z' | 'X'))
}

pub(crate) trait Start {
    fn start(&mut self) -> Job;

    #[track_caller]
    fn ready(&mut self) -> Job {
        let mut job = self.start();
        job.expect("ready");
        job
    }

    #[track_caller]
    fn exits(&mut self, status: i32) -> Job {
        self.start().exits(status)
    }
}

impl Start for Command {
    fn start(&mut self) -> Job {
        let logs = TempDir::with_prefix("lock-test-").unwrap();
        let log = |name| File::create(logs.path().join(name)).unwrap();
        let process = Process::spawn(
            self.stdin(Stdio::piped())
                .stdout(log("out"))
                .stderr(log("err")),
        );
        Job {
            process,
            logs,
            seen: 0,
        }
    }
}

/// A process whose output is recorded. It is killed on drop.
pub(crate) struct Job {
    process: Process,
    logs: TempDir,
    seen: usize,
}

impl Job {
    pub(crate) fn out(&self) -> String {
        self.log("out")
    }

    pub(crate) fn err(&self) -> String {
        self.log("err")
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into_owned()
    }

    pub(crate) fn pid(&mut self) -> Pid {
        Pid::from_child(self.process.child())
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn send(&mut self, input: &str) {
        let stdin = self.process.child().stdin.as_mut().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
    }

    /// Waits for `text` on standard output, after what was last expected.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) {
        self.seen += text.len() + self.until(text, |job| job.out()[job.seen..].find(text));
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        self.until("its end", |job| job.process.child().try_wait().unwrap())
    }

    #[track_caller]
    pub(crate) fn exits(mut self, status: i32) -> Self {
        let ended = self.wait();
        assert_eq!(
            ended.code(),
            Some(status),
            "{ended}\n{}{}",
            self.out(),
            self.err()
        );
        self
    }

    /// Asserts that standard error has `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.err().contains(text), "no {text:?} in {}", self.err());
        self
    }

    /// Ends a [`HOLD`].
    #[track_caller]
    pub(crate) fn finish(mut self) -> Self {
        self.send("\n");
        self.exits(0)
    }

    /// Like `block_until`, and shows the output if it times out.
    #[track_caller]
    fn until<T>(&mut self, what: &str, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = look(self) {
                return found;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "timed out waiting for {what:?}:\n{}{}",
                self.out(),
                self.err()
            );
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

//! Starts a contender's client, and hands it jobs.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use lock_testkit::servers::zookeeper::Java;
use lock_testkit::{Process, Site};

use crate::client::{Job, Outcome};

/// The contenders that `peers` has.
pub(crate) const CRATES: [&str; 3] = ["rslock", "distributed-lock", "its try_acquire"];
pub(crate) const CURATOR: &str = "Curator";
pub(crate) const REDIS_PY: &str = "redis-py";

/// Built on first use, with this program's profile, and put beside it.
static PEERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = this_program().with_file_name("lock-bench-peers");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("peers"));
    cargo.args(["build", "--locked", "--quiet"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.arg("--target-dir").args(program.ancestors().nth(2));
    let built = cargo.status().expect("cannot run cargo").success();
    assert!(
        built,
        "cannot build the peers, which need pkg-config and libssl-dev"
    );
    program
});

fn this_program() -> PathBuf {
    std::env::current_exe().expect("cannot find this program")
}

#[derive(Debug)]
pub(crate) struct Child {
    pub(crate) name: &'static str,
    process: Process,
    outcomes: BufReader<ChildStdout>,
    _folder: Option<Site>,
}

impl Child {
    /// Returns `None` if it is not installed.
    pub(crate) fn start(name: &'static str, url: &str) -> Option<Child> {
        let folder = (name == CURATOR).then(Site::new);
        let mut command = match &folder {
            Some(folder) => curator(folder, url)?,
            None if name == REDIS_PY => redis_py(url)?,
            None if CRATES.contains(&name) => program(&PEERS, &[name, url]),
            None => program(&this_program(), &["--client", name, url]),
        };
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let outcomes = BufReader::new(process.child().stdout.take().expect("it is piped"));
        Some(Child {
            name,
            process,
            outcomes,
            _folder: folder,
        })
    }

    pub(crate) fn run(&mut self, job: Job, length: Duration) -> Outcome {
        let mut line = match (self.name, job) {
            (CURATOR | REDIS_PY, Job::Cycle { tasks, keys: 1 }) => {
                format!("{tasks} {}", length.as_nanos())
            }
            _ => serde_json::json!((job, length)).to_string(),
        };
        let jobs = self.process.child().stdin.as_mut().expect("it is piped");
        let sent = writeln!(jobs, "{line}");
        line.clear();
        let _ = sent.and_then(|()| self.outcomes.read_line(&mut line));
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("{} failed at {job:?}", self.name))
    }
}

fn program(path: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(path);
    command.args(args);
    command
}

fn curator(folder: &Site, url: &str) -> Option<Command> {
    let mut command = Java::curator()?.command(folder);
    // These override the test kit's small heap and quick compiler.
    command.args(["-Xmx1g", "-XX:TieredStopAtLevel=4"]);
    command.arg(folder.write("Curator.java", include_str!("Curator.java")));
    command.arg(url.trim_start_matches("zookeeper://"));
    Some(command)
}

/// Debian's Python, which has Debian's redis-py.
fn redis_py(url: &str) -> Option<Command> {
    let python = |code| program(Path::new("/usr/bin/python3"), &["-c", code, url]);
    let is_installed = python("import redis").output().ok()?.status.success();
    is_installed.then(|| python(include_str!("redis_py.py")))
}

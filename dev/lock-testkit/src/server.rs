//! A throwaway server: one process, its ports and its folder.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tempfile::TempDir;

use crate::{Port, Process, block_until};

const NOBODY: u32 = 65534;

/// Where a server will run. It exists first, so that the members of a cluster can be told each
/// other's addresses.
#[derive(Debug)]
pub struct Site {
    root: TempDir,
    port: Port,
    extra_ports: Vec<Port>,
    user: Option<u32>,
}

impl Site {
    /// Reserves a port and makes an empty folder.
    #[expect(clippy::new_without_default, reason = "it takes up resources")]
    pub fn new() -> Site {
        let site = Site {
            root: TempDir::with_prefix("lock-test-").expect("cannot make a temporary folder"),
            port: Port::reserve(),
            extra_ports: Vec::new(),
            user: None,
        };
        site.empty();
        site
    }

    /// As `new`, for a server that refuses root: under root, its programs run as `nobody`.
    pub fn unprivileged() -> Site {
        let mut site = Site::new();
        site.user = rustix::process::geteuid().is_root().then_some(NOBODY);
        site.hand_over(site.root.path());
        site.hand_over(&site.dir());
        site
    }

    /// The address for clients.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Reserves one more port for as long as the server exists, such as one for its peers.
    pub fn extra_port(&mut self) -> SocketAddr {
        let port = Port::reserve();
        let addr = port.addr();
        self.extra_ports.push(port);
        addr
    }

    /// The data folder, which is also the working directory. [`Server::restart_empty`] empties it.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    /// Writes a file that only the server's user can read, beside the data folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        use std::os::unix::fs::PermissionsExt;
        let path = self.root.path().join(name);
        fs::write(&path, contents).expect("cannot write a server's file");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("cannot chmod");
        self.hand_over(&path);
        path
    }

    /// A command that runs in the data folder, as the server's user.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Runs a set-up command to its end and returns its output. Panics if it fails.
    pub fn run(&self, command: &mut Command) -> String {
        let output = command.output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}:\n{stdout}{stderr}");
        stdout.into_owned()
    }

    /// Whether the data folder is empty, so that the server has yet to be initialised.
    pub fn is_empty(&self) -> bool {
        fs::read_dir(self.dir()).is_ok_and(|mut entries| entries.next().is_none())
    }

    fn empty(&self) {
        if self.dir().exists() {
            fs::remove_dir_all(self.dir()).expect("cannot remove the data folder");
        }
        fs::create_dir(self.dir()).expect("cannot make the data folder");
        self.hand_over(&self.dir());
    }

    fn hand_over(&self, path: &Path) {
        std::os::unix::fs::chown(path, self.user, self.user).expect("cannot chown");
    }

    fn log(&self) -> PathBuf {
        self.root.path().join("log")
    }
}

type Recipe<T> = Box<dyn Fn(&Site) -> T + Send + Sync>;

/// A running server, which is killed and removed on drop or when this process dies.
///
/// Its methods block. Call them from the test's own thread, not from a task.
pub struct Server {
    // Before `site`, so that it is dead when its folder goes.
    process: Mutex<Option<Process>>,
    site: Site,
    command: Recipe<Command>,
    ready: Recipe<bool>,
}

impl Server {
    /// Starts a server and waits until it is `ready`.
    ///
    /// `command` is called for every start, and initialises the data if [`Site::is_empty`].
    pub fn start(
        site: Site,
        command: impl Fn(&Site) -> Command + Send + Sync + 'static,
        ready: impl Fn(&Site) -> bool + Send + Sync + 'static,
    ) -> Server {
        let server = Server::spawn(site, command, ready);
        server.wait_ready();
        server
    }

    /// As `start`, without waiting: a member of a cluster is ready only once its peers run.
    pub fn spawn(
        site: Site,
        command: impl Fn(&Site) -> Command + Send + Sync + 'static,
        ready: impl Fn(&Site) -> bool + Send + Sync + 'static,
    ) -> Server {
        let server = Server {
            process: Mutex::new(None),
            site,
            command: Box::new(command),
            ready: Box::new(ready),
        };
        server.respawn();
        server
    }

    /// Waits until it serves. Panics with its log if it exits instead.
    pub fn wait_ready(&self) {
        block_until(&format!("the server at {} is ready", self.addr()), || {
            let status = self.running(|process| process.child().try_wait());
            if let Ok(Some(status)) = status {
                panic!("the server ended with {status}:\n{}", self.log());
            }
            (self.ready)(&self.site)
        });
    }

    /// The address for clients, which restarts keep.
    pub fn addr(&self) -> SocketAddr {
        self.site.addr()
    }

    /// Its folder and user.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.site.log()).unwrap_or_default()).into_owned()
    }

    /// Freezes it. Connections stay open and get no answer.
    pub fn pause(&self) {
        self.running(Process::pause);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.running(Process::resume);
    }

    /// Kills it without warning, and returns once it is gone.
    pub fn kill(&self) {
        *self.process() = None;
    }

    /// Kills it if it runs, and starts it on the data that it had written. Does not wait.
    pub fn respawn(&self) {
        self.kill();
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.site.log())
            .expect("cannot open the server's log");
        let mut command = (self.command)(&self.site);
        command.stdout(log.try_clone().expect("cannot share the log"));
        command.stderr(log);
        *self.process() = Some(Process::spawn_owning(&mut command, self.site.root.path()));
    }

    /// As [`respawn`](Self::respawn), and waits until it is ready.
    pub fn restart(&self) {
        self.respawn();
        self.wait_ready();
    }

    /// Kills it and deletes its data.
    pub fn wipe(&self) {
        self.kill();
        self.site.empty();
    }

    /// As [`restart`](Self::restart), with all data lost.
    pub fn restart_empty(&self) {
        self.wipe();
        self.restart();
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn running<T>(&self, action: impl FnOnce(&mut Process) -> T) -> T {
        action(self.process().as_mut().expect("the server was killed"))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.site).finish()
    }
}

/// A readiness probe: whether the reply to `request` contains `expected` within a second.
pub fn answers(addr: SocketAddr, request: impl AsRef<[u8]>, expected: &str) -> bool {
    let ask = || -> std::io::Result<bool> {
        let mut stream = TcpStream::connect(addr)?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(request.as_ref())?;
        let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
        while !String::from_utf8_lossy(&reply).contains(expected) {
            match stream.read(&mut buffer)? {
                0 => return Ok(false),
                read => reply.extend(&buffer[..read]),
            }
        }
        Ok(true)
    };
    ask().unwrap_or(false)
}

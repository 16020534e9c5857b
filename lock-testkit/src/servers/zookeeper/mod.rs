//! One ZooKeeper server, or an ensemble of three.

mod ensemble;
mod peers;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use ensemble::Ensemble;

use crate::{Deployment, Exceptions, Server, Site, Store, answers, program, skip};

/// `zookeeper://`, on one server.
pub const ZOOKEEPER: Store = Store {
    name: "zookeeper",
    start: || Some(Deployment::new(vec![start(&[])?], url)),
    exceptions: EXCEPTIONS,
    slowness: 5,
};

/// `zookeeper://`, on three servers.
pub const ENSEMBLE: Store = Store {
    name: "zookeeper-ensemble",
    start: || Some(Ensemble::start(&[])?.deployment),
    exceptions: EXCEPTIONS,
    slowness: 10,
};

const TICK: Duration = Duration::from_millis(200);

const EXCEPTIONS: Exceptions = Exceptions {
    min_hold: false,
    tokens_survive_data_loss: false,
    revoked_lease_expires: false,
    silent_when_idle: false,
    longest_lease: longest_session,
    longest_place: longest_session,
    ..Exceptions::NONE
};

fn longest_session(ttl: Duration) -> Duration {
    let timeouts = [4, 10, 30].map(Duration::from_secs);
    let timeout = timeouts.into_iter().find(|&timeout| timeout >= ttl);
    // A follower reports up to half a tick late, and the leader rounds up to a whole one.
    timeout.unwrap_or(Duration::from_secs(60)) + 2 * TICK
}

/// The URL of these servers, with no chroot.
pub fn url(addrs: &[SocketAddr]) -> String {
    let hosts: Vec<_> = addrs.iter().map(SocketAddr::to_string).collect();
    format!("zookeeper://{}", hosts.join(","))
}

/// Starts a server. Each of `settings` is a line of `zoo.cfg`, or a `-D` option for the JVM.
///
/// It does not sync its log, which a killed process does not need. `forceSync=yes` undoes that.
pub fn start(settings: &[&str]) -> Option<Server> {
    start_at(Site::new(), settings)
}

/// As [`start`], for `settings` that name the site's files or further ports.
pub fn start_at(site: Site, settings: &[&str]) -> Option<Server> {
    let server = spawn(site, settings, None)?;
    server.wait_ready();
    Some(server)
}

fn spawn(site: Site, settings: &[&str], member: Option<ensemble::Member>) -> Option<Server> {
    // TLS needs the codec, which Debian's jar does not name.
    let java = Java::with(&["zookeeper", "netty-codec"], "zookeeper")?;
    let (options, lines): (Vec<&str>, Vec<&str>) =
        settings.iter().partition(|line| line.starts_with("-D"));
    let options: Vec<_> = options.into_iter().map(String::from).collect();
    // Of two lines with one name, the later counts.
    let config = format!(
        "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\ntickTime={}\n\
         maxSessionTimeout=60000\nmaxClientCnxns=0\nadmin.enableServer=false\nforceSync=no\n\
         preAllocSize=1024\n4lw.commands.whitelist=*\n{}\n",
        site.dir().display(),
        site.addr().port(),
        TICK.as_millis(),
        lines.join("\n"),
    );
    let config = site.write("zoo.cfg", config);
    let command = move |site: &Site| {
        let mut command = java.command(site);
        command
            .args(&options)
            .arg("-Dzookeeper.jmx.log4j.disable=true");
        command.arg(match &member {
            Some(member) => {
                std::fs::write(site.dir().join("myid"), member.id.to_string())
                    .expect("cannot write myid");
                "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            }
            None => "org.apache.zookeeper.server.ZooKeeperServerMain",
        });
        command.arg(&config);
        command
    };
    Some(Server::spawn(site, command, |site| {
        answers(site.addr(), "srvr", "Mode:")
    }))
}

/// A small JVM, with some of Debian's libraries.
#[derive(Debug)]
pub struct Java {
    program: PathBuf,
    class_path: String,
}

impl Java {
    /// Finds `java` and the `jars`, or skips the test and names the `package` that has them.
    fn with(jars: &[&str], package: &str) -> Option<Java> {
        let program = program("java", "default-jdk-headless")?;
        let jar = |name: &&str| format!("/usr/share/java/{name}.jar");
        let jars: Vec<_> = jars.iter().map(jar).collect();
        if let Some(missing) = jars.iter().find(|jar| !Path::new(jar).is_file()) {
            return skip(missing, package);
        }
        Some(Java {
            program,
            class_path: jars.join(":"),
        })
    }

    /// Java with Curator's libraries.
    pub fn curator() -> Option<Java> {
        let jars = [
            "zookeeper",
            "curator-client",
            "curator-framework",
            "curator-recipes",
            "guava",
            "slf4j-nop",
        ];
        Self::with(&jars, "libcurator-recipes-java")
    }

    /// The command, to which the caller adds a class or a source file.
    pub fn command(&self, site: &Site) -> Command {
        let mut command = site.command(&self.program);
        command.args([
            "-Xmx192m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
        ]);
        command.args(["-cp", &self.class_path]);
        command
    }
}

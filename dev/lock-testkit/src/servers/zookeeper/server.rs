//! The process of one ZooKeeper server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::peers::Peers;
use crate::{Server, Site, answers, program, skip};

pub(super) const TICK: Duration = Duration::from_millis(200);

/// What a member's server keeps.
pub(super) struct Member {
    pub(super) id: usize,
    /// The links must outlive an ensemble whose deployment is taken out of it.
    pub(super) _peers: Arc<Peers>,
}

/// The URL of these servers, with no chroot.
pub fn url(addrs: &[SocketAddr]) -> String {
    let hosts: Vec<_> = addrs.iter().map(SocketAddr::to_string).collect();
    format!("zookeeper://{}", hosts.join(","))
}

pub(super) fn spawn(site: Site, settings: &[&str], member: Option<Member>) -> Option<Server> {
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

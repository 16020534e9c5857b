//! A child process that cannot outlive the test.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::block_until;

/// Its input ends when the test process dies, in whatever way. The kernel sends a hang-up then if
/// a member of the group is paused.
const WATCHDOG: &str = r#"trap '' HUP; read -r _; [ -z "$1" ] || rm -rf -- "$1"; kill -s KILL 0"#;

/// A child that is killed, with its own children, on drop or when this process dies.
#[derive(Debug)]
pub struct Process {
    child: Child,
    watchdog: Child,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Process {
        Process::spawn_owning(command, Path::new(""))
    }

    /// As `spawn`, and removes `folder` if this process dies without running destructors.
    pub(crate) fn spawn_owning(command: &mut Command, folder: &Path) -> Process {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "watchdog"])
            .arg(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("cannot start /bin/sh");
        let group = Pid::from_child(&watchdog).as_raw_nonzero().get();
        let child = command.process_group(group).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Process { child, watchdog }
    }

    /// The child itself, for its pipes and its exit status.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Freezes it and its children, as a long garbage collection would. Sockets stay open.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Signals the child and its descendants, parents first. PostgreSQL's leave the process group.
    fn signal(&mut self, signal: Signal) -> Vec<Pid> {
        // Once it has been waited for, its id may belong to a stranger.
        if !matches!(self.child.try_wait(), Ok(None)) {
            return Vec::new();
        }
        let mut family = vec![Pid::from_child(&self.child)];
        let mut next = 0;
        while let Some(&pid) = family.get(next) {
            let _ = kill_process(pid, signal);
            family.extend(children(pid));
            next += 1;
        }
        family
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Frozen first, so that no parent starts a child after we have listed them.
        let family = self.signal(Signal::STOP);
        for &pid in family.iter().rev() {
            let _ = kill_process(pid, Signal::KILL);
        }
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = self.child.wait();
        let _ = self.watchdog.wait();
        // A restart would find their ports and shared memory still in use.
        block_until("the killed processes are gone", || {
            family.iter().skip(1).all(|&pid| parent(pid).is_none())
        });
    }
}

fn children(of: Pid) -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(move |&pid| parent(pid) == Some(of))
}

/// The parent of a process that is still alive.
fn parent(of: Pid) -> Option<Pid> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", of.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    Pid::from_raw(fields.next()?.parse().ok()?)
}

//! The descendants of this process. It adopts orphans, so no fork or new session hides one.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use super::sys::{self, Pid, Signal};

const POLL: Duration = Duration::from_millis(2);

/// Whether `/proc` is mounted, and numbers processes as this one does.
pub(super) fn is_visible() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*sys::pid().to_string())
}

/// Parents come before their children.
pub(super) fn members() -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(pid) = entry.file_name().to_string_lossy().parse()
            && let Some(parent) = parent(pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut members = children.remove(&sys::pid()).unwrap_or_default();
    let mut next = 0;
    while let Some(member) = members.get(next) {
        members.extend(children.remove(member).unwrap_or_default());
        next += 1;
    }
    members
}

fn parent(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the last parenthesis may hold any bytes.
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

fn send(signals: &[Signal]) {
    for member in members() {
        signals.iter().for_each(|&signal| sys::send(member, signal));
    }
}

fn is_gone() -> bool {
    loop {
        match sys::wait(libc::WNOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return false,
            Err(_) => return true,
        }
    }
}

/// Kills them all, and returns once none is left.
pub(super) fn kill() {
    // A member may fork between the listing and the signal. One of another user cannot be
    // signalled at all, so the pause grows.
    let mut pause = POLL;
    while !is_gone() {
        send(&[libc::SIGKILL]);
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// Asks them all to end, and kills those that are left when `grace` resolves.
pub(super) async fn terminate(grace: impl Future<Output = ()>) {
    // A suspended process acts on SIGTERM only once it runs.
    send(&[libc::SIGTERM, libc::SIGCONT]);
    let gone = async {
        while !is_gone() {
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::select! {
        () = gone => {}
        () = grace => kill(),
    }
}

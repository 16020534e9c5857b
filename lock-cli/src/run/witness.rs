//! Tells a signal that went to the whole job from one that went to the front alone.
//!
//! The kernel does not say which it was. So an idle child stays in the job with every signal blocked,
//! and what is pending there went to the group. Linux signals a group's newest member first.

use std::{fs, io};

use super::sys::{self, Pid, Signal};

pub(super) struct Witness {
    pid: Pid,
    /// The signals that earlier witnesses got, and that nobody has asked about.
    seen: u64,
}

impl Witness {
    /// The process must have only one thread, which blocks every signal.
    pub(super) fn start() -> io::Result<Self> {
        let front = sys::pid();
        if let Some(pid) = sys::fork()? {
            return Ok(Self { pid, seen: 0 });
        }
        sys::rename(c"lock-witness");
        sys::give_up_pipes();
        let dies_too = sys::die_with_parent().is_ok();
        while dies_too && std::os::unix::process::parent_id().cast_signed() == front {
            std::thread::park();
        }
        std::process::exit(0)
    }

    /// Whether it got the signal too, since this was last asked.
    pub(super) fn saw(&mut self, signal: Signal) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let pending = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        let (seen, bit) = (self.seen | pending.unwrap_or(0), 1 << (signal - 1));
        if pending > Some(0)
            && let Ok(next) = Self::start()
        {
            std::mem::replace(self, next).stop();
        }
        self.seen = seen & !bit;
        seen & bit != 0
    }

    pub(super) fn stop(self) {
        sys::kill_child(self.pid);
    }
}

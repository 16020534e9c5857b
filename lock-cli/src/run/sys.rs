//! The calls on processes and signals that the standard library lacks.

#![allow(unsafe_code, reason = "fork and signal masks have no safe interface")]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{io, mem, ptr};

pub(super) type Pid = libc::pid_t;
pub(super) type Signal = libc::c_int;

/// A set of blocked signals.
#[derive(Clone, Copy)]
pub(super) struct Mask(libc::sigset_t);

impl Mask {
    fn all() -> Self {
        // SAFETY: a set is plain data, and the call writes only to it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigfillset(&mut set);
            Self(set)
        }
    }

    /// Makes it this thread's mask, and returns the one before.
    fn install(self) -> Self {
        let mut before = self;
        // SAFETY: both pointers are to valid sets.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, &mut before.0) };
        before
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

pub(super) fn pid() -> Pid {
    std::process::id().cast_signed()
}

/// Blocks every signal, in threads and children started later too. Returns the mask before.
pub(super) fn block_signals() -> Mask {
    // SAFETY: installs no handler. While SIGCHLD is ignored, exit statuses are thrown away.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    Mask::all().install()
}

/// Waits for a signal. Returns it and its sender, which is `None` for the kernel.
pub(super) fn next_signal() -> (Signal, Option<Pid>) {
    loop {
        // SAFETY: `info` is plain data that the call fills in, with a sender unless the kernel sent it.
        unsafe {
            let mut info = mem::zeroed();
            if let Ok(signal) = checked(libc::sigwaitinfo(&Mask::all().0, &mut info)) {
                return (signal, (info.si_code <= 0).then(|| info.si_pid()));
            }
        }
    }
}

/// Whether the signal is ignored, as SIGHUP is under `nohup`.
pub(super) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: only reads the disposition, into plain data.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Lets the signal do to this process what it does by default, but for dumping core.
pub(super) fn submit_to(signal: Signal) {
    let mut others = Mask::all();
    // SAFETY: installs no handler, and the only pointer is to a valid set.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigdelset(&mut others.0, signal);
        libc::raise(signal);
    }
    others.install().install();
}

/// Sends a signal. A process that has ended meanwhile is no error.
pub(super) fn send(pid: Pid, signal: Signal) {
    // SAFETY: takes no pointers.
    unsafe { libc::kill(pid, signal) };
}

/// Sends a signal to the main thread. Unlike [`send`], it is not merged with the same signal from
/// the terminal if that is still pending, so the receiver learns of this sender.
pub(super) fn send_to_main_thread(pid: Pid, signal: Signal) {
    // SAFETY: takes no pointers.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal) };
}

/// Returns the child's id in the parent. The process must have only one thread.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no lock that another thread holds.
    let child = checked(unsafe { libc::fork() })?;
    Ok((child != 0).then_some(child))
}

/// Makes this process the parent of any descendant whose parent ends.
pub(super) fn adopt_orphans() -> io::Result<()> {
    // SAFETY: takes no pointers.
    checked(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) }).map(drop)
}

/// Leaves the job and the terminal. It cannot fail in a forked child, which leads no group.
pub(super) fn leave_session() {
    // SAFETY: takes no pointers.
    unsafe { libc::setsid() };
}

pub(super) fn leads_session() -> bool {
    // SAFETY: takes no pointers.
    pid() == unsafe { libc::getsid(0) }
}

/// Names the process in `ps`, and to `killall`.
pub(super) fn rename(name: &std::ffi::CStr) {
    // SAFETY: the name is terminated, and the call copies it.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Lets go of standard input and output, so that a pipe closes when the command closes it.
pub(super) fn give_up_pipes() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            // SAFETY: the standard streams stay open, on another file.
            unsafe { libc::dup2(null.as_raw_fd(), stream) };
        }
    }
}

/// The next change of any child; `None` if `WNOHANG` found none. An error means no children.
pub(super) fn wait(options: libc::c_int) -> io::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: the pointer is to a valid integer.
    let child = checked(unsafe { libc::waitpid(-1, &mut status, options) })?;
    Ok((child != 0).then(|| (child, ExitStatus::from_raw(status))))
}

/// Kills a child and waits for it, unless it has been waited for and its id may be another's.
pub(super) fn kill_child(child: Pid) {
    // SAFETY: a null pointer asks for no status.
    let wait = |options| unsafe { libc::waitpid(child, ptr::null_mut(), options) };
    if wait(libc::WNOHANG) == 0 {
        send(child, libc::SIGKILL);
        wait(0);
    }
}

/// Has the kernel kill this process when the thread that started it ends.
pub(super) fn die_with_parent() -> io::Result<()> {
    // SAFETY: takes no pointers.
    checked(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })
        .map(drop)
}

/// Starts the command with `mask`. The kernel kills it if the calling thread ends.
pub(super) fn spawn(command: &mut Command, mask: Mask) -> io::Result<Pid> {
    let prepare = move || {
        die_with_parent()?;
        mask.install();
        Ok(())
    };
    // SAFETY: `prepare` makes two system calls, and neither allocates nor locks.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok(child.id().cast_signed())
}

//! The process that holds the lease and is the command's parent.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use clap::ArgMatches;
use lock_core::__private::{self, Found, Run, waive_min_hold};
use lock_core::Lease;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::relay::{Relayed, suspends};
use super::sys::{self, Mask, Pid, Signal};
use super::waiting::Acquired;
use super::{family, waiting};
use crate::failure::Failure;
use crate::{args, text};

/// How long the children of an interrupted command get to end, while the lease is still good.
const INTERRUPTED_GRACE: Duration = Duration::from_secs(5);

enum Ending {
    Status(u8),
    Signal(Signal),
}

struct Keeper<'a> {
    args: &'a ArgMatches,
    front: Pid,
    link: UnixStream,
    inherited: Mask,
    /// Whether the command has been told to end, by us or with its whole job.
    was_told_to_end: bool,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn keep(
    args: &ArgMatches,
    front: Pid,
    link: std::os::unix::net::UnixStream,
    inherited: Mask,
) -> Result<u8, Failure> {
    // So that `killall -9 lockctl` leaves someone to stop the command's children.
    sys::rename(c"lock-keeper");
    link.set_nonblocking(true)?;
    let link = UnixStream::from_std(link)?;
    let mut keeper = Keeper {
        args,
        front,
        link,
        inherited,
        was_told_to_end: false,
    };
    let (status, signal) = match keeper.lock_and_run().await {
        Ok(Ending::Status(status)) => (status, 0),
        Ok(Ending::Signal(signal)) => (128 + signal as u8, signal as u8),
        Err(failure) => (failure.report(), 0),
    };
    // The front may have been killed. If it has stopped with the command, it must run in order to end.
    if keeper.link.write_u8(signal).await.is_ok() {
        sys::send_to_main_thread(front, libc::SIGCONT);
    }
    Ok(status)
}

impl Keeper<'_> {
    async fn lock_and_run(&mut self) -> Result<Ending, Failure> {
        sys::adopt_orphans()?;
        let (args, front) = (self.args, self.front);
        let (locker, wait) = match self
            .unless_interrupted(|| waiting::connect(args, front))
            .await
        {
            Ok(connected) => connected?,
            Err(signal) => return Ok(Ending::Signal(signal)),
        };
        let ending = match self
            .unless_interrupted(|| waiting::acquire(&locker, args, wait))
            .await
        {
            Ok(Ok(Acquired::Found(Found::Run(run)))) => return self.run_once(run).await,
            Ok(Ok(Acquired::Found(Found::Earlier(earlier)))) => {
                let key: &String = args::required(args, "KEY");
                let skip = |()| {
                    text::note(&format!(
                        "skipped: the command has already succeeded under key {key:?}"
                    ));
                    Ending::Status(0)
                };
                earlier.value().map(skip).map_err(Failure::from)
            }
            Ok(Ok(Acquired::Guard(guard))) => {
                let ending = async { self.supervise(self.start(&guard)?, &guard).await }.await;
                if let (Err(error), Ok(_)) = (guard.release().await, &ending) {
                    text::note(&format!("the command has ended, but {error}"));
                }
                return ending;
            }
            Ok(Err(error)) => Err(error.into()),
            Err(signal) => Ok(Ending::Signal(signal)),
        };
        // It waits a round trip for the abandoned ticket to leave the store's queue. A run that was
        // noted and has not started must be cleared before that.
        let grace = Duration::from_secs(2 * u64::from(args.contains_id("remember")));
        locker.shutdown(grace).await;
        ending
    }

    async fn run_once(&mut self, run: Run) -> Result<Ending, Failure> {
        use __private::Ending::{Failed, Unknown};
        let lease = run.lease();
        let command = self.start(&lease);
        let has_started = command.is_ok();
        let ending = async { self.supervise(command?, &lease).await }.await;
        let result = match &ending {
            Ok(Ending::Status(0)) => __private::Ending::value(&()),
            // A shell says so that a signal has killed a step of its script.
            Ok(Ending::Status(129..=192)) => Unknown,
            Ok(Ending::Status(_)) if !self.was_told_to_end => Failed,
            Err(_) if !has_started => Failed,
            _ => Unknown,
        };
        if let (Err(error), Ok(_)) = (run.end(result).await, &ending) {
            text::note(&format!(
                "the command has ended, and counts as interrupted until the store hears of that: {error}"
            ));
        }
        ending
    }

    /// The next signal that the front got. Its death counts as SIGKILL.
    async fn relayed(&mut self) -> Relayed {
        let killed = libc::SIGKILL as u8;
        self.link.read_u8().await.unwrap_or(killed).into()
    }

    /// Does `work` before there is a command, so signals have their default effects.
    ///
    /// A suspension drops the work, and it starts afresh later. Otherwise the key could be granted to
    /// a job that nobody resumes.
    async fn unless_interrupted<T>(&mut self, work: impl AsyncFn() -> T) -> Result<T, Signal> {
        loop {
            let signal = tokio::select! {
                biased;
                signal = self.interruption() => signal,
                done = work() => return Ok(done),
            };
            if !suspends(signal) {
                return Err(signal);
            }
            sys::send_to_main_thread(self.front, signal);
            loop {
                match self.relayed().await.signal {
                    libc::SIGCONT => break,
                    signal if interrupts(signal) && !suspends(signal) => return Err(signal),
                    _ => {}
                }
            }
        }
    }

    async fn interruption(&mut self) -> Signal {
        loop {
            let signal = self.relayed().await.signal;
            if interrupts(signal) {
                return signal;
            }
        }
    }

    fn start(&self, lease: &Lease) -> Result<Pid, Failure> {
        self.spawn(lease).inspect_err(|_| waive_min_hold(lease))
    }

    fn spawn(&self, lease: &Lease) -> Result<Pid, Failure> {
        let mut words = self
            .args
            .get_many::<OsString>("COMMAND")
            .into_iter()
            .flatten();
        let program = words.next().expect("the parser requires a command");
        let mut command = Command::new(program);
        command.args(words);
        command.env("LOCK_KEY", lease.key().as_str());
        command.env("LOCK_TOKEN", lease.token().to_string());
        match lease.interrupted() {
            true => command.env("LOCK_INTERRUPTED", "1"),
            false => command.env_remove("LOCK_INTERRUPTED"),
        };
        lease.check()?;
        let pid = sys::spawn(&mut command, self.inherited).map_err(|error| {
            let status = if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            };
            Failure::new(status, format!("cannot run {program:?}: {error}"))
        })?;
        sys::leave_session();
        sys::give_up_pipes();
        Ok(pid)
    }

    /// Waits for the command. Unless it ends of its own accord, none of its children is left on return.
    async fn supervise(&mut self, command: Pid, lease: &Lease) -> Result<Ending, Failure> {
        let mut changes = changes_of(command);
        let grace = grace_after_loss(*args::required(self.args, "ttl"));
        let mut interrupted = false;
        let status = loop {
            tokio::select! {
                biased;
                Some(status) = changes.recv() => {
                    // The shell sees only the front, which therefore stops and goes on with the command.
                    if let Some(signal) = status.stopped_signal() {
                        sys::send_to_main_thread(self.front, signal);
                    } else if status.continued() {
                        sys::send_to_main_thread(self.front, libc::SIGCONT);
                    } else {
                        break status;
                    }
                }
                () = lease.lost() => {
                    family::terminate(sleep(grace)).await;
                    return Err(lease.check().expect_err("a lost lease is never revived").into());
                }
                Relayed { signal, whole_job } = self.relayed() => {
                    if signal == libc::SIGKILL {
                        family::kill();
                        return Ok(Ending::Signal(signal));
                    }
                    self.was_told_to_end |= asks_to_end(signal);
                    if !whole_job {
                        interrupted |= asks_to_end(signal);
                        sys::send(command, signal);
                    }
                }
            }
        };
        if interrupted || status.signal().is_some() {
            // A shell that is told to end leaves its current child running.
            family::terminate(async {
                let lost = async {
                    lease.lost().await;
                    sleep(grace).await;
                };
                let _ = tokio::time::timeout(INTERRUPTED_GRACE, lost).await;
            })
            .await;
        }
        let code = status.code().unwrap_or_default() as u8;
        Ok(status.signal().map_or(Ending::Status(code), Ending::Signal))
    }
}

/// Whether the signal would end or suspend a process that does not handle it.
fn interrupts(signal: Signal) -> bool {
    !matches!(signal, libc::SIGCONT | libc::SIGURG | libc::SIGWINCH) && !sys::is_ignored(signal)
}

fn asks_to_end(signal: Signal) -> bool {
    matches!(
        signal,
        libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM
    ) && !sys::is_ignored(signal)
}

/// A loss is known at least min(ttl/10, 1 s) before the store can grant the key to another. Half
/// of that is the command's, and half is for SIGKILL to take effect.
fn grace_after_loss(ttl: Duration) -> Duration {
    (ttl / 10).min(Duration::from_secs(1)) / 2
}

/// Reports when the command stops, goes on or ends. It also reaps the orphans adopted meanwhile.
fn changes_of(command: Pid) -> mpsc::UnboundedReceiver<ExitStatus> {
    let (report, changes) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        while let Ok(Some((child, status))) = sys::wait(libc::WUNTRACED | libc::WCONTINUED) {
            if child == command && report.send(status).is_err() {
                break;
            }
        }
    });
    changes
}

//! The process that the user started, which stands in for the command.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::family;
use super::relay::{Relayed, suspends};
use super::sys::{self, Pid, Signal};
use super::witness::Witness;
use crate::failure::{Failure, LOST};

pub(super) fn stand_in(keeper: Pid, link: UnixStream, mut witness: Witness) -> Result<u8, Failure> {
    sys::give_up_pipes();
    loop {
        let (signal, sender) = sys::next_signal();
        if signal == libc::SIGCHLD {
            while let Ok(Some((child, status))) = sys::wait(libc::WNOHANG) {
                if child == keeper {
                    witness.stop();
                    return end(status, link);
                }
            }
        } else if sender == Some(keeper) {
            if suspends(signal) {
                sys::submit_to(signal);
                // A job that has no shell to resume it is not stopped at all, and gets no SIGCONT.
                relay(&link, libc::SIGCONT, true);
            }
        } else if sender != Some(sys::pid()) {
            let witnessed = witness.saw(signal);
            let whole_job = match sender {
                // The command's own `kill 0`. An outsider's `pkill` may have hit the witness by name.
                Some(sender) => witnessed && family::members().contains(&sender),
                // The terminal signals the whole job, but a hang-up goes to the session's leader.
                None if matches!(signal, libc::SIGHUP | libc::SIGCONT) => !sys::leads_session(),
                None => {
                    suspends(signal)
                        || matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH)
                }
            };
            relay(&link, signal, whole_job);
        }
    }
}

fn relay(mut link: &UnixStream, signal: Signal, whole_job: bool) {
    // If the keeper has gone, SIGCHLD follows.
    let _ = link.write_all(&[Relayed { signal, whole_job }.into()]);
}

fn end(keeper: ExitStatus, mut link: UnixStream) -> Result<u8, Failure> {
    let mut last_word = [0];
    let (Ok(()), Some(status)) = (link.read_exact(&mut last_word), keeper.code()) else {
        family::kill();
        let cause = keeper
            .signal()
            .map_or("failed".into(), |signal| format!("got signal {signal}"));
        let message =
            format!("the process that renews the lease {cause}, so the command was killed");
        return Err(Failure::new(LOST, message));
    };
    if let [signal @ 1..=u8::MAX] = last_word {
        // A shell leaves a loop on Ctrl-C only if its child died of the signal.
        sys::submit_to(signal.into());
    }
    Ok(status as u8)
}

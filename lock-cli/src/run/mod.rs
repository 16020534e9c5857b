//! `lockctl run`, which is two processes above the command.
//!
//! The *front* is the one that the user started. It stands in for the command: it passes signals
//! on, and stops and ends as the command does. Its child, the *keeper*, holds the lease and is the
//! command's parent. The command stays in the front's process group, so the terminal treats it as
//! part of the job. The keeper leaves the session, so the lease is renewed while the job is
//! suspended. Each of the two kills the command and its children if the other dies.

mod family;
mod front;
mod keeper;
mod relay;
mod sys;
mod waiting;
mod witness;

use std::os::unix::net::UnixStream;

use clap::ArgMatches;

use crate::failure::{CONFIG, Failure};

pub(crate) fn run(args: &ArgMatches) -> Result<u8, Failure> {
    if !family::is_visible() {
        let message =
            "without /proc the command could not be stopped: mount it in this PID namespace";
        return Err(Failure::new(CONFIG, message));
    }
    let front = sys::pid();
    let inherited = sys::block_signals();
    let witness = witness::Witness::start()?;
    let (front_end, keeper_end) = UnixStream::pair()?;
    sys::adopt_orphans()?;
    // Nothing has started a thread yet.
    match sys::fork()? {
        Some(keeper) => {
            drop(keeper_end);
            front::stand_in(keeper, front_end, witness)
        }
        None => {
            drop(front_end);
            keeper::keep(args, front, keeper_end, inherited)
        }
    }
}

//! `lockctl`: runs commands under a lock, and lists, revokes and checks locks.

mod args;
mod doctor;
mod failure;
mod forget;
mod list;
mod outages;
mod revoke;
#[cfg(target_os = "linux")]
mod run;
mod text;
mod watch;

use std::process::ExitCode;

use clap::ArgMatches;
use clap_complete::Shell;

use failure::Failure;

fn main() -> ExitCode {
    ExitCode::from(dispatch(&args::parse()).unwrap_or_else(Failure::report))
}

fn dispatch(matches: &ArgMatches) -> Result<u8, Failure> {
    match matches.subcommand() {
        #[cfg(target_os = "linux")]
        Some(("run", args)) => return run::run(args),
        Some(("list", args)) => list::list(args),
        Some(("watch", args)) => watch::watch(args),
        Some(("revoke", args)) => revoke::revoke(args),
        Some(("forget", args)) => forget::forget(args),
        Some(("doctor", args)) => doctor::doctor(args),
        Some(("completions", args)) => completions(*args::required(args, "SHELL")),
        _ => Err(Failure::new(failure::CONFIG, "`run` needs Linux")),
    }?;
    Ok(0)
}

fn completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::command(), "lockctl", &mut script);
    Ok(text::print(script)?)
}

//! Waiting for the key.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use clap::ArgMatches;
use lock_core::__private::{Found, WAIT_FOR_RESULT, begin, default_wait, keep_connecting};
use lock_core::{Guard, LockError, LockRequest, Locker};

use super::sys::Pid;
use crate::outages;
use crate::{args, text};

/// Most requests are granted sooner, and need no listing.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const NEXT_LOOK: Duration = Duration::from_secs(5);

/// Connects as part of the wait, and returns what is left of it too.
pub(super) async fn connect(
    args: &ArgMatches,
    front: Pid,
) -> Result<(Locker, Duration), LockError> {
    outages::print_from_now_on();
    let mut store = args::store(args).between_processes();
    if std::env::var_os("LOCK_OWNER").is_none_or(|owner| owner.to_string_lossy().trim().is_empty())
    {
        // The process to signal is the front, not this one.
        store = store.owner(format!("{}:{front}", gethostname::gethostname().display()));
    }
    let wait = args.get_one("wait").copied();
    let wait = wait.or(args.contains_id("remember").then_some(WAIT_FOR_RESULT));
    let wait = wait.unwrap_or(default_wait(args.get_one("min-hold").copied()));
    let started = Instant::now();
    let locker = keep_connecting(wait, &store, || store.clone().connect()).await?;
    // In whole seconds, so that after a quick connection a message shows the wait that was given.
    Ok((
        locker,
        wait.saturating_sub(Duration::from_secs(started.elapsed().as_secs())),
    ))
}

/// What the wait has brought.
pub(super) enum Acquired {
    Guard(Guard),
    /// With `--remember`.
    Found(Found),
}

pub(super) async fn acquire(
    locker: &Locker,
    args: &ArgMatches,
    wait: Duration,
) -> Result<Acquired, LockError> {
    let key: &String = args::required(args, "KEY");
    let request = request(locker.lock(key.as_str()).wait(wait), args);
    let acquired = async {
        Ok(match args.get_one("remember") {
            Some(&time) => Acquired::Found(begin(request, time, Some("lockctl run".into())).await?),
            None => Acquired::Guard(request.acquire().await?),
        })
    };
    tokio::select! {
        acquired = acquired => acquired,
        never = show_holders(locker, key), if io::stderr().is_terminal() => match never {},
    }
}

fn request(mut request: LockRequest, args: &ArgMatches) -> LockRequest {
    if let Some(&min_hold) = args.get_one("min-hold") {
        request = request.min_hold(min_hold);
    }
    if let Some(&max_hold) = args.get_one("max-hold") {
        request = request.max_hold(max_hold);
    }
    if let Some(&permits) = args.get_one("permits") {
        request = request.permits(permits);
    }
    if args.get_flag("shared") {
        request = request.shared();
    }
    if args.get_flag("rerun") {
        request = request.rerun();
    }
    request.ttl(*args::required(args, "ttl"))
}

/// Says who holds the key, and again whenever that has changed.
async fn show_holders(locker: &Locker, key: &str) -> Infallible {
    let mut shown = String::new();
    tokio::time::sleep(FIRST_LOOK).await;
    loop {
        // The wait itself reports an outage.
        let holders = locker.holders(key).await.unwrap_or_default();
        let owners = Vec::from_iter(holders.iter().map(|holder| text::escaped(&holder.owner)));
        let mut message = format!("waiting for key {key:?}");
        if !owners.is_empty() {
            message = format!("{message}, held by {}", owners.join(", "));
        }
        if message != shown {
            text::note(&message);
            shown = message;
        }
        tokio::time::sleep(NEXT_LOOK).await;
    }
}

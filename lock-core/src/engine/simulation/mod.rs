//! The engine and the compare-and-swap driver on a paused clock, with a simulated network and server.
//!
//! `SEED=n` runs one schedule of faults and prints its trace. `SEED=a..b` runs many.

mod client;
mod faults;
mod network;
mod overload;
mod referee;
#[cfg(feature = "remember")]
mod runs;
mod server;
mod stores;

use std::ops::Range;
use std::time::Duration;

use tokio::runtime::Builder;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(work)
}

fn seeds(by_default: u64) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("SEED is `n` or `a..b`");
    match std::env::var("SEED") {
        Ok(text) => match text.split_once("..") {
            Some((first, end)) => number(first)..number(end),
            None => number(&text)..number(&text) + 1,
        },
        Err(_) => 0..by_default,
    }
}

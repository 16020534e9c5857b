//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

/// Starts the servers, runs this lock and its peers in turns, and prints a Markdown table.
#[derive(Debug, Parser)]
pub(crate) struct Options {
    /// Runs only these rows. `redis` stands for every `redis-…`
    pub(crate) rows: Vec<String>,
    /// Rounds for each contender. The slow rows run at most 3
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,
    /// Seconds in a round. `redis-hot` runs 3 times as long, `redis-held` 5 times, `redis-million` 180 times, and a freeze 10 or 60 times
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub(crate) seconds: Duration,
    /// Adds 1 ms to each round trip
    #[arg(long)]
    pub(crate) delay: bool,
    /// Writes the wait times of `redis-hot` to this SVG file
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
    /// Neither builds nor runs rslock and distributed-lock
    #[arg(long)]
    pub(crate) no_crates: bool,
    /// Divides the numbers of held locks, keys and waiters, for a test of the benchmark itself
    #[arg(long, hide = true, default_value_t = 1)]
    pub(crate) shrink: usize,
    #[arg(long, hide = true, num_args = 2)]
    pub(crate) client: Vec<String>,
}

impl Options {
    pub(crate) fn selects(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|filter| matches(filter, row))
    }
}

pub(crate) fn matches(filter: &str, row: &str) -> bool {
    row == filter || row.split('-').next() == Some(filter)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.01..=600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number from 0.01 to 600"),
    }
}

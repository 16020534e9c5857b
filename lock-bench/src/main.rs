//! Compares the lock with other libraries, in one run. `docs/performance.md` has the method.

mod chart;
mod child;
mod client;
mod contenders;
mod machine;
mod recovery;
mod relay;
mod rows;
mod stats;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

/// Starts the servers, runs this lock and its peers in turns, and prints a Markdown table.
#[derive(Debug, Parser)]
struct Options {
    /// Runs only these rows. `redis` stands for every `redis-…`
    rows: Vec<String>,
    /// Rounds for each contender. The slow rows run at most 3
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Seconds in a round. `redis-hot` runs 3 times as long, `redis-held` 5 times, and a freeze 10 or 60 times
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Adds 1 ms to each round trip
    #[arg(long)]
    delay: bool,
    /// Writes the wait times of `redis-hot` to this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Neither builds nor runs rslock and distributed-lock
    #[arg(long)]
    no_crates: bool,
    /// Divides the numbers of held locks, keys and waiters, for a test of the benchmark itself
    #[arg(long, hide = true, default_value_t = 1)]
    shrink: usize,
    #[arg(long, hide = true, num_args = 2)]
    client: Vec<String>,
}

impl Options {
    fn selects(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|filter| matches(filter, row))
    }
}

fn matches(filter: &str, row: &str) -> bool {
    row == filter || row.split('-').next() == Some(filter)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.01..=600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number from 0.01 to 600"),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let [name, url] = &options.client[..] {
        contenders::serve(name, url);
        return ExitCode::SUCCESS;
    }
    let refuse = |reason: String| {
        Options::command()
            .error(ErrorKind::InvalidValue, reason)
            .exit()
    };
    let names = rows::ROWS.iter().map(|&(name, _)| name);
    let names: Vec<_> = names
        .chain(recovery::ROWS.iter().map(|row| row.0))
        .collect();
    for filter in &options.rows {
        if !names.iter().any(|row| matches(filter, row)) {
            refuse(format!(
                "no row is called {filter:?}; there are {}",
                names.join(", ")
            ));
        }
    }
    if options.chart.is_some() && !options.selects("redis-hot") {
        refuse("--chart needs the row redis-hot".into());
    }

    let (start, mut status) = (Instant::now(), ExitCode::SUCCESS);
    println!("{}\n\n{}", machine::describe(&options), table::HEAD);
    let selected = rows::ROWS.iter().filter(|(name, _)| options.selects(name));
    let one_by_one = selected.map(|&(name, row)| (name, row(&options)));
    let together = std::iter::once(&options).flat_map(recovery::run);
    for (name, lines) in one_by_one.chain(together) {
        match lines {
            Some(lines) => lines
                .iter()
                .for_each(|line| println!("| `{name}` | {line} |")),
            None => {
                println!("| `{name}` | | | | | | not run: a program is missing |");
                status = ExitCode::FAILURE;
            }
        }
    }
    eprintln!("took {} s", start.elapsed().as_secs());
    status
}

//! The fault checker: client processes lock a few hot keys while seeded faults strike them, their
//! network and the servers. Their history is then checked against the promises.

mod broken;
mod clients;
mod database;
mod faults;
mod history;
mod kind;
mod load;
mod orders;
mod redis_groups;
mod report;
mod resource;
mod run;
mod runs;
mod servers;
mod subscriber;
mod targets;
mod timeline;
mod verdict;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};

use self::broken::Flaw;
use self::kind::Kind;
use self::orders::Counters;
use self::report::Report;
use self::run::Run;
use self::targets::TARGETS;
use self::verdict::{Violation, second_holders};

/// With less than this, a pass means nothing.
const LEAST_GRANTS: usize = 100;
const LEAST_WRITES: usize = 20;
const LEAST_FAULTS: usize = 6;

/// Starts a store's servers, strikes them and their clients with faults, and checks the lock's promises.
///
/// Exit status: 0 passed, 1 a promise was broken, 2 bad usage, 3 too little happened to tell.
#[derive(Debug, Parser)]
#[command(name = "checker")]
pub struct Checker {
    /// The store, and how it is deployed.
    #[arg(long, default_value = "redis", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.iter().map(|target| target.name)))]
    store: String,
    /// Decides the faults and the clients' choices. The timing differs from run to run.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long to go on starting storms. A freeze of the store follows each minute of them, and the last.
    #[arg(long, default_value_t = 20)]
    seconds: u32,
    /// Calls a second in the background, half of them on one key and half on a key each.
    #[arg(long, value_name = "RATE", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u32).range(10..=10_000))]
    load: u32,
    /// The leases' ttl. Holders outlast a grace only if it is over 5 [default: the store's shortest].
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=10))]
    ttl: Option<u64>,
    /// Strikes with only these kinds of fault [default: all that the store can have].
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    faults: Vec<Kind>,
    /// Where the counters are that exclusive holders raise.
    #[arg(
        long,
        value_name = "PLACE",
        default_value = "checker",
        conflicts_with = "broken"
    )]
    counters: Counters,
    /// Checks a deliberately wrong Redis lock in place of ours.
    #[arg(long, value_name = "NAME")]
    broken: Option<Flaw>,
    /// Has every other client run from this checker of another release, as in a rolling deploy.
    #[arg(long, value_name = "PROGRAM", conflicts_with = "broken")]
    beside: Option<PathBuf>,
    /// Writes the HTML timeline here, even after a pass [default: in the temporary folder, after a failure].
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    #[arg(long, hide = true)]
    client: Option<String>,
}

impl Checker {
    /// Runs, and prints a summary line last.
    pub fn run(self) -> ExitCode {
        if let Some(orders) = &self.client {
            workload::run(serde_json::from_str(orders).expect("the checker wrote the orders"));
        }
        let target = TARGETS
            .iter()
            .find(|target| target.name.eq_ignore_ascii_case(&self.store));
        let mut target = *target.expect("clap has checked the name");
        target.ttl = self.ttl.map_or(target.ttl, Duration::from_secs);
        let mut flaw = self.broken;
        if flaw.take_if(|flaw| *flaw == Flaw::NoGrace).is_some() {
            target.options = "?best_effort=true";
        }
        let fences_results = flaw.take_if(|flaw| *flaw == Flaw::UnfencedResult).is_none();
        if self.broken.is_some() && target.name != "redis" {
            let message = "the broken locks run on --store redis";
            Self::command()
                .error(ErrorKind::ArgumentConflict, message)
                .exit();
        }
        let Some(mut run) = Run::start(
            target,
            self.seed,
            self.load,
            flaw,
            self.counters,
            fences_results,
            self.beside.as_deref(),
        ) else {
            println!(
                "INCONCLUSIVE store={}: its servers are not installed",
                target.name
            );
            return ExitCode::from(3);
        };
        let (mut kinds, mut least_faults) = (self.faults.clone(), 1);
        if kinds.is_empty() {
            (kinds, least_faults) = (Kind::value_variants().to_vec(), LEAST_FAULTS);
            kinds.retain(|&kind| self.broken.is_none_or(|flaw| flaw.faces(kind)));
        }
        let time = Duration::from_secs(self.seconds.into());
        let violation = run.check(time, &kinds).err();

        let history = run.history.lock().unwrap();
        let report = Report {
            history: &history,
            began: run.began,
        };
        let (grants, writes, faults) =
            (history.grants(), history.writes.len(), history.faults.len());
        let (word, status) = match violation {
            Some(_) => ("FAILED", 1),
            None if grants < LEAST_GRANTS || writes < LEAST_WRITES || faults < least_faults => {
                println!(
                    "too little happened: a pass needs {LEAST_GRANTS} grants, {LEAST_WRITES} writes and {least_faults} faults"
                );
                ("INCONCLUSIVE", 3)
            }
            None => ("PASSED", 0),
        };
        let summary = format!(
            "{word} store={} seed={} faults={faults} grants={grants} load_grants={} writes={writes} fenced_out={} runs={} values={} exempt={} slowest_recovery={:.1}s violations={}",
            target.name,
            self.seed,
            history.load().count(),
            history.refused_writes,
            history.runs.len(),
            history.values.len(),
            violation
                .as_ref()
                .map_or_else(|| second_holders(&history), |_| 0),
            run.slowest_recovery.as_secs_f64(),
            violation.iter().count(),
        );
        let details = violation
            .as_ref()
            .map(|violation| report.violation(violation) + "\n");
        let details = details.unwrap_or_default();
        print!("{}\n{details}", report.tally(run.lease));
        self.write_timeline(report, violation.as_ref(), &(details + &summary));
        println!("{summary}");
        ExitCode::from(status)
    }

    fn write_timeline(&self, report: Report<'_>, violation: Option<&Violation>, text: &str) {
        let default = |_| {
            std::env::temp_dir().join(format!(
                "checker-{}-{}.html",
                self.store,
                std::process::id()
            ))
        };
        let Some(path) = self.timeline.clone().or(violation.map(default)) else {
            return;
        };
        let last_fault = report.history.faults.last().map(|fault| fault.until);
        let focus = violation.map(|violation| violation.at).or(last_fault);
        let end = focus.unwrap_or_default() + Duration::from_secs(1);
        let marked = violation.map_or(&[][..], |violation| &violation.holds);
        match std::fs::write(&path, timeline::page(report, text, end, marked)) {
            Ok(()) => println!("timeline: {}", path.display()),
            Err(error) => eprintln!("cannot write {}: {error}", path.display()),
        }
    }
}

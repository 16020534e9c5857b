//! `lockctl doctor`.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use clap::ArgMatches;
use lock_core::__private::{Warning, address, diagnose, namespace};
use lock_core::{LockError, Locker};

use crate::failure::Failure;
use crate::{args, text};

const SAMPLES: usize = 5;

/// In seconds. Some stores tell the time in whole seconds, so less may be rounding.
const TOLERATED_SKEW: f64 = 1.5;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn doctor(args: &ArgMatches) -> Result<(), Failure> {
    let locker = args::store(args).connect().await?;
    line("store", address(&locker))?;
    line(
        "namespace",
        &match namespace(&locker) {
            "" => "none: it is set but empty, and excludes nobody who leaves it unset".into(),
            namespace => format!("{namespace:?}"),
        },
    )?;
    // The findings may explain a test lock that fails, so they are shown in either case.
    let tested = round_trip(&locker).await;
    if let Ok(round_trip) = tested {
        line("test lock", "taken and released")?;
        line("round trip", &format!("{round_trip:.2?}"))?;
    }
    let mut diagnosis = diagnose(&locker).await?;
    if let Some(server) = &diagnosis.server {
        line("server", server)?;
    }
    if let Some(skew) = diagnosis.clock_skew {
        line("clock skew", &format!("{skew:+.3}s"))?;
        diagnosis.warnings.extend(skew_warning(skew));
    }
    if let Some(loss) = &diagnosis.loses_results {
        line("results", &format!("not safe to `remember` here: {loss}"))?;
    }
    for warning in &diagnosis.warnings {
        text::print("\n")?;
        line("warning", &warning.problem)?;
        line("fix", &warning.fix)?;
    }
    tested?;
    if diagnosis.warnings.is_empty() {
        let scope = diagnosis.loses_results.map_or("", |_| " about locks");
        text::print(format!("\nno warnings{scope}\n"))?;
    }
    Ok(())
}

/// Takes and releases a key that nobody else uses. Returns the median time of one such step.
async fn round_trip(locker: &Locker) -> Result<Duration, LockError> {
    let key = format!("lockctl-doctor:{:016x}", RandomState::new().hash_one(()));
    let mut samples = [Duration::ZERO; SAMPLES];
    for sample in &mut samples {
        let start = Instant::now();
        locker.lock(key.as_str()).acquire().await?.release().await?;
        *sample = start.elapsed() / 2;
    }
    samples.sort();
    Ok(samples[SAMPLES / 2])
}

fn skew_warning(skew: f64) -> Option<Warning> {
    let side = if skew > 0.0 { "ahead of" } else { "behind" };
    (skew.abs() > TOLERATED_SKEW).then(|| Warning {
        problem: format!(
            "the store's clock is {:.1}s {side} this host's, and a clock that is stepped to correct that can end leases early",
            skew.abs()
        ),
        fix: "run NTP on both hosts, set to slew the clock and not to step it".into(),
    })
}

fn line(label: &str, value: &str) -> Result<(), Failure> {
    let (label, value) = (format!("{label}:"), text::one_line(value));
    Ok(text::print(format!("{label:<12}{value}\n"))?)
}

//! What weakens a deployment.

use std::time::SystemTime;

/// What `lockctl doctor` learns from a store.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// The server's name and version.
    pub server: Option<String>,
    /// The store's clock minus this host's, in seconds.
    pub clock_skew: Option<f64>,
    /// What weakens the deployment.
    pub warnings: Vec<Warning>,
    /// Why remembered results would not outlast a restart, and the fix. It is no concern of locks.
    pub loses_results: Option<String>,
}

impl Diagnosis {
    /// Adds a warning.
    pub fn warn(&mut self, problem: impl Into<String>, fix: impl Into<String>) {
        let (problem, fix) = (problem.into(), fix.into());
        self.warnings.push(Warning { problem, fix });
    }

    /// With no warnings yet.
    pub fn of(server: String, clock_skew: Option<f64>) -> Self {
        Self {
            server: Some(server),
            clock_skew,
            ..Self::default()
        }
    }

    /// The skew of a clock that has just answered `micros` since the Unix epoch.
    pub fn skew_of(micros: u64) -> Option<f64> {
        let ours = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        Some(micros as f64 / 1e6 - ours.as_secs_f64())
    }
}

/// A weakness of a deployment.
#[derive(Clone, Debug)]
pub struct Warning {
    /// What can go wrong.
    pub problem: String,
    /// What to change.
    pub fix: String,
}

//! Tells the operator when a store keeps failing, and when it works again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Driver;
use crate::observe;
use lock_store::StoreResult;
use lock_store::sync::Mutex;

/// A failure that passes sooner, such as a reconnect, is no outage.
const FIRST_WARNING: Duration = Duration::from_secs(1);
const NEXT_WARNING: Duration = Duration::from_secs(30);

/// The servers of one store that are failing.
pub(crate) struct Outages {
    address: String,
    driver: Driver,
    failing: Mutex<HashMap<u64, Outage>>,
}

struct Outage {
    since: Instant,
    last_failure: Instant,
    warned: Option<Instant>,
    cause: String,
}

impl Outages {
    pub(crate) fn new(address: &str, driver: &Driver) -> Self {
        Self {
            address: address.into(),
            driver: driver.clone(),
            failing: Mutex::default(),
        }
    }

    /// Takes in the outcome of a request that was sent to `server` at `sent`.
    pub(crate) fn note<T>(&self, server: u64, sent: Instant, outcome: &StoreResult<T>) {
        let mut failing = self.failing.lock();
        let Err(error) = outcome else {
            if failing.is_empty() {
                return;
            }
            let outage = failing.remove(&server);
            drop(failing);
            if let Some(outage) = outage.filter(|outage| outage.warned.is_some()) {
                let (store, lasted) = (self.address.clone(), self.driver.now() - outage.since);
                self.driver
                    .report(move || observe::recovered(&store, lasted));
            }
            return;
        };
        let (now, cause) = (self.driver.now(), error.to_string());
        let outage = failing.entry(server).or_insert_with(|| Outage {
            since: sent,
            last_failure: now,
            warned: None,
            cause: String::new(),
        });
        // Nothing is known of the time in which nobody asked.
        if sent > outage.last_failure + NEXT_WARNING {
            outage.since = sent;
        }
        outage.last_failure = now;
        outage.cause.clone_from(&cause);
        if now >= outage.since + FIRST_WARNING
            && outage.warned.is_none_or(|at| now >= at + NEXT_WARNING)
        {
            outage.warned = Some(now);
            let (store, lasted) = (self.address.clone(), now - outage.since);
            drop(failing);
            self.driver
                .report(move || observe::outage(&store, lasted, &cause));
        }
    }

    /// The server's last failure, unless it has answered since.
    pub(super) fn cause(&self, server: u64) -> Option<String> {
        Some(self.failing.lock().get(&server)?.cause.clone())
    }
}

//! Keeps one body that was cut off from leading to the next.
//!
//! While its key settles, callers queue up and time out. The oldest that are left have the least time,
//! so each would be cut off and settle in turn. Instead they let the newest go first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_store::sync::Mutex;

/// How long callers must go without timing out before the queue is trusted again.
const CALM: Duration = Duration::from_secs(1);

/// The keys that settle, or have of late.
#[derive(Default)]
pub(crate) struct Settling(Mutex<HashMap<Arc<str>, Timeouts>>);

struct Timeouts {
    until: Instant,
    /// The shortest and the longest time after which a caller has stopped waiting.
    range: Option<(Duration, Duration)>,
}

impl Settling {
    pub(crate) fn begin(&self, key: &Arc<str>, settled: Instant) {
        let until = settled + CALM;
        let mut keys = self.0.lock();
        let known = keys.entry(key.clone());
        let known = known.or_insert(Timeouts { until, range: None });
        known.until = known.until.max(until);
    }

    /// Forgets a key, or else tells when to try again.
    pub(crate) fn end(&self, key: &str, now: Instant) -> Option<Instant> {
        let mut keys = self.0.lock();
        let until = keys.get(key)?.until;
        if until <= now {
            keys.remove(key);
        }
        (until > now).then_some(until)
    }

    pub(super) fn note_timeout(&self, key: &str, waited: Duration, now: Instant) {
        if let Some(known) = self.0.lock().get_mut(key) {
            let (shortest, longest) = known.range.unwrap_or((waited, waited));
            known.range = Some((shortest.min(waited), longest.max(waited)));
            known.until = known.until.max(now + CALM);
        }
    }

    /// If a caller that has waited so long may be about to time out, how much longer will show that it won't.
    pub(super) fn doubt(&self, key: &str, waited: Duration) -> Option<Duration> {
        let (shortest, longest) = self.0.lock().get(key)?.range?;
        let left = (longest + longest / 8).checked_sub(waited)?;
        (waited > shortest / 4).then_some(left)
    }
}

//! Every span, event and metric about a lease. A metric's only label is the key's template.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tracing::{Span, debug, info, info_span, warn};

use crate::{Key, LockError, Mode};

/// A wait for keys from the store. It is measured when dropped, however it ended.
pub(crate) struct Waiting {
    pub(crate) span: Span,
    mode: Mode,
    timer: Timer,
}

impl Waiting {
    pub(crate) fn start(key: &Key, mode: Mode, now: fn() -> Instant) -> Self {
        let span = info_span!("lock_wait", ?key, %mode);
        Self {
            span,
            mode,
            timer: Timer::start("lock_wait_seconds", key.clone(), now),
        }
    }

    pub(crate) fn failed(&self, error: &LockError) {
        if let LockError::Busy { key, .. } = error {
            self.span.in_scope(|| busy(key, &self.timer.key));
        }
    }
}

/// The time from a grant until its guard is gone.
pub(crate) struct Holding {
    /// Never entered, so that `Span::current()` in a body stays the user's own span.
    span: Span,
    timer: Timer,
}

impl Holding {
    pub(crate) fn start(Waiting { mode, timer, .. }: Waiting, token: u64) -> Self {
        let key = &timer.key;
        let span = info_span!("lock_hold", ?key, %mode, token);
        debug!(parent: &span, ?key, token, "lock acquired");
        meter::add("lock_held", key, 1.0);
        Self {
            span,
            timer: Timer::start("lock_hold_seconds", key.clone(), timer.now),
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        debug!(parent: &self.span, key = ?self.timer.key, "lock released");
        meter::add("lock_held", &self.timer.key, -1.0);
    }
}

struct Timer {
    histogram: &'static str,
    key: Key,
    now: fn() -> Instant,
    started: Instant,
}

impl Timer {
    fn start(histogram: &'static str, key: Key, now: fn() -> Instant) -> Self {
        Self {
            histogram,
            key,
            now,
            started: now(),
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        meter::record(self.histogram, &self.key, || (self.now)() - self.started);
    }
}

/// A request for several keys is counted under its `first`.
pub(crate) fn busy(key: &str, first: &Key) {
    debug!(?key, "lock busy");
    meter::count("lock_busy_total", first);
}

pub(crate) fn lost(key: &Key, reason: &str) {
    warn!(?key, %reason, "lease lost");
    meter::count("lock_lost_total", key);
}

pub(crate) fn late(key: &Key) {
    warn!(
        ?key,
        "the body finished after its lease was lost, and may have overlapped another holder"
    );
    meter::count("lock_late_total", key);
}

pub(crate) fn renewal_failed(key: &Key, error: &dyn Display) {
    // An outage fails many attempts per lease. What matters is warned of as a loss.
    debug!(?key, %error, "renewal failed");
    meter::count("lock_renewal_failures_total", key);
}

pub(crate) fn release_failed(key: &Key, error: &dyn Display) {
    warn!(?key, %error, "release failed; the key may stay taken until its ttl ends");
    meter::count("lock_release_failures_total", key);
}

/// The target of the events about an outage.
pub const OUTAGE: &str = "lock_core::outage";

pub(crate) fn outage(store: &str, lasted: Duration, cause: &str) {
    warn!(target: OUTAGE, "the lock store {store} has been failing for {lasted:.0?}: {cause}");
}

pub(crate) fn recovered(store: &str, lasted: Duration) {
    info!(target: OUTAGE, "the lock store {store} works again after {lasted:.0?}");
}

#[cfg(feature = "metrics")]
mod meter {
    use std::time::Duration;

    use metrics::SharedString;

    use crate::key::{Key, Template};

    fn label(key: &Key) -> SharedString {
        match &key.template {
            Template::Static(template) => (*template).into(),
            Template::Shared(template) => template.clone().into(),
        }
    }

    pub(super) fn count(name: &'static str, key: &Key) {
        metrics::counter!(name, "template" => label(key)).increment(1);
    }

    pub(super) fn add(name: &'static str, key: &Key, change: f64) {
        metrics::gauge!(name, "template" => label(key)).increment(change);
    }

    pub(super) fn record(name: &'static str, key: &Key, elapsed: impl FnOnce() -> Duration) {
        metrics::histogram!(name, "template" => label(key)).record(elapsed());
    }
}

#[cfg(not(feature = "metrics"))]
mod meter {
    use crate::Key;

    pub(super) fn count(_: &str, _: &Key) {}

    pub(super) fn add(_: &str, _: &Key, _: f64) {}

    pub(super) fn record(_: &str, _: &Key, _: impl FnOnce() -> std::time::Duration) {}
}

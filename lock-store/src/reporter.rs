//! The thread that logs for the others. The user's subscriber or recorder may block or panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

/// Logs an event, or records a metric.
pub type Report = Box<dyn FnOnce() + Send>;

/// While this many reports wait, further ones are dropped.
const BACKLOG: usize = 1 << 16;

static WAITING: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

static REPORTS: LazyLock<Sender<Report>> = LazyLock::new(|| {
    let (sender, reports) = channel::<Report>();
    let run = move || {
        for report in reports {
            WAITING.fetch_sub(1, Relaxed);
            let _ = catch_unwind(AssertUnwindSafe(|| {
                report();
                if let count @ 1.. = DROPPED.swap(0, Relaxed) {
                    tracing::warn!(target: "lock_core", count, "events were dropped while the subscriber blocked");
                }
            }));
        }
    };
    // Locks work without it.
    let thread = std::thread::Builder::new().name("lock-reporter".into());
    let _ = thread.spawn(run);
    sender
});

/// Has the reporter's thread run `report`. It never waits.
pub fn defer(report: Report) {
    if WAITING.load(Relaxed) >= BACKLOG {
        DROPPED.fetch_add(1, Relaxed);
    } else {
        WAITING.fetch_add(1, Relaxed);
        let _ = REPORTS.send(report);
    }
}

/// `report!(warn, %error, "…")` is `tracing::warn!` on the reporter's thread. It moves its arguments.
#[macro_export]
macro_rules! report {
    ($level:ident, $($event:tt)*) => {
        $crate::defer(Box::new(move || {
            $crate::tracing::$level!(target: "lock_core::stores", $($event)*)
        }))
    };
}

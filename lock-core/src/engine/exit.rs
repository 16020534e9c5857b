//! Has a process that exits wait for the releases that are under way.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const LONGEST_WAIT: Duration = Duration::from_secs(2);

static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

#[allow(
    unsafe_code,
    reason = "the standard library has no hook for a process's exit"
)]
// SAFETY: this is the function's signature in the C standard, and it only stores the pointer.
unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

/// The process's other threads are still running.
extern "C" fn wait_for_releases() {
    let began = Instant::now();
    while UNDER_WAY.load(Relaxed) > 0 && began.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Delays the exit until dropped.
pub(crate) struct ExitDelay(());

impl ExitDelay {
    pub(crate) fn new() -> Self {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| _ = atexit(wait_for_releases));
        UNDER_WAY.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        UNDER_WAY.fetch_sub(1, Relaxed);
    }
}

//! Has a process that exits wait for the releases and the results that are on their way to the store.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How many releases and results are under way, and the longest wait for each sort. A lost release costs a
/// ttl, and a lost result has someone look into the run.
static UNDER_WAY: [(AtomicUsize, Duration); 2] = [
    (AtomicUsize::new(0), Duration::from_secs(2)),
    (AtomicUsize::new(0), Duration::from_secs(30)),
];

#[allow(
    unsafe_code,
    reason = "the standard library has no hook for a process's exit"
)]
// SAFETY: this is the function's signature in the C standard, and it only stores the pointer.
unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

/// The process's other threads are still running.
extern "C" fn wait_for_store() {
    let began = Instant::now();
    while (UNDER_WAY.iter()).any(|(count, most)| count.load(Relaxed) > 0 && began.elapsed() < *most)
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Delays the exit until dropped.
pub(crate) struct ExitDelay(&'static AtomicUsize);

impl ExitDelay {
    pub(crate) fn new() -> Self {
        Self::on(&UNDER_WAY[0].0)
    }

    #[cfg(feature = "remember")]
    pub(crate) fn for_result() -> Self {
        Self::on(&UNDER_WAY[1].0)
    }

    fn on(count: &'static AtomicUsize) -> Self {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| _ = atexit(wait_for_store));
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

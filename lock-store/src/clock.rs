//! The clock that leases are counted on.

use std::time::Instant;

/// As [`Instant::now`], but it goes on while the host is suspended. The two must not be compared.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
pub fn now() -> Instant {
    use std::sync::LazyLock;
    use std::time::Duration;

    use rustix::time::{ClockId, clock_gettime};

    #[cfg(not(target_vendor = "apple"))]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(target_vendor = "apple")]
    const CLOCK: ClockId = ClockId::Monotonic;
    static START: LazyLock<(Instant, Duration)> = LazyLock::new(|| (Instant::now(), read()));
    fn read() -> Duration {
        clock_gettime(CLOCK).try_into().unwrap_or_default()
    }
    let (start, reading) = *START;
    start + read().saturating_sub(reading)
}

/// Windows counts a suspension by itself.
#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
pub fn now() -> Instant {
    Instant::now()
}

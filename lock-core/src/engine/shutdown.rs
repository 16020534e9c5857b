//! What a locker needs to wind down.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub(crate) struct Shutdown {
    pub(super) begun: CancellationToken,
    pub(super) grace_over: CancellationToken,
    /// Acquisitions, and guards, which their owners may keep for ever.
    pub(crate) guards: TaskTracker,
    /// Waiting tickets, bodies and releases, which end by themselves once their leases have.
    pub(crate) work: TaskTracker,
}

impl Shutdown {
    /// Fires when a request must fail. One from inside a held scope may use the grace.
    pub(crate) fn refuses(&self, nested: bool) -> &CancellationToken {
        if nested {
            &self.grace_over
        } else {
            &self.begun
        }
    }
}

//! Winding a locker down.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Driver;
use super::renewer::Renewer;

#[derive(Default)]
pub(crate) struct Shutdown {
    begun: CancellationToken,
    grace_over: CancellationToken,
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

    pub(super) async fn run(
        &self,
        grace: Duration,
        timeout: Duration,
        driver: &Driver,
        renewer: &Renewer,
    ) {
        let Shutdown {
            begun,
            grace_over,
            guards,
            work,
        } = self;
        begun.cancel();
        guards.close();
        work.close();
        let idle = async {
            // An acquisition can turn into a guard, and a guard into a release.
            while !(work.is_empty() && guards.is_empty() && work.is_empty()) {
                tokio::join!(guards.wait(), work.wait());
            }
        };
        driver.until(driver.after(grace), idle).await;
        grace_over.cancel();
        renewer.close();
        driver.until(driver.after(timeout), work.wait()).await;
    }
}

//! Has the store delete expired notes.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Driver;
use crate::observe;
use lock_store::Store;

/// The least time between two sweeps, and how long after a note's expiry the last one is due.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// It runs from the locker's first note on.
#[derive(Default)]
pub(super) struct Sweeper(OnceLock<(watch::Sender<Written>, AbortOnDropHandle<()>)>);

/// How many notes this locker has written, and when the last of them expires.
type Written = (usize, Option<Instant>);

impl Sweeper {
    pub(super) fn note_write(&self, store: &Arc<dyn Store>, driver: &Driver, lifetime: Duration) {
        let (written, _) = self.0.get_or_init(|| {
            let (written, news) = watch::channel((0, None));
            let sweeping = keep_sweeping(store.clone(), driver.clone(), news);
            (written, AbortOnDropHandle::new(driver.spawn(sweeping)))
        });
        let expiry = Some(driver.after(lifetime + SWEEP_PAUSE));
        written.send_modify(|(count, last)| (*count, *last) = (*count + 1, expiry.max(*last)));
    }
}

/// Sweeps while this locker writes notes, and then ever less often, until the last of them has expired.
async fn keep_sweeping(store: Arc<dyn Store>, driver: Driver, mut news: watch::Receiver<Written>) {
    let (mut swept, mut quiet) = (0, SWEEP_PAUSE);
    loop {
        let (began, (count, last_expiry)) = (driver.now(), *news.borrow_and_update());
        let outcome = store.sweep_notes(count - swept).await;
        quiet = if count > swept {
            SWEEP_PAUSE
        } else {
            2 * quiet
        };
        swept = count;
        let due = match (outcome, last_expiry.filter(|&at| at > began)) {
            (Err(error), _) => {
                driver.report(move || observe::results::sweep_failed(&error));
                driver.after(quiet)
            }
            (Ok(()), Some(last_expiry)) => last_expiry.min(driver.after(quiet)),
            (Ok(()), None) => driver.after(Duration::MAX),
        };
        driver.sleep_until(driver.after(SWEEP_PAUSE)).await;
        driver.until(due, news.changed()).await;
    }
}

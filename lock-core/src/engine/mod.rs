//! Waiting, renewal, loss and clean-up, for every store.

mod acquire;
mod asking;
#[cfg(feature = "remember")]
mod awaited;
mod driver;
mod exit;
mod explaining;
mod few;
mod gateway;
mod grant;
mod heartbeat;
mod hold;
mod inquiries;
mod line;
#[cfg(feature = "remember")]
mod notes;
mod outage;
mod renewer;
mod replacing;
mod retry_delay;
mod settling;
mod shutdown;
mod sighting;
#[cfg(test)]
mod simulation;
#[cfg(feature = "remember")]
mod sweeper;
#[cfg(test)]
mod tests;
mod timetable;
mod waiting;
mod wanted;
mod window;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

#[cfg(feature = "remember")]
pub(crate) use self::awaited::Reading;
pub(crate) use self::driver::{Driver, Moment};
pub(crate) use self::exit::ExitDelay;
use self::gateway::Gateway;
pub(crate) use self::grant::Grant;
pub(crate) use self::hold::Hold;
use self::inquiries::Inquiries;
use self::line::Line;
pub(crate) use self::outage::Outages;
use self::renewer::Renewer;
use self::settling::Settling;
use self::shutdown::Shutdown;
pub(crate) use self::wanted::{Deadline, Wanted};
use crate::terms::Terms;
use crate::{Key, LockError, LossKind};
use lock_store::sync::LiveMap;
use lock_store::{Context, Owner, Store, StoreError, Ticket, TicketId};

/// What a locker knows before it connects.
pub(crate) struct Settings {
    /// The store's URL without credentials or options.
    pub(crate) address: String,
    pub(crate) owner: Owner,
    pub(crate) token_offset: u64,
    pub(crate) context: Context,
}

/// One locker's state.
pub(crate) struct Engine {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) address: String,
    pub(crate) owner: Owner,
    pub(crate) token_offset: u64,
    pub(crate) context: Context,
    pub(crate) driver: Driver,
    pub(crate) shutdown: Shutdown,
    /// Apart from the gateway's, because a store may serve reads while it refuses writes.
    pub(crate) read_outages: Outages,
    pub(crate) settling: Arc<Settling>,
    inquiries: Inquiries,
    /// For tickets and waiters.
    numbers_issued: AtomicU64,
    /// Boxed, because a map whose keys keep changing can have four slots for each.
    lines: LiveMap<Arc<str>, Box<Line>>,
    #[cfg(feature = "remember")]
    awaited: LiveMap<Arc<str>, awaited::Awaited>,
    #[cfg(feature = "remember")]
    sweeper: sweeper::Sweeper,
    gateway: Arc<Gateway>,
    renewer: Arc<Renewer>,
    /// Dropped last, so that this task has the last reference and connections close on a thread of ours.
    _renewal: AbortOnDropHandle<()>,
}

impl Engine {
    pub(crate) fn new(store: Arc<dyn Store>, settings: Settings, driver: Driver) -> Arc<Self> {
        let Settings {
            address,
            owner,
            token_offset,
            context,
        } = settings;
        let (renewer, shutdown) = (Arc::new(Renewer::default()), Shutdown::default());
        let work = shutdown.work.clone();
        let gateway = Gateway::new(store.clone(), &address, &driver, context.timeouts, work);
        let renewal = driver.deadlines.spawn(renewer.clone().run(gateway.clone()));
        Arc::new(Self {
            read_outages: Outages::new(&address, &driver),
            inquiries: Inquiries::new(&context.client),
            store,
            address,
            owner,
            token_offset,
            context,
            driver,
            shutdown,
            settling: Arc::default(),
            numbers_issued: AtomicU64::new(0),
            lines: LiveMap::default(),
            #[cfg(feature = "remember")]
            awaited: LiveMap::default(),
            #[cfg(feature = "remember")]
            sweeper: Default::default(),
            gateway,
            renewer,
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    pub(crate) fn error(&self, error: StoreError) -> LockError {
        LockError::from_store(error, &self.address)
    }

    /// Hex digits that no locker uses twice.
    pub(crate) fn new_id(&self) -> TicketId {
        let serial = self.numbers_issued.fetch_add(1, Ordering::Relaxed);
        self.context.ticket_id(serial)
    }

    pub(crate) fn ticket(&self, key: &Arc<str>, terms: &Terms, owner: &Owner) -> Arc<Ticket> {
        Arc::new(Ticket {
            id: self.new_id(),
            key: key.clone(),
            owner: owner.clone(),
            mode: terms.mode,
            ttl: terms.ttl,
        })
    }

    pub(crate) async fn shut_down(&self, grace: Duration) {
        let (Shutdown { guards, work, .. }, driver) = (&self.shutdown, &self.driver);
        self.shutdown.begun.cancel();
        guards.close();
        work.close();
        let idle = async {
            // An acquisition can turn into a guard, and a guard into a release.
            while !(work.is_empty() && guards.is_empty() && work.is_empty()) {
                tokio::join!(guards.wait(), work.wait());
            }
        };
        driver.until(driver.after(grace), idle).await;
        self.shutdown.grace_over.cancel();
        self.renewer.close();
        let latest = driver.after(self.context.timeouts.request);
        driver.until(latest, work.wait()).await;
    }

    /// Ends each of this locker's leases on a key, as if the store had forgotten them.
    pub(crate) fn lose(&self, key: &Key) {
        let holds =
            |grant: &Arc<Grant>| grant.tickets().iter().any(|ticket| ticket.key == key.text);
        self.renewer
            .grants()
            .into_iter()
            .filter(holds)
            .for_each(|grant| grant.end(LossKind::Gone));
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.gateway.is_closed.store(true, Ordering::Relaxed);
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locker")
            .field("store", &self.address)
            .field("namespace", &self.context.namespace)
            .field("owner", &self.owner)
            .finish()
    }
}

//! Waiting, renewal, loss and clean-up, for every store.

mod acquire;
mod driver;
mod exit;
mod gateway;
mod grant;
mod heartbeat;
mod hold;
mod local_queue;
mod outage;
#[cfg(test)]
mod overload_tests;
mod renewer;
mod retry_delay;
mod settling;
mod shutdown;
mod sighting;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod wheel;

use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::acquire::Wanted;
pub(crate) use self::driver::{Driver, Moment};
pub(crate) use self::exit::ExitDelay;
use self::gateway::{Gateway, Left, PendingTickets};
pub(crate) use self::grant::Grant;
pub(crate) use self::hold::Hold;
use self::local_queue::LocalQueues;
pub(crate) use self::outage::Outages;
use self::renewer::Renewer;
use self::settling::Settling;
use self::shutdown::Shutdown;
use crate::terms::Terms;
use crate::{Key, LockError, LossKind};
use lock_store::{Context, Store, StoreError, StoreResult, Ticket};

/// The waiting tickets that one locker keeps in the store for one key.
const IN_STORE: usize = 32;

/// What a locker knows before it connects.
pub(crate) struct Settings {
    /// The store's URL without credentials or options.
    pub(crate) address: String,
    pub(crate) owner: Arc<str>,
    pub(crate) token_offset: u64,
    pub(crate) context: Context,
}

/// One locker's state.
pub(crate) struct Engine {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) address: String,
    pub(crate) owner: Arc<str>,
    pub(crate) token_offset: u64,
    pub(crate) context: Context,
    pub(crate) driver: Driver,
    pub(crate) shutdown: Shutdown,
    /// Apart from the gateway's, because a store may serve reads while it refuses writes.
    pub(crate) read_outages: Outages,
    pub(crate) settling: Arc<Settling>,
    tickets_issued: AtomicU64,
    queues: Arc<LocalQueues<Arc<str>>>,
    /// The one waiter for each key that stays past its wait.
    overtime: Arc<LocalQueues<Arc<str>>>,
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
        let renewer = Arc::new(Renewer::default());
        let gateway = Gateway::new(store.clone(), &address, &driver, context.timeouts);
        let renewal = driver.deadlines.spawn(renewer.clone().run(gateway.clone()));
        Arc::new(Self {
            read_outages: Outages::new(&address, &driver),
            store,
            address,
            owner,
            token_offset,
            context,
            driver,
            shutdown: Shutdown::default(),
            settling: Arc::default(),
            tickets_issued: AtomicU64::new(0),
            queues: LocalQueues::new(IN_STORE),
            overtime: LocalQueues::new(1),
            gateway,
            renewer,
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    pub(crate) fn error(&self, error: StoreError) -> LockError {
        LockError::from_store(error, &self.address)
    }

    pub(crate) fn ticket(&self, key: &Key, terms: &Terms, owner: Option<&Arc<str>>) -> Arc<Ticket> {
        let serial = self.tickets_issued.fetch_add(1, Ordering::Relaxed);
        let digits = (serial | 1).ilog(16) as usize + 1;
        let mut id = String::with_capacity(self.context.client.len() + digits);
        let _ = write!(id, "{}{serial:x}", self.context.client);
        Arc::new(Ticket {
            id: id.into(),
            key: key.text.clone(),
            owner: owner.unwrap_or(&self.owner).clone(),
            mode: terms.mode,
            ttl: terms.ttl,
        })
    }

    /// Ends a lease and its renewal. The caller must make the returned tickets leave.
    pub(crate) fn surrender(&self, grant: &Arc<Grant>) -> PendingTickets {
        let tickets = grant.surrender();
        self.renewer.forget(grant);
        tickets
    }

    /// The work that removes tickets from the store and reports the outcome. Shutdown waits for it.
    fn leaving<R: FnOnce(StoreResult<Left>) + Send + 'static>(
        &self,
        tickets: PendingTickets,
        keep_min_hold: bool,
        report: R,
    ) -> impl Future<Output = ()> + Send + use<R> {
        let (gateway, work) = (self.gateway.clone(), self.shutdown.work.token());
        let exit = ExitDelay::new();
        async move {
            let report = |left| {
                report(left);
                drop(exit);
            };
            gateway.leave(tickets, keep_min_hold, report).await;
            drop(work);
        }
    }

    pub(crate) async fn shut_down(&self, grace: Duration) {
        let (driver, timeout) = (&self.driver, self.context.timeouts.request);
        self.shutdown
            .run(grace, timeout, driver, &self.renewer)
            .await;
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
        self.gateway.closed.cancel();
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

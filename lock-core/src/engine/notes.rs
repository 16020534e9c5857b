//! Reads and writes the keys' notes, shares what is read among a key's waiters, and has expired notes swept.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::window::Lane;
use super::{Driver, Engine};
use crate::observe;
use lock_store::note::{Note, Rewrite};
use lock_store::sync::LiveMap;
use lock_store::{Store, StoreError, StoreResult};

/// As a rule the release brings the news. This covers a key that stays taken after its result is stored.
const POLL: Duration = Duration::from_millis(250);

/// The least time between two sweeps, and how long after a note's expiry the last one is due.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Notes {
    awaited: LiveMap<Arc<str>, Awaited>,
    /// From the first write on.
    sweeper: OnceLock<(watch::Sender<Written>, AbortOnDropHandle<()>)>,
}

/// How many notes this locker has written, and when the last of them expires.
type Written = (usize, Option<Instant>);

#[derive(Default)]
struct Awaited {
    turn: Arc<Mutex<()>>,
    readings: watch::Sender<Option<Reading>>,
}

/// A note, as the store showed it to a request that was made at `sent`.
#[derive(Clone)]
pub(crate) struct Reading {
    pub(crate) note: Note,
    pub(crate) sent: Instant,
    /// Whether the reader had the key, so that no other run was under way.
    pub(crate) is_locked: bool,
}

impl Engine {
    /// From any thread. If the request cannot be sent by `latest`, it is not sent.
    pub(crate) async fn read_note(
        self: &Arc<Self>,
        key: &Arc<str>,
        latest: Instant,
    ) -> StoreResult<Option<Note>> {
        if self.store.reads_notes_by_itself() {
            return self.driver.inside(self.store.note(key, None)).await;
        }
        let ((mut reply, replied), gateway, key) =
            (oneshot::channel(), self.gateway.clone(), key.clone());
        self.driver.errands.start(async move {
            let room = gateway.window(&key).room(Lane::Readers);
            let room = tokio::select! {
                biased;
                room = gateway.driver.until(latest, room) => room,
                () = reply.closed() => None,
            };
            if let Some(_room) = room {
                let read = async { gateway.store.note(&key, None).await };
                drop(reply.send(gateway.guarded(read).await));
            }
        });
        let unsent = |_| StoreError::not_applied("earlier requests are still unanswered");
        replied.await.map_err(unsent)?
    }

    /// On the driver. Returns the note that stands afterwards.
    pub(crate) async fn write_note(
        &self,
        key: &str,
        rewrite: Rewrite,
    ) -> StoreResult<Option<Note>> {
        let _room = self.gateway.window(key).room(Lane::Holders).await;
        let expiry = Some(self.driver.after(rewrite.lifetime + SWEEP_PAUSE));
        let write = async { self.store.note(key, Some(rewrite)).await };
        let standing = self.gateway.guarded(write).await?;
        let (written, _) = self.notes.sweeper.get_or_init(|| {
            let (written, news) = watch::channel((0, None));
            let sweeping = keep_sweeping(self.store.clone(), self.driver.clone(), news);
            (written, AbortOnDropHandle::new(self.driver.spawn(sweeping)))
        });
        written.send_modify(|(count, last)| (*count, *last) = (*count + 1, expiry.max(*last)));
        Ok(standing)
    }

    /// The readings of a key's note from now on, and the turn to ask for the key. One caller at a time
    /// asks, since all the others are likely to get its result.
    pub(crate) fn await_note(
        self: &Arc<Self>,
        key: &Arc<str>,
    ) -> (watch::Receiver<Option<Reading>>, Arc<Mutex<()>>) {
        let mut awaited = self.notes.awaited.lock();
        let is_first = !awaited.contains_key(key);
        let Awaited { turn, readings } = awaited.entry(key.clone()).or_default();
        let shares = (readings.subscribe(), turn.clone());
        if is_first {
            (self.driver).spawn(self.clone().keep_reading(key.clone(), readings.clone()));
        }
        shares
    }

    pub(crate) fn share_note(&self, key: &str, reading: Reading) {
        let readings = self
            .notes
            .awaited
            .lock()
            .get(key)
            .map(|it| it.readings.clone());
        readings.map(|it| it.send_replace(Some(reading)));
    }

    async fn keep_reading(
        self: Arc<Self>,
        key: Arc<str>,
        readings: watch::Sender<Option<Reading>>,
    ) {
        loop {
            let due = self.driver.after(POLL);
            if self.driver.until(due, readings.closed()).await.is_some() {
                let mut awaited = self.notes.awaited.lock();
                if readings.is_closed() {
                    return drop(awaited.remove(&key));
                }
                continue;
            }
            let (sent, is_locked) = (self.driver.now(), false);
            if let Ok(Some(note)) = self.read_note(&key, sent + POLL).await {
                self.share_note(
                    &key,
                    Reading {
                        note,
                        sent,
                        is_locked,
                    },
                );
            }
        }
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

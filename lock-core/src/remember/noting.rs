//! The task that keeps one run's note, from before its body until its end is stored.
//!
//! It has a share in the lease. So whenever its caller is dropped, the note is right before the key is free.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lock_store::note::{Note, Rewrite};
use lock_store::{Pause, StoreError, StoreResult, TOMBSTONE};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::stored::{self, Answer, BEGAN, CLEARED, Caller, Ending, Stage, Stored};
use crate::engine::{Driver, Engine, ExitDelay, Reading};
use crate::lease::{SharedHold, waive_min_hold};
use crate::{Lease, LockError, observe};

pub(super) enum Begun {
    /// The caller says through this that its body starts. The flag is whether it follows an interrupted run.
    Noted(oneshot::Sender<oneshot::Receiver<End>>, bool),
    Earlier(Answer),
}

/// How the body has ended, and who hears when that is stored.
pub(super) struct End(
    pub(super) Ending,
    pub(super) oneshot::Sender<StoreResult<()>>,
    pub(super) ExitDelay,
);

#[derive(Clone)]
pub(super) struct Noting {
    /// An outage can take long, and must not keep the locker.
    engine: Weak<Engine>,
    driver: Driver,
    lease: Lease,
    caller: Caller,
    remember: Duration,
    ttl: Duration,
    /// That of the note which says that the run has begun.
    id: String,
    /// The note that this one replaces.
    before: Option<Note>,
    has_started: bool,
}

impl Noting {
    /// It keeps trying to note the run until `deadline`.
    pub(super) fn start(
        share: Arc<SharedHold>,
        caller: Caller,
        (remember, ttl): (Duration, Duration),
        seen: Option<Note>,
        deadline: Instant,
    ) -> oneshot::Receiver<Result<Begun, LockError>> {
        let (engine, (tell, told)) = (share.hold.engine.clone(), oneshot::channel());
        let noting = Self {
            engine: Arc::downgrade(&engine),
            driver: engine.driver.clone(),
            lease: share.lease.clone(),
            before: seen.filter(|note| caller.answer(note, true).is_none()),
            caller,
            remember,
            ttl,
            id: engine.new_id().to_string(),
            has_started: false,
        };
        let deadline = deadline.max(engine.driver.after(engine.context.timeouts.request / 2));
        let task = noting.run(share, tell, deadline, ExitDelay::new());
        engine.driver.spawn(engine.shutdown.work.track_future(task));
        told
    }

    async fn run(
        mut self,
        share: Arc<SharedHold>,
        tell: oneshot::Sender<Result<Begun, LockError>>,
        deadline: Instant,
        exit: ExitDelay,
    ) {
        let mut may_be_noted = false;
        let begun = self.begin(&tell, deadline, &mut may_be_noted).await;
        let ((start, started), is_rerun) = (oneshot::channel(), self.is_rerun());
        let answer = match begun {
            Ok(None) => Ok(Begun::Noted(start, is_rerun)),
            Ok(Some(answer)) => Ok(Begun::Earlier(answer)),
            Err(error) => Err(self
                .lease
                .check()
                .err()
                .unwrap_or_else(|| share.hold.engine.error(error))),
        };
        if matches!(answer, Ok(Begun::Earlier(_))) || !may_be_noted {
            waive_min_hold(&self.lease);
            share.let_go();
            return drop(tell.send(answer));
        }
        let is_noted = answer.is_ok();
        drop(tell.send(answer));
        let ended = if is_noted { started.await.ok() } else { None };
        let (ending, confirm, exit) = match ended {
            Some(ended) => {
                self.has_started = true;
                drop(exit);
                match self.refresh_until(ended).await {
                    Some(End(ending, confirm, exit)) => (ending, Some(confirm), Some(exit)),
                    None => (Ending::Unknown, None, None),
                }
            }
            None => {
                waive_min_hold(&self.lease);
                (Ending::Failed, None, Some(exit))
            }
        };
        let mut storing = pin!(self.end(ending));
        let stored = (self.driver.until(self.driver.after(self.ttl), &mut storing)).await;
        share.let_go();
        drop(exit);
        let stored = match stored {
            Some(stored) => stored,
            None => storing.await,
        };
        confirm.map(|it| it.send(stored));
    }

    fn is_rerun(&self) -> bool {
        let before = self.before.as_ref().and_then(Stored::of);
        before.is_some_and(|it| matches!(it.run, Stage::Began))
    }

    /// It outlasts the body by at least two thirds of `remember`, even if the process is killed.
    fn began(&self) -> (Note, Duration) {
        (self.note("", BEGAN), self.remember + self.ttl)
    }

    fn note(&self, suffix: &str, stage: &str) -> Note {
        let text = stored::text(self.caller.name.as_deref(), stage);
        let id = [&self.id, suffix].concat();
        Note { id, text }
    }

    /// Returns the answer of an earlier run, unless the run is noted.
    async fn begin<T>(
        &mut self,
        caller: &oneshot::Sender<T>,
        deadline: Instant,
        may_be_noted: &mut bool,
    ) -> StoreResult<Option<Answer>> {
        let mut pause = Pause::default();
        loop {
            let sent = self.driver.now();
            let standing = self.write(self.began()).await;
            // Under a lost lease, the note that stands may be of a run that is under way.
            let is_locked = self.lease.check().is_ok();
            match standing {
                Ok(Some(note)) if note.id == self.id => {
                    *may_be_noted = true;
                    return Ok(None);
                }
                Ok(standing) => {
                    if let Some(note) = standing.clone()
                        && let Some(answer) = self.caller.answer(&note, is_locked)
                    {
                        self.share(Reading {
                            note,
                            sent,
                            is_locked,
                        });
                        return Ok(Some(answer));
                    }
                    if !is_locked {
                        return Err(StoreError::not_applied("the lease is lost"));
                    }
                    self.before = standing;
                }
                Err(error) => {
                    *may_be_noted |= error.is_transient();
                    let is_wanted = !caller.is_closed() && self.driver.now() < deadline;
                    if !(error.is_transient() && is_locked && is_wanted) {
                        return Err(error);
                    }
                    pause.take().await;
                }
            }
        }
    }

    /// `None` if the caller was dropped.
    async fn refresh_until(&self, mut ended: oneshot::Receiver<End>) -> Option<End> {
        let mut _refreshing;
        loop {
            let due = self.driver.after(self.began().1 / 3);
            if let Some(end) = self.driver.until(due, &mut ended).await {
                return end.ok();
            }
            let (noting, stop) = (self.clone(), CancellationToken::new());
            _refreshing = stop.clone().drop_guard();
            self.driver.spawn(async move {
                let mut pause = Pause::default();
                while !stop.is_cancelled()
                    && (noting.write(noting.began()).await).is_err_and(|it| it.is_transient())
                {
                    pause.take().await;
                }
            });
        }
    }

    async fn end(&self, ending: Ending) -> StoreResult<()> {
        // A failure says nothing of the interrupted run before it.
        let clears = matches!(ending, Ending::Failed) && !self.is_rerun();
        if let Ending::Unkept(reason) = &ending {
            self.report_unkept(reason.clone());
        }
        let Some(stage) = ending.stage() else {
            let (stage, lifetime) = if clears {
                (CLEARED, TOMBSTONE)
            } else {
                (BEGAN, self.remember)
            };
            return self
                .store(self.note(".end", stage), lifetime)
                .await
                .map(drop);
        };
        let stored = match self.store(self.note(".end", &stage), self.remember).await {
            Err(refusal) if !refusal.is_transient() => {
                self.report_unkept(refusal.to_string());
                let stage = Ending::Unkept("the store refused it".into()).stage();
                let note = self.note(".unkept", &stage.unwrap_or_default());
                self.store(note, self.remember).await
            }
            stored => stored,
        };
        match &stored {
            Ok(true) => {}
            Ok(false) => self.report_unkept("it was forgotten, or a later run has begun".into()),
            Err(error) => self.report_unkept(error.to_string()),
        }
        stored.map(drop)
    }

    /// Writes the run's last note, through any outage that it would outlast. Returns whether that stands.
    async fn store(&self, note: Note, lifetime: Duration) -> StoreResult<bool> {
        let mut pause = Pause::default();
        let useless = self.driver.after(self.began().1.max(lifetime));
        loop {
            let sent = self.driver.now();
            match self.write((note.clone(), lifetime)).await {
                Ok(Some(standing)) if standing.id == note.id => {
                    self.share(Reading {
                        note,
                        sent,
                        is_locked: false,
                    });
                    return Ok(true);
                }
                Err(error) if error.is_transient() && sent < useless => pause.take().await,
                other => return other.map(|_| false),
            }
        }
    }

    /// A write replaces the run's own note. While no later run can have begun, it also replaces what was
    /// there before, which a store that has forgotten shows again.
    async fn write(&self, (note, lifetime): (Note, Duration)) -> StoreResult<Option<Note>> {
        let (mut over, before) = (vec![Some(self.id.clone())], self.before.as_ref());
        if !self.has_started {
            over.push(before.map(|note| note.id.clone()));
        } else if self.lease.check().is_ok() {
            let ids = before
                .into_iter()
                .flat_map(|note| [&note.id, stored::run_of(note)]);
            over.extend(ids.map(|id| Some(id.into())).chain([None]));
        }
        let engine = self.engine.upgrade();
        let engine = engine.ok_or_else(|| StoreError::refused("the locker is gone"))?;
        let rewrite = Rewrite {
            note,
            lifetime,
            over,
        };
        engine.write_note(self.caller.key.as_str(), rewrite).await
    }

    fn share(&self, reading: Reading) {
        if let Some(engine) = self.engine.upgrade() {
            engine.share_note(self.caller.key.as_str(), reading);
        }
    }

    fn report_unkept(&self, reason: String) {
        let key = self.caller.key.clone();
        self.driver
            .report(move || observe::results::unkept(&key, &reason));
    }
}

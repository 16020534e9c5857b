//! One connection, and the folding of whatever is pending for it into one request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::connection::{Address, Connection, Eviction, read};
use super::script::{self, Keeper, Request};
use super::{Setup, errors, forms};
use lock_store::errands::{is_in_place, timeout};
use lock_store::sync::Mutex;
use lock_store::{Batches, PATIENT, SharedConnection, StoreError, StoreResult, no_connection};

/// The most operations in one script call, which keeps the server busy for about a millisecond.
const CALL_SIZE: usize = 256;

/// See [`Store::at_once`](lock_store::Store::at_once). It renews a million leases over a slow network.
pub(crate) const AT_ONCE: usize = 64 * CALL_SIZE;

/// With this many requests unanswered, more would only queue at the server. Here they fold.
const WINDOW: usize = 6;

/// A full window delays a request no longer than this, however slow the network is.
const WINDOW_WAIT: Duration = Duration::from_millis(10);

/// How long replicas have to confirm a write.
const REPLICA_WAIT_MS: u32 = 500;

pub(crate) type Answer = Result<Value, Failure>;

#[derive(Clone)]
pub(crate) enum Failure {
    /// Another node of the cluster has the key: for good, or with `asking` for this request.
    Redirect {
        address: String,
        asking: bool,
    },
    /// Its slot is moving, and the keys of the call are not on one node.
    Split,
    Error(StoreError),
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Redirect { .. } | Failure::Split => {
                Self::not_applied("the key is moving between nodes")
            }
            Failure::Error(error) => error,
        }
    }
}

/// How to send a request.
#[derive(Clone, Copy)]
pub(crate) struct Sending {
    /// See [`SharedConnection::call_within`].
    pub(crate) patience: Duration,
    /// Whether it follows an `ASK` redirect.
    pub(crate) asking: bool,
    /// Whether it leaves the epoch out, to name a single key.
    pub(crate) bare: bool,
}

impl Sending {
    pub(crate) const PLAIN: Self = Self::within(PATIENT);

    pub(crate) const fn within(patience: Duration) -> Self {
        Self {
            patience,
            asking: false,
            bare: false,
        }
    }
}

struct Pending {
    request: Request,
    sending: Sending,
    asker: Asker,
}

enum Asker {
    One(oneshot::Sender<Answer>),
    /// Shares a channel with others, and has this number among them.
    Numbered(usize, mpsc::UnboundedSender<(usize, Answer)>),
}

impl Asker {
    fn is_gone(&self) -> bool {
        matches!(self, Self::One(asker) if asker.is_closed())
    }

    fn tell(self, answer: Answer) {
        match self {
            Self::One(asker) => drop(asker.send(answer)),
            Self::Numbered(index, askers) => drop(askers.send((index, answer))),
        }
    }
}

pub(crate) struct BatchingConnection {
    link: SharedConnection<Connection>,
    pub(crate) setup: Arc<Setup>,
    /// How many replicas must confirm each lease that is granted or renewed here.
    replicas: u32,
    batches: Mutex<Batches<Pending>>,
    silent_since: Mutex<Option<Instant>>,
    /// Whether the server has been seen to grant.
    pub(crate) has_granted: AtomicBool,
    pub(crate) is_sharded: AtomicBool,
}

impl BatchingConnection {
    pub(crate) fn new(address: Address, setup: Arc<Setup>, replicas: u32) -> Arc<Self> {
        let shared = setup.clone();
        let link = SharedConnection::new(&setup.context, move || {
            let (address, setup) = (address.clone(), shared.clone());
            async move { Connection::open_for_locks(&address, &setup).await }
        });
        Arc::new(Self {
            link,
            setup,
            replicas,
            batches: Mutex::default(),
            silent_since: Mutex::default(),
            has_granted: AtomicBool::new(false),
            is_sharded: AtomicBool::new(false),
        })
    }

    /// Sends a request, whether or not the answer is awaited. It comes within about the timeout, or
    /// in a batch with a holder's request within that for late replies.
    pub(crate) fn send(
        self: &Arc<Self>,
        request: Request,
        sending: Sending,
    ) -> impl Future<Output = Answer> + use<> {
        let (answer, answered) = oneshot::channel();
        let asker = Asker::One(answer);
        self.push([Pending {
            request,
            sending,
            asker,
        }]);
        answered.map(|answer| answer.unwrap_or_else(|_| Err(Failure::Error(script::unexpected()))))
    }

    /// As [`send`](Self::send), with no allocation for each request. An answer has its request's index.
    pub(crate) fn send_all(
        self: &Arc<Self>,
        requests: impl Iterator<Item = Request>,
        sending: Sending,
    ) -> mpsc::UnboundedReceiver<(usize, Answer)> {
        let (answers, answered) = mpsc::unbounded_channel();
        self.push(requests.enumerate().map(|(index, request)| Pending {
            request,
            sending,
            asker: Asker::Numbered(index, answers.clone()),
        }));
        answered
    }

    fn push(self: &Arc<Self>, new: impl IntoIterator<Item = Pending>) {
        let mut batches = self.batches.lock();
        let is_first = batches.pending.is_empty();
        batches.pending.extend(new);
        let was_idle = batches.is_idle();
        let worker = self.hire(&mut batches);
        // With nothing to fold it with, waking the driver would only delay it. The batch is taken at once,
        // so that a thread which is held up here holds up no other's request.
        let own = (was_idle && is_in_place()).then(|| take(&mut batches, worker));
        drop(batches);
        if let Some(batch) = own {
            self.setup.errands.start(self.clone().work(worker, batch));
        } else if worker.is_some() || is_first {
            self.setup.errands.defer(self.clone().work(worker, None));
        }
    }

    /// Sends a plain command. An error reply is a value here, and leaves the connection in use.
    pub(crate) async fn ask(&self, command: &Cmd, patience: Duration) -> StoreResult<Value> {
        let ask = |connection: Arc<Connection>| async move { connection.ask(command).await };
        let patience = self.link.patience(patience);
        self.link.call_within(patience, ask).await
    }

    /// It connects if need be.
    pub(crate) async fn eviction(&self) -> StoreResult<Eviction> {
        self.link.call(|on| async move { Ok(on.eviction()) }).await
    }

    /// When the server was first sent a request after its last reply.
    pub(crate) fn silent_since(&self) -> Option<Instant> {
        *self.silent_since.lock()
    }

    fn hire(&self, batches: &mut Batches<Pending>) -> Option<u64> {
        batches.dismiss_overdue(WINDOW_WAIT);
        // Each WAIT holds up the connection, so a second request would gain nothing.
        batches.hire(if self.replicas > 0 { 1 } else { WINDOW })
    }

    async fn work(self: Arc<Self>, mut worker: Option<u64>, mut first: Option<Vec<Pending>>) {
        if worker.is_none() {
            sleep(WINDOW_WAIT).await;
            worker = self.hire(&mut self.batches.lock());
        }
        let next = || take(&mut self.batches.lock(), worker);
        while let Some(batch) = first.take().or_else(next) {
            self.flush(batch).await;
        }
    }

    async fn flush(&self, mut batch: Vec<Pending>) {
        self.silent_since.lock().get_or_insert_with(Instant::now);
        batch.sort_by_key(|it| (it.request.is_get(), it.request.entering().is_some()));
        let patience = batch.iter().map(|pending| pending.sending.patience).min();
        let mut connected = false;
        let exchange = self
            .link
            .call_within(patience.unwrap_or(PATIENT), |connection| {
                connected = true;
                self.exchange(connection, &mut batch)
            });
        let mut timeouts = self.setup.context.timeouts;
        // Such a request is a holder's, and is sent again meanwhile.
        if patience.is_some_and(|patience| patience < PATIENT) {
            timeouts = timeouts.for_late_replies();
        }
        let answers = timeout(timeouts.request, exchange)
            .await
            .unwrap_or_else(|| {
                Err(match connected {
                    true => timeouts.no_reply(),
                    false => no_connection(timeouts.request),
                })
            });
        if answers.is_ok() {
            *self.silent_since.lock() = None;
        }
        let answers = answers.unwrap_or_else(|error| vec![Err(Failure::Error(error)); batch.len()]);
        for (pending, answer) in batch.into_iter().zip(answers) {
            pending.asker.tell(answer);
        }
    }

    async fn exchange(
        &self,
        connection: Arc<Connection>,
        batch: &mut Vec<Pending>,
    ) -> StoreResult<Vec<Answer>> {
        self.is_sharded.store(connection.is_sharded, Relaxed);
        let grace = connection.grace_left();
        if !grace.is_zero() {
            let refusal = Failure::Error(StoreError::not_applied(format!(
                "the server has just started, and `restart_grace` refuses grants for {grace:.1?} more"
            )));
            for pending in batch.extract_if(.., |pending| pending.request.entering().is_some()) {
                pending.asker.tell(Err(refusal.clone()));
            }
        }
        // Where there are shards a call may touch only one lock, but the calls still travel together.
        let size = if connection.folds { CALL_SIZE } else { 1 };
        let kinds = batch.chunk_by(|one, next| one.request.is_get() == next.request.is_get());
        let calls: Vec<_> = kinds.flat_map(|kind| kind.chunks(size)).collect();
        let mut replies = self.run(&connection, &calls, 0).await?;
        // One call with the source loads the script, unless the calls go to several servers.
        for with_source in [1, usize::MAX] {
            let is_unknown = |&index: &usize| matches!(&replies[index].0, Value::ServerError(error) if error.code() == "NOSCRIPT");
            let forgotten: Vec<_> = (0..calls.len()).filter(is_unknown).collect();
            let again: Vec<_> = forgotten.iter().map(|&index| calls[index]).collect();
            let answers = self.run(&connection, &again, with_source).await?;
            for (index, reply) in forgotten.into_iter().zip(answers) {
                replies[index] = reply;
            }
        }

        let mut answers = Vec::with_capacity(batch.len());
        for (call, (reply, confirmed)) in calls.into_iter().zip(replies) {
            match reply {
                Value::Array(notes) if notes.len() == call.len() && call[0].request.is_get() => {
                    answers.extend(notes.into_iter().map(Ok));
                }
                Value::Array(values) if values.len() == call.len() => {
                    answers.extend(
                        values
                            .into_iter()
                            .map(|value| self.answer(value, &confirmed)),
                    );
                }
                Value::ServerError(error) => {
                    let failure = self.failure(&errors::text(&error));
                    answers.extend(call.iter().map(|_| Err(failure.clone())));
                }
                _ => return Err(script::unexpected()),
            }
        }
        Ok(answers)
    }

    /// Each call's reply, and whether enough replicas have its writes. The first calls, `with_source`
    /// of them, carry the script.
    async fn run(
        &self,
        connection: &Connection,
        calls: &[&[Pending]],
        with_source: usize,
    ) -> StoreResult<Vec<(Value, StoreResult<()>)>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let asking = |call: &[Pending]| call.iter().any(|pending| pending.sending.asking);
        let (may_evict, asks) = connection.may_evict();
        let keeper = Keeper {
            server: &connection.identity,
            // Where there are many epochs, one that is missing may be new.
            remembers: self.has_granted.load(Relaxed)
                && !self.setup.cluster
                && !connection.is_sharded,
            may_evict,
        };
        let mut commands = redis::pipe();
        let mut places = Vec::with_capacity(calls.len());
        for (index, call) in calls.iter().enumerate() {
            if asking(call) {
                commands.cmd("ASKING");
            }
            let mut command = Cmd::with_capacity(11 + 5 * call.len(), 192 + 96 * call.len());
            let requests = call.iter().map(|pending| &pending.request);
            if call[0].request.is_get() {
                command.arg("MGET");
                requests.for_each(|request| _ = command.arg(&**request.key()));
            } else {
                let form = match connection.needs_literals {
                    true => &forms::LITERAL,
                    false => &forms::USUAL,
                };
                match index < with_source {
                    true => command.arg("EVAL").arg(form.source),
                    false => command.arg("EVALSHA").arg(&*form.digest),
                };
                let is_bare =
                    self.setup.context.best_effort || call.iter().any(|it| it.sending.bare);
                let keeper = (!is_bare).then_some(keeper);
                script::write_call(&mut command, &self.setup.names, keeper, requests);
            }
            places.push(commands.len());
            commands.add_command(command);
        }
        if self.replicas > 0 {
            commands.cmd("WAIT").arg(self.replicas).arg(REPLICA_WAIT_MS);
        }
        if asks {
            commands.cmd("INFO").arg("memory");
        }
        let mut replies = connection.exchange(&commands).await?;
        if asks && let Some(Ok(memory)) = replies.pop().map(read) {
            connection.note_policy(&memory);
        }
        let confirmed = match self.replicas {
            0 => Ok(()),
            _ => self.confirmation(replies.pop().unwrap_or(Value::Nil)),
        };
        let mut take = |place| Some(std::mem::replace(replies.get_mut(place)?, Value::Nil));
        let reply = |place| {
            Ok((
                take(place).ok_or_else(script::unexpected)?,
                confirmed.clone(),
            ))
        };
        places.into_iter().map(reply).collect()
    }

    fn confirmation(&self, reply: Value) -> StoreResult<()> {
        let is_denied = matches!(&reply, Value::ServerError(error) if error.code() == "NOPERM");
        match read::<u32>(reply) {
            Ok(count) if count >= self.replicas => Ok(()),
            Ok(count) => Err(StoreError::unknown(format!(
                "{count} replicas confirmed the lease within {REPLICA_WAIT_MS}ms, and the URL asks for replicas={}",
                self.replicas
            ))),
            Err(error) if error.is_transient() => Err(StoreError::unknown(error)),
            Err(_) if is_denied => Err(StoreError::refused(
                "`replicas` needs the WAIT command: allow +wait",
            )),
            Err(error) => Err(StoreError::refused(format!(
                "`replicas` needs the WAIT command, which this server lacks ({error}): remove the \
                 option, and check fencing tokens, because a failover can then lose a grant"
            ))),
        }
    }

    fn answer(&self, value: Value, confirmed: &StoreResult<()>) -> Answer {
        if script::is_held(&value) || script::is_blocked(&value) {
            self.has_granted.store(true, Relaxed);
        }
        match (&value, confirmed) {
            (Value::BulkString(error), _) => Err(self.failure(&String::from_utf8_lossy(error))),
            (_, Err(error)) if script::is_held(&value) => Err(Failure::Error(error.clone())),
            _ => Ok(value),
        }
    }

    fn failure(&self, text: &str) -> Failure {
        match (errors::code(text), text.split(' ').nth(2)) {
            (code @ ("MOVED" | "ASK"), Some(address)) => {
                return Failure::Redirect {
                    address: address.into(),
                    asking: code == "ASK",
                };
            }
            ("TRYAGAIN", _) => return Failure::Split,
            // The server was demoted, and its name may lead to the new master by now.
            ("READONLY", _) => self.link.reset(),
            _ => {}
        }
        Failure::Error(errors::from_server(text))
    }
}

fn take(batches: &mut Batches<Pending>, worker: Option<u64>) -> Option<Vec<Pending>> {
    batches.take(worker?, |pending| {
        // Nothing else bounds the reads of callers that have gone.
        pending.retain(|it| !(it.request.is_get() && it.asker.is_gone()));
        std::mem::take(pending).into()
    })
}

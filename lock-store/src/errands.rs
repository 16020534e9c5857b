//! Runs short work on a runtime, with no task or timer for each piece.
//!
//! Most requests are answered within a millisecond, and a task, its timers and waking its thread would
//! cost more than the request. So work starts as an errand: one task polls all errands, and their long
//! timers are not set. What is still unfinished at the next sweep becomes a task, which sets them.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::task::{ArcWake, waker_ref};
use tokio::runtime::Handle;
use tokio::task::unconstrained;
use tokio::time::sleep;

use crate::sync::Mutex;

const SWEEP: Duration = Duration::from_millis(25);

/// A timer this long can wait for the sweep.
const LONG: Duration = Duration::from_millis(100);

thread_local! {
    /// The waker of the errand that is being polled.
    static POLLED: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
    static IN_PLACE: Cell<bool> = const { Cell::new(false) };
}

type Work = BoxFuture<'static, ()>;

pub struct Errands {
    runtime: Handle,
    lists: Mutex<Lists>,
    /// The deferred errands that have not had their first poll. It grows only while `lists` is locked.
    deferred: AtomicUsize,
}

#[derive(Default)]
struct Lists {
    unswept: Vec<Arc<Errand>>,
    woken: Vec<(Arc<Errand>, Work)>,
    has_runner: bool,
    idle_runner: Option<Waker>,
}

struct Errand {
    errands: Arc<Errands>,
    state: Mutex<State>,
    /// Whether it belongs to a [`Standing`], and so is never swept.
    stands: bool,
}

enum State {
    /// Someone has the work, and polls it.
    Out {
        woken: bool,
    },
    Waiting(Work),
    /// Swept, or dropped by its `Standing`.
    Gone,
}

impl Errands {
    pub fn new(runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            lists: Mutex::default(),
            deferred: 0.into(),
        })
    }

    /// Polls the work once in place, unless it would overtake deferred work. So requests reach the store in
    /// the order of the calls, and one that needs no I/O needs no other thread.
    pub fn start(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let work = Box::pin(unconstrained(work));
        // A thread that is ending may have lost what Tokio needs to enter a runtime.
        let is_ending = || Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
        if self.deferred.load(SeqCst) > 0 || is_ending() {
            return self.line_up(work);
        }
        let (errand, _inside) = (self.errand(false), self.runtime.enter());
        let outer = IN_PLACE.replace(true);
        let is_pending = errand.poll(work);
        IN_PLACE.set(outer);
        if is_pending {
            self.tell_runner(false, |lists| lists.unswept.push(errand));
        }
    }

    /// Leaves the first poll to the runtime, after the tasks that are ready there.
    pub fn defer(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        self.line_up(Box::pin(unconstrained(work)));
    }

    fn line_up(self: &Arc<Self>, work: Work) {
        let errand = self.errand(false);
        self.tell_runner(true, |lists| {
            self.deferred.fetch_add(1, SeqCst);
            lists.unswept.push(errand.clone());
            lists.woken.push((errand, work));
        });
    }

    fn errand(self: &Arc<Self>, stands: bool) -> Arc<Errand> {
        Arc::new(Errand {
            errands: self.clone(),
            state: Mutex::new(State::Out { woken: false }),
            stands,
        })
    }

    fn tell_runner(self: &Arc<Self>, wakes: bool, change: impl FnOnce(&mut Lists)) {
        let mut lists = self.lists.lock();
        change(&mut lists);
        let idle = lists.idle_runner.take_if(|_| wakes);
        let has_runner = mem::replace(&mut lists.has_runner, true);
        drop(lists);
        if !has_runner {
            self.runtime.spawn(Runner(Some(self.clone())).run());
        } else if let Some(runner) = idle {
            runner.wake();
        }
    }

    /// Polls those that have been woken, and has the caller woken when there are more.
    fn poll_woken(&self, batch: &mut Vec<(Arc<Errand>, Work)>, runner: &Waker) {
        let mut lists = self.lists.lock();
        // What the first round wakes goes before the tasks that it starts, which so can serve both.
        for _ in 0..2 {
            mem::swap(batch, &mut lists.woken);
            let deferred = self.deferred.load(SeqCst);
            drop(lists);
            for (errand, work) in batch.drain(..) {
                errand.poll(work);
            }
            self.deferred.fetch_sub(deferred, SeqCst);
            lists = self.lists.lock();
        }
        if lists.woken.is_empty() {
            lists.idle_runner = Some(runner.clone());
        } else {
            drop(lists);
            runner.wake_by_ref();
        }
    }
}

/// The task that polls errands. It ends when a sweep finds none.
struct Runner(Option<Arc<Errands>>);

impl Runner {
    async fn run(mut self) {
        let mut batch = Vec::new();
        while let Some(errands) = &self.0 {
            let mut pause = pin!(sleep(SWEEP));
            poll_fn(|cx| {
                let is_over = pause.as_mut().poll(cx);
                errands.poll_woken(&mut batch, cx.waker());
                is_over
            })
            .await;
            let mut lists = errands.lists.lock();
            let unswept = mem::take(&mut lists.unswept);
            if unswept.is_empty() && lists.woken.is_empty() {
                *lists = Lists::default();
                drop(lists);
                self.0 = None;
                return;
            }
            drop(lists);
            for work in unswept.iter().filter_map(|errand| errand.end()) {
                errands.runtime.spawn(work);
            }
        }
    }
}

impl Drop for Runner {
    /// A runtime that shuts down drops its errands, as it does its tasks.
    fn drop(&mut self) {
        if let Some(errands) = &self.0 {
            let lists = mem::take(&mut *errands.lists.lock());
            // All end first, or dropping one could wake the next, and so on down the stack.
            let ended: Vec<_> = lists.unswept.iter().map(|errand| errand.end()).collect();
            drop(ended);
        }
    }
}

impl Errand {
    /// Returns whether the work is unfinished. A panic ends only this work.
    fn poll(self: &Arc<Self>, mut work: Work) -> bool {
        let waker = waker_ref(self);
        let outer = POLLED.replace(if self.stands {
            std::ptr::null()
        } else {
            waker.data()
        });
        let poll = || work.as_mut().poll(&mut Context::from_waker(&waker));
        let poll = catch_unwind(AssertUnwindSafe(poll));
        POLLED.set(outer);
        let is_pending = matches!(poll, Ok(Poll::Pending));
        if is_pending {
            self.put_back(work);
        }
        is_pending
    }

    fn put_back(self: &Arc<Self>, work: Work) {
        let mut state = self.state.lock();
        if let State::Out { woken } = &mut *state {
            if mem::take(woken) {
                drop(state);
                self.queue(work);
            } else {
                *state = State::Waiting(work);
            }
        } else if !self.stands {
            drop(state);
            self.errands.runtime.spawn(work);
        }
    }

    fn queue(self: &Arc<Self>, work: Work) {
        let push = |lists: &mut Lists| lists.woken.push((self.clone(), work));
        self.errands.tell_runner(true, push);
    }

    /// Takes the work if it is waiting, and otherwise has it polled once more.
    fn take(&self) -> Option<Work> {
        let mut state = self.state.lock();
        match mem::replace(&mut *state, State::Out { woken: false }) {
            State::Waiting(work) => return Some(work),
            State::Out { .. } => *state = State::Out { woken: true },
            State::Gone => *state = State::Gone,
        }
        None
    }

    fn end(&self) -> Option<Work> {
        match mem::replace(&mut *self.state.lock(), State::Gone) {
            State::Waiting(work) => Some(work),
            _ => None,
        }
    }
}

impl ArcWake for Errand {
    fn wake_by_ref(errand: &Arc<Self>) {
        if let Some(work) = errand.take() {
            errand.queue(work);
        }
    }
}

/// An errand that goes on until this is dropped, such as a connection's traffic.
pub struct Standing(Arc<Errand>);

impl Standing {
    /// On the current runtime.
    pub fn new(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let errand = Errands::new(Handle::current()).errand(true);
        errand.queue(Box::pin(work));
        Self(errand)
    }

    /// Runs what would wake the errand, and then polls that on this thread, unless another does.
    pub fn poll_after<T>(&self, wakes: impl FnOnce() -> T) -> T {
        let work = self.0.take();
        let output = wakes();
        if let Some(work) = work {
            if let State::Out { woken } = &mut *self.0.state.lock() {
                *woken = false;
            }
            self.0.poll(work);
        }
        output
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        drop(self.0.end());
    }
}

/// Whether the caller runs in [`Errands::start`], and so as a rule on the application's thread.
pub fn is_in_place() -> bool {
    IN_PLACE.get()
}

/// To be awaited before a timer of this length is set. In an errand, it waits for the sweep.
pub async fn put_off(timer: Duration) {
    // Under another waker, the task's first poll might not get here.
    let is_errand = |cx: &Context| !POLLED.get().is_null() && cx.waker().data() == POLLED.get();
    poll_fn(|cx| match timer >= LONG && is_errand(cx) {
        true => Poll::Pending,
        false => Poll::Ready(()),
    })
    .await;
}

/// `None` if the work is still unfinished `limit` after its first poll.
pub fn timeout<F: Future>(limit: Duration, work: F) -> impl Future<Output = Option<F::Output>> {
    let timer = async move {
        let timer = sleep(limit);
        put_off(limit).await;
        timer.await;
    };
    Unless { work, timer }
}

pin_project_lite::pin_project! {
    /// `None` if the timer ends first. Unlike an async function, it has only one copy of the work.
    pub struct Unless<F, T> {
        #[pin]
        pub work: F,
        #[pin]
        pub timer: T,
    }
}

impl<F: Future, T: Future> Future for Unless<F, T> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.work.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            // Work that has used up the task's budget must not hide the timer.
            Poll::Pending => pin!(unconstrained(this.timer)).poll(cx).map(|_| None),
        }
    }
}

#[cfg(test)]
mod tests;

//! Runs short work in one loop on a runtime.
//!
//! Most requests are answered within a millisecond, and waking a thread to start each would cost more
//! than the request. So an errand has its first poll where it is started, and the loop does the rest.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use async_task::{Builder, Runnable, Task};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::unconstrained;

use crate::sync::Mutex;

/// The loop keeps a timer for this long after it was busy. A longer one that an errand sets from
/// another thread then need not wake the runtime.
const BUSY: Duration = Duration::from_millis(100);

/// With more errands than this ready to run, callers should start no others.
const BACKLOG: usize = 1024;

thread_local! {
    static IN_PLACE: Cell<bool> = const { Cell::new(false) };
}

pub struct Errands {
    runtime: Handle,
    /// Each errand that is ready to run, and whether that is its first poll.
    ready: UnboundedSender<(Runnable, bool)>,
    backlog: AtomicUsize,
    /// The errands in `ready` that have not had their first poll.
    deferred: AtomicUsize,
    /// `None` once the runtime has ended, which drops its errands as it does its tasks.
    unfinished: Mutex<Option<Vec<Task<()>>>>,
}

impl Errands {
    pub fn new(runtime: Handle) -> Arc<Self> {
        let (ready, queue) = unbounded_channel();
        let errands = Arc::new(Self {
            runtime,
            ready,
            backlog: 0.into(),
            deferred: 0.into(),
            unfinished: Mutex::new(Some(Vec::new())),
        });
        let errands_loop = Loop(Arc::downgrade(&errands), queue);
        errands.runtime.spawn(errands_loop.run());
        errands
    }

    /// Polls the work once in place, unless it would overtake deferred work. So requests reach the store in
    /// the order of the calls, and one that needs no I/O needs no other thread.
    pub fn start(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        // A thread that is ending may have lost what Tokio needs to enter a runtime.
        let is_ending = || Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
        if self.deferred.load(SeqCst) > 0 || self.ready.is_closed() || is_ending() {
            return self.defer(work);
        }
        let (errand, task) = self.errand(work);
        let (outer, _inside) = (IN_PLACE.replace(true), self.runtime.enter());
        errand.run();
        IN_PLACE.set(outer);
        if !task.is_finished() {
            self.keep(task);
        }
    }

    /// Leaves the first poll to the loop, after the errands that are ready there.
    pub fn defer(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let (errand, task) = self.errand(work);
        self.keep(task);
        self.deferred.fetch_add(1, SeqCst);
        self.line_up(errand, true);
    }

    pub fn is_behind(&self) -> bool {
        self.backlog.load(SeqCst) > BACKLOG && !self.ready.is_closed()
    }

    /// A panic ends only this errand.
    fn errand(
        self: &Arc<Self>,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> (Runnable, Task<()>) {
        let errands = self.clone();
        let wake = move |errand| errands.line_up(errand, false);
        let builder = Builder::new().propagate_panic(true);
        builder.spawn(|()| unconstrained(work), wake)
    }

    fn line_up(&self, errand: Runnable, is_first: bool) {
        self.backlog.fetch_add(1, SeqCst);
        drop(self.ready.send((errand, is_first)));
    }

    fn keep(&self, task: Task<()>) {
        if let Some(tasks) = &mut *self.unfinished.lock() {
            if tasks.len() == tasks.capacity() {
                forget_finished(tasks);
            }
            tasks.push(task);
        }
    }
}

fn forget_finished(tasks: &mut Vec<Task<()>>) {
    tasks.retain(|task| !task.is_finished());
    tasks.shrink_to(2 * tasks.len() + 64);
    tasks.reserve(tasks.len());
}

struct Loop(Weak<Errands>, UnboundedReceiver<(Runnable, bool)>);

impl Loop {
    async fn run(mut self) {
        while let Some(mut next) = self.1.recv().await
            && let Some(errands) = self.0.upgrade()
        {
            let run_all = async {
                loop {
                    next.0.run();
                    errands.backlog.fetch_sub(1, SeqCst);
                    errands.deferred.fetch_sub(next.1.into(), SeqCst);
                    next = self.1.recv().await?;
                }
            };
            let _: Option<Option<()>> = timeout(BUSY, run_all).await;
            errands.unfinished.lock().as_mut().map(forget_finished);
        }
    }
}

impl Drop for Loop {
    /// All are cancelled before the queue drops any, so dropping one wakes no other.
    fn drop(&mut self) {
        let errands = self.0.upgrade();
        drop(errands.as_ref().and_then(|it| it.unfinished.lock().take()));
    }
}

/// An errand that goes on until this is dropped, such as a connection's traffic.
pub struct Standing {
    /// `Some` while someone will poll it in place if it is woken.
    caught: Arc<Mutex<Option<Option<Runnable>>>>,
    _task: Task<()>,
}

impl Standing {
    /// On the current runtime.
    pub fn new(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let (errands, caught) = (Errands::new(Handle::current()), Arc::<Mutex<_>>::default());
        let catcher = caught.clone();
        let wake = move |errand| {
            let mut caught = catcher.lock();
            if let Some(place) = &mut *caught {
                return *place = Some(errand);
            }
            drop(caught);
            errands.line_up(errand, false);
        };
        let (errand, _task) = Builder::new().propagate_panic(true).spawn(|()| work, wake);
        errand.schedule();
        Self { caught, _task }
    }

    /// Runs what would wake the errand, and then polls that on this thread, unless another does.
    pub fn poll_after<T>(&self, wakes: impl FnOnce() -> T) -> T {
        self.caught.lock().get_or_insert(None);
        let output = wakes();
        let caught = self.caught.lock().take();
        caught.flatten().map(Runnable::run);
        output
    }
}

/// Whether the caller runs in [`Errands::start`], and so as a rule on the application's thread.
pub fn is_in_place() -> bool {
    IN_PLACE.get()
}

/// `None` if the work is still unfinished `limit` after its first poll.
pub fn timeout<F: Future>(limit: Duration, work: F) -> impl Future<Output = Option<F::Output>> {
    let timer = async move { tokio::time::sleep(limit).await };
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

//! Finishes a future whose caller has dropped it.

use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tracing::{Instrument, Span};

/// Polls a future in place, and spawns what is left of it on drop. Without a Tokio runtime it is dropped.
#[derive(Debug)]
pub struct RunToEnd<F: Future + 'static> {
    unfinished: Option<Pin<Box<F>>>,
    /// None unless `F` is `Send`.
    runtime: Option<Handle>,
    span: Span,
}

impl<F: Future + 'static> RunToEnd<F> {
    /// For a future that is known to be `Send`.
    pub fn new(future: F) -> Self
    where
        F: Send,
    {
        Self::on(Handle::try_current().ok(), future)
    }

    /// For any future. One that is not `Send` is dropped with its caller.
    pub(crate) fn if_send(future: F) -> Self {
        Self::on(
            Handle::try_current().ok().filter(|_| is_send::<F>()),
            future,
        )
    }

    fn on(runtime: Option<Handle>, future: F) -> Self {
        Self {
            unfinished: Some(Box::pin(future)),
            runtime,
            span: Span::current(),
        }
    }
}

impl<F: Future + 'static> Future for RunToEnd<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out, so that a future that panics is dropped and not spawned.
        let mut future = self.unfinished.take().expect("polled after completion");
        let poll = future.as_mut().poll(cx);
        if poll.is_pending() {
            self.unfinished = Some(future);
        }
        poll
    }
}

impl<F: Future + 'static> Drop for RunToEnd<F> {
    fn drop(&mut self) {
        if let (Some(future), Some(runtime)) = (self.unfinished.take(), &self.runtime) {
            runtime.spawn(Sendable(future).instrument(self.span.clone()));
        }
    }
}

/// A future that is `Send`. Its output is dropped on the thread that made it.
struct Sendable<F>(Pin<Box<F>>);

#[allow(
    unsafe_code,
    reason = "a bound `F: Send` would refuse recursive functions, and those that are not `Send`"
)]
// SAFETY: the only value is made above, and a `RunToEnd` has a runtime only if `F` is `Send`.
unsafe impl<F> Send for Sendable<F> {}

impl<F: Future> Future for Sendable<F> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx).map(drop)
    }
}

/// Whether `T` is `Send`, asked where `T` need not be.
///
/// [`Iterator::fuse`] promises to yield nothing after a `None`, and is documented to leave that to an
/// iterator that is a [`FusedIterator`]. So an item after the `None` proves that the impl below applies.
fn is_send<T: 'static>() -> bool {
    struct NoneAtFirst<T>(bool, PhantomData<T>);

    impl<T> Iterator for NoneAtFirst<T> {
        type Item = ();

        fn next(&mut self) -> Option<()> {
            std::mem::replace(&mut self.0, true).then_some(())
        }
    }

    impl<T: Send> FusedIterator for NoneAtFirst<T> {}

    let mut items = NoneAtFirst::<T>(false, PhantomData).fuse();
    items.next().is_none() && items.next().is_some()
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn only_what_is_send_counts_as_send() {
        fn holding<T: Default + 'static>() -> bool {
            fn of<F: 'static>(_: F) -> bool {
                is_send::<F>()
            }
            of(async {
                let _across_the_await = T::default();
                std::future::ready(()).await;
            })
        }
        assert!(is_send::<std::cell::Cell<u8>>() && holding::<String>());
        assert!(!is_send::<*const u8>() && !holding::<Rc<u8>>());
    }
}

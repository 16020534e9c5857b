//! How the attribute runs a function, by the types of its parameters.
//!
//! The expansion calls `kind` on a [`Parameter`] behind several references, and the first impl that fits
//! its type answers. Those that name axum are in the expansion, because only the user's crate has it.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::request::enter;
use crate::run_to_end::RunToEnd;
use crate::{Lease, LockError, LockRequest};

tokio::task_local! {
    /// Whether the first lock around a request's handler has kept that from running.
    static WAS_REFUSED: Cell<Option<bool>>;
}

/// Polls a route, and tells whether its handler did not run because it did not get its lock.
pub async fn notice_refusal<F: Future>(route: F) -> (F::Output, bool) {
    let route = async { (route.await, WAS_REFUSED.with(Cell::get) == Some(true)) };
    WAS_REFUSED.scope(Cell::new(None), route).await
}

/// Says that a handler is about to run, or that it will not.
pub fn note_refusal(is_refused: bool) {
    let _ = WAS_REFUSED.try_with(|it| it.set(it.get().or(Some(is_refused))));
}

/// A function that takes an axum extractor. A server drops it when its client hangs up.
#[derive(Debug)]
pub struct Handler;

/// Any other function.
#[derive(Debug)]
pub struct Plain;

impl Handler {
    /// One extractor is enough.
    pub fn or<Kind>(self, _: Kind) -> Self {
        self
    }

    /// As [`Plain::run`], but a body that has started runs to its end.
    pub async fn run<F: Future + 'static>(
        self,
        request: LockRequest,
        body: impl FnOnce(Lease) -> F + 'static,
    ) -> Result<F::Output, LockError> {
        let scope = enter(request).await;
        note_refusal(scope.is_err());
        let scope = scope?;
        RunToEnd::if_send(async move {
            // A call around this one drops it on a loss, and it must not run on from there.
            let output = scope.unless_outer_is_lost(scope.call(body)).await;
            scope.exit().await;
            output
        })
        .await
    }
}

impl Plain {
    /// The next parameter decides.
    pub fn or<Kind>(self, next: Kind) -> Kind {
        next
    }

    /// Runs a body of any type under the request's lock.
    pub async fn run<F: Future>(
        self,
        request: LockRequest,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        enter(request).await?.run(body).await
    }
}

/// Stands for a parameter's type.
#[derive(Debug)]
pub struct Parameter<T>(pub PhantomData<T>);

/// Asked first: axum can extract a `String` and `Bytes`, but any function may take those.
pub trait IsText {
    /// What the parameter makes of its function.
    fn kind(&self) -> Plain {
        Plain
    }
}

impl<T: AsRef<[u8]>> IsText for &&&&Parameter<T> {}

/// Asked last.
pub trait IsOther {
    /// What the parameter makes of its function.
    fn kind(&self) -> Plain {
        Plain
    }
}

impl<T> IsOther for Parameter<T> {}

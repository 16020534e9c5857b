//! A call that remembers, in each of the ways in which the attribute runs a body.

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::run::Run;
use super::search::{Found, begin, search};
use super::stored::{Earlier, Ending};
use crate::blocking::block_on;
use crate::expansion::{detach, runtime_to_detach_on};
use crate::handler::{Handler, Plain, note_refusal};
use crate::run_to_end::RunToEnd;
use crate::{Lease, LockError, LockRequest};

/// A return type whose value can be remembered.
#[diagnostic::on_unimplemented(
    message = "`remember` cannot store the value of `{Self}`",
    label = "expected `Result<T, _>` with `T: Serialize + DeserializeOwned`",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to the value's type, or return an id",
    note = "to remember the response of a route, use `lock_tower::IdempotencyLayer`"
)]
pub trait Rememberable: Sized {
    /// What is to be stored.
    fn ending(&self) -> Ending;

    /// What a later call returns.
    fn replay(earlier: Earlier) -> Result<Self, LockError>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned, E> Rememberable for Result<T, E> {
    fn ending(&self) -> Ending {
        self.as_ref().map_or(Ending::Failed, Ending::value)
    }

    fn replay(earlier: Earlier) -> Result<Self, LockError> {
        earlier.value().map(Ok)
    }
}

/// A call whose body returns an `R`. Only [`once`] has the bound, so a wrong type is one error.
#[derive(Debug)]
pub struct Once<R> {
    request: LockRequest,
    remember: Duration,
    name: Option<Cow<'static, str>>,
    ending: fn(&R) -> Ending,
    replay: fn(Earlier) -> Result<R, LockError>,
}

/// A call by the function with this name, if any.
pub fn once<R: Rememberable>(
    request: LockRequest,
    remember: Duration,
    name: Option<&'static str>,
) -> Once<R> {
    Once {
        request,
        remember,
        name: name.map(Cow::Borrowed),
        ending: R::ending,
        replay: R::replay,
    }
}

/// The path of the function that declares the type `Inside`. An attribute cannot see the `impl` around it.
pub fn function_around<Inside>() -> String {
    let path = std::any::type_name::<Inside>().replace("::{{closure}}", "");
    path.rsplit_once("::").map_or("", |(it, _)| it).into()
}

async fn finish<R>(
    run: Run,
    ending: fn(&R) -> Ending,
    output: Result<R, LockError>,
) -> Result<R, LockError> {
    let ending = output.as_ref().map_or(Ending::Unknown, ending);
    // A failure is logged and retried. The body's value still belongs to the caller.
    drop(run.end(ending).await);
    output
}

impl<R> Once<R> {
    pub(super) async fn run<F: Future<Output = R>>(
        self,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<R, LockError> {
        let run = match begin(self.request, self.remember, self.name).await? {
            Found::Run(run) => run,
            Found::Earlier(earlier) => return (self.replay)(earlier),
        };
        let output = run.scope().call(body).await;
        finish(run, self.ending, output).await
    }

    /// As [`run_blocking`](crate::blocking::run_blocking).
    pub fn run_blocking(self, body: impl FnOnce(Lease) -> R) -> Result<R, LockError> {
        let run = match block_on(search(self.request, self.remember, self.name, true))? {
            Found::Run(run) => run,
            Found::Earlier(earlier) => return (self.replay)(earlier),
        };
        let output = run.scope().call_blocking(body);
        block_on(finish(run, self.ending, Ok(output)))
    }

    /// As [`run_detached`](crate::expansion::run_detached).
    pub async fn run_detached<F>(
        self,
        body: impl FnOnce(Lease) -> F + Send + 'static,
    ) -> Result<R, LockError>
    where
        F: Future<Output = R> + Send + 'static,
        R: Send + 'static,
    {
        let runtime = runtime_to_detach_on()?;
        let run = match begin(self.request, self.remember, self.name).await? {
            Found::Run(run) => run,
            Found::Earlier(earlier) => return (self.replay)(earlier),
        };
        let call = async move {
            let output = run.scope().call(body).await;
            finish(run, self.ending, output).await
        };
        detach(runtime, call).await
    }
}

impl Plain {
    /// As [`run`](Self::run), for a call that remembers.
    pub async fn run_once<F: Future>(
        self,
        once: Once<F::Output>,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        once.run(body).await
    }
}

impl Handler {
    /// As [`run`](Self::run), for a call that remembers.
    pub async fn run_once<F: Future + 'static>(
        self,
        once: Once<F::Output>,
        body: impl FnOnce(Lease) -> F + 'static,
    ) -> Result<F::Output, LockError> {
        let found = begin(once.request, once.remember, once.name).await;
        note_refusal(found.is_err());
        let run = match found? {
            Found::Run(run) => run,
            Found::Earlier(earlier) => return (once.replay)(earlier),
        };
        RunToEnd::if_send(async move {
            let output = run
                .scope()
                .unless_outer_is_lost(run.scope().call(body))
                .await;
            finish(run, once.ending, output).await
        })
        .await
    }
}

//! A password, which may be another for each new connection.

use std::fmt;
use std::iter::{from_fn, once};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{StoreError, StoreResult};

pub type Fetch = Arc<dyn Fn() -> BoxFuture<'static, StoreResult<String>> + Send + Sync>;

type Asker = oneshot::Sender<StoreResult<String>>;

#[derive(Clone)]
pub enum Password {
    Fixed(String),
    /// The thread to ask, and how long it may take.
    Changing(mpsc::UnboundedSender<Asker>, Duration),
}

impl Password {
    /// `fetch` may block, panic or spawn tasks, so it gets a thread and a runtime of its own. They end
    /// with the last clone.
    pub fn changing(fetch: Fetch, limit: Duration) -> std::io::Result<Self> {
        let (asks, mut asked) = mpsc::unbounded_channel::<Asker>();
        let serve = async move {
            while let Some(first) = asked.recv().await {
                let fetch = fetch.clone();
                let task = AbortOnDropHandle::new(tokio::spawn(async move { fetch().await }));
                let fetched = timeout(limit, task).await.map_err(|_| late(limit));
                let panicked = |_| {
                    Err(StoreError::not_applied(
                        "fetching the password has panicked",
                    ))
                };
                let password = fetched.and_then(|ended| ended.unwrap_or_else(panicked));
                // A renewal replaces a connection that is slow to open. If each had to wait for a
                // fetch of its own, none would ever be used.
                for asker in once(first).chain(from_fn(|| asked.try_recv().ok())) {
                    let _ = asker.send(password.clone());
                }
            }
        };
        let runtime = || Builder::new_current_thread().enable_all().build();
        let thread = std::thread::Builder::new().name("lock-password".into());
        thread.spawn(move || runtime().map(|runtime| runtime.block_on(serve)))?;
        Ok(Self::Changing(asks, limit))
    }

    pub async fn get(&self) -> StoreResult<String> {
        let (asks, limit) = match self {
            Self::Fixed(password) => return Ok(password.clone()),
            Self::Changing(asks, limit) => (asks, *limit),
        };
        let (asker, reply) = oneshot::channel();
        let _ = asks.send(asker);
        let reply = timeout(limit, reply).await.map_err(|_| late(limit))?;
        reply.map_err(|_| StoreError::not_applied("no thread fetches the password"))?
    }
}

fn late(limit: Duration) -> StoreError {
    StoreError::not_applied(format!("fetching the password took over {limit:?}"))
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

//! A password, which may be another for each new connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};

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
            while let Some(mut asker) = asked.recv().await {
                let fetch = fetch.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        () = asker.closed() => {}
                        password = async { fetch().await } => drop(asker.send(password)),
                    }
                });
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
        let failed = |why| StoreError::not_applied(format!("fetching the password {why}"));
        let reply = tokio::time::timeout(limit, reply).await;
        let reply = reply.map_err(|_| failed(format!("took over {limit:?}")))?;
        reply.map_err(|_| failed("has panicked".into()))?
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

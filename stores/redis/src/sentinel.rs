//! Follows the master that the sentinels name.
//!
//! They are asked all the time, because a master that was replaced goes on taking writes for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::batching::{Answer, Sending};
use super::connection::{Address, Connection, read};
use super::options::Login;
use super::script::{Request, unexpected};
use super::server::Server;
use super::{Setup, Topology};
use lock_store::sync::Mutex;
use lock_store::{Host, SharedConnection, StoreError, StoreResult, report};

/// The pause between rounds of questions, and how long a round waits for more after its first answer.
const ROUND: Duration = Duration::from_millis(250);

pub(crate) struct Sentinel {
    master: Arc<Mutex<Server>>,
    _following: AbortOnDropHandle<()>,
}

struct Sentinels {
    links: Vec<SharedConnection<Connection>>,
    name: String,
    limit: Duration,
}

/// What a sentinel believes. Each failover has a larger epoch.
struct View {
    epoch: u64,
    master: Host,
}

pub(crate) async fn connect(
    hosts: &[Host],
    name: String,
    login: &Login,
    setup: &Arc<Setup>,
) -> StoreResult<Sentinel> {
    let link = |host: &Host| {
        let access = (
            Address::Tcp(host.clone(), setup.options.tls.clone()),
            login.clone(),
        );
        SharedConnection::new(&setup.context, move || {
            let (address, login) = access.clone();
            async move { Connection::open(&address, &login).await }
        })
    };
    let links = hosts.iter().map(link).collect();
    let limit = setup.context.timeouts.connect();
    let sentinels = Sentinels { links, name, limit };
    let (view, _) = sentinels.newest_view().await?;
    let node = Server::at(&view.master, setup);
    node.connect().await?;
    let master = Arc::new(Mutex::new(node));
    let following = tokio::spawn(sentinels.follow(view, master.clone(), setup.clone()));
    Ok(Sentinel {
        master,
        _following: AbortOnDropHandle::new(following),
    })
}

impl Sentinels {
    async fn follow(self, mut current: View, master: Arc<Mutex<Server>>, setup: Arc<Setup>) {
        loop {
            sleep(ROUND).await;
            let (view, everyone) = match self.newest_view().await {
                Ok(answer) => answer,
                Err(error) => {
                    report!(debug, %error, "no sentinel answers; staying with the last master");
                    continue;
                }
            };
            // An older epoch comes from a sentinel that is cut off, unless all were set up anew.
            if view.epoch < current.epoch && !everyone {
                continue;
            }
            if view.master != current.master {
                let node = Server::at(&view.master, &setup);
                let address = node.address();
                report!(info, master = %address, "the sentinels name a new master");
                let old = std::mem::replace(&mut *master.lock(), node.clone());
                old.replaced_by(|_| Some(node.clone()));
                setup.context.wakeups.wake_all();
            }
            current = view;
        }
    }

    /// The newest view among those who answer, and whether everyone did.
    async fn newest_view(&self) -> StoreResult<(View, bool)> {
        let mut answers: FuturesUnordered<_> =
            self.links.iter().map(|link| self.ask(link)).collect();
        let (mut views, mut failure) = (Vec::new(), None::<StoreError>);
        let mut deadline = Instant::now() + self.limit;
        while let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await {
            match answer {
                Ok(view) => {
                    deadline = deadline.min(Instant::now() + ROUND);
                    views.push(view);
                }
                Err(error) => failure = failure.filter(|kept| !kept.is_transient()).or(Some(error)),
            }
        }
        let everyone = views.len() == self.links.len();
        let newest = views.into_iter().max_by_key(|view| view.epoch);
        newest
            .map(|view| (view, everyone))
            .ok_or_else(|| match failure {
                Some(error) => {
                    StoreError::new(error.fault, format!("asking the sentinels: {error}"))
                }
                None => {
                    StoreError::not_applied(format!("no sentinel answered within {:?}", self.limit))
                }
            })
    }

    async fn ask(&self, link: &SharedConnection<Connection>) -> StoreResult<View> {
        let mut questions = redis::pipe();
        // During a failover only the second of these has the new address.
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let replies = link.call(|connection| async move { connection.exchange(&questions).await });
        let explain = |error: StoreError| match error.to_string() {
            text if text.contains("password") => StoreError::refused(
                "they want other credentials: set `sentinel_password`, and `sentinel_user` if they have users",
            ),
            text if text.contains("unknown command") => StoreError::refused(
                "the server is no sentinel: list the sentinels, or write redis://",
            ),
            text if text.contains("No such master") => {
                StoreError::refused("they know no master of that name: check the URL's path")
            }
            _ => error,
        };
        let replies = replies.await.map_err(explain)?;
        let [state, address] = replies.try_into().map_err(|_| unexpected())?;
        let state: HashMap<String, String> = read(state).map_err(explain)?;
        let epoch = state
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok());
        let (name, port) = read(address)?;
        Ok(View {
            epoch: epoch.ok_or_else(unexpected)?,
            master: Host { name, port },
        })
    }
}

impl Topology for Sentinel {
    fn send(&self, request: Request, sending: Sending) -> BoxFuture<'_, Answer> {
        let master = self.master.lock().clone();
        master.submit(request, sending)
    }

    fn only_master(&self) -> Option<Server> {
        Some(self.master.lock().clone())
    }

    async fn masters(&self) -> StoreResult<Vec<Server>> {
        Ok(vec![self.master.lock().clone()])
    }

    fn publisher(&self, _attempt: usize) -> Option<Server> {
        Some(self.master.lock().clone())
    }
}

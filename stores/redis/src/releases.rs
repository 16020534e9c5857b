//! Repeats a master's last releases to its successor.
//!
//! A replica can have heard of a grant and not of its release, and would keep the key for a whole ttl.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;

use super::batching::Sending;
use super::options::Layout;
use super::script::Request;
use super::server::Server;
use lock_store::Op;
use lock_store::sync::Mutex;

const TRIES: usize = 5;
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Releases {
    last: Mutex<VecDeque<Op>>,
    limit: usize,
}

impl Releases {
    /// `None` where nobody tells us of a failover.
    pub(crate) fn limit(layout: &Layout) -> Option<usize> {
        match layout {
            // A replaced master stays in use for a second or so, until the sentinels announce it.
            Layout::Sentinel { .. } => Some(2048),
            Layout::Cluster(_) => Some(256),
            _ => None,
        }
    }

    pub(crate) fn new(limit: usize) -> Self {
        let last = Mutex::default();
        Self { last, limit }
    }

    pub(crate) fn note(&self, request: &Request) {
        if let Request::Apply(leave @ Op::Leave { .. }) = request {
            let mut releases = self.last.lock();
            if releases.len() == self.limit {
                releases.pop_front();
            }
            releases.push_back(leave.clone());
        }
    }

    /// Sends each in the background to the server that now has its key. What fails is left to expire.
    pub(crate) fn repeat(&self, successor: impl Fn(&str) -> Option<Server>) {
        let releases = std::mem::take(&mut *self.last.lock());
        let repeat = |leave: Op| {
            let node = successor(leave.key())?;
            Some(async move {
                for _ in 0..TRIES {
                    let request = Request::Apply(leave.clone());
                    if node.submit(request, Sending::PLAIN).await.is_ok() {
                        return;
                    }
                    tokio::time::sleep(PAUSE).await;
                }
            })
        };
        tokio::spawn(join_all(releases.into_iter().filter_map(repeat)));
    }
}

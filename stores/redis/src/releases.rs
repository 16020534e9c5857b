//! A master's last releases, to repeat to its successor.
//!
//! A replica can have heard of a grant and not of its release, and would keep the key for a whole ttl.

use std::collections::VecDeque;

use super::options::Layout;
use super::script::Request;
use lock_store::Op;
use lock_store::sync::Mutex;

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

    pub(crate) fn take(&self) -> VecDeque<Op> {
        std::mem::take(&mut *self.last.lock())
    }
}

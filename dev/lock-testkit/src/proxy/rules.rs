//! What the proxy and its connections share.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

/// The faults of one direction.
#[derive(Clone, Copy, Default)]
pub(super) struct Lane {
    pub(super) delay: Duration,
    pub(super) swallow: bool,
    pub(super) stall: bool,
}

pub(super) type Rewrite = Arc<dyn Fn(Vec<u8>) -> Vec<u8> + Send + Sync>;

/// Connections are numbered as they arrive, so a bound selects those that were open at some time.
pub(super) struct Rules {
    pub(super) target: SocketAddr,
    pub(super) requests: Lane,
    pub(super) replies: Lane,
    pub(super) cut: bool,
    pub(super) closed_below: u64,
    pub(super) held_below: u64,
    pub(super) rewrite: Option<Rewrite>,
    pub(super) rewrite_requests: Option<Rewrite>,
    pub(super) stopped: bool,
}

pub(super) struct Shared {
    pub(super) rules: watch::Sender<Rules>,
    pub(super) connections: AtomicU64,
    pub(super) open: AtomicUsize,
    pub(super) requests: AtomicUsize,
    pub(super) recording: Mutex<Option<Vec<Vec<u8>>>>,
}

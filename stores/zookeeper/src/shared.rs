//! What all sessions of a locker have in common.

use std::sync::Arc;

use lock_store::Wakeups;
use tokio_util::sync::CancellationToken;

use super::dial::Ensemble;
use super::layout::Layout;

pub(crate) struct Shared {
    pub(crate) ensemble: Ensemble,
    pub(crate) layout: Layout,
    pub(crate) wakeups: Arc<Wakeups>,
    pub(crate) dropped: CancellationToken,
}

//! What a body knows about the lock it runs under.

use std::fmt;
use std::sync::Arc;

use super::grant::Grant;
use crate::{Key, LockError};

/// A view of a held lock: its keys, its fencing tokens and whether it is still good.
///
/// A lease does not keep the lock. Its [`Guard`](crate::Guard), or the call that runs the body, does.
#[derive(Clone)]
pub struct Lease {
    pub(crate) grant: Arc<Grant>,
    /// Sorted by key, and never empty.
    pub(crate) tokens: Arc<[(Key, u64)]>,
}

impl Lease {
    /// The key. Of several, the first in sorted order.
    pub fn key(&self) -> &Key {
        &self.tokens[0].0
    }

    /// The fencing token of [`key`](Self::key). It is below 2<sup>53</sup>, and for an exclusive lease
    /// larger than that of every earlier grant of the key.
    ///
    /// Nothing can stop a paused process or recall a write that was sent. So give the token to the
    /// resource, and have it refuse a write with a smaller token than one it has seen.
    pub fn token(&self) -> u64 {
        self.tokens[0].1
    }

    /// The fencing token of one of several keys, or `None` if this lease does not have that key.
    pub fn token_for(&self, key: impl Into<Key>) -> Option<u64> {
        self.position(&key.into()).map(|index| self.tokens[index].1)
    }

    pub(crate) fn position(&self, key: &Key) -> Option<usize> {
        self.tokens.binary_search_by(|(held, _)| held.cmp(key)).ok()
    }

    /// Whether the lease is good at this instant. It reads the clock and does no I/O.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) once the lease is lost or released, and from then on.
    pub fn check(&self) -> Result<(), LockError> {
        self.grant.check()
    }

    /// Resolves once the lease is lost or released.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        self.grant.ended().await;
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("tokens", &self.tokens)
            .finish_non_exhaustive()
    }
}

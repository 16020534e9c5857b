//! How long things may take.

use std::time::Duration;

use crate::{StoreError, StoreResult};

/// How long one operation may take.
pub const ROUND_TRIP: Duration = Duration::from_secs(2);

/// How long connecting may take.
pub const CONNECT: Duration = Duration::from_secs(5);

/// The patience of a request that is in no hurry.
pub const PATIENT: Duration = CONNECT;

/// How long a store refuses a late `Enter` of a ticket that has left.
pub const TOMBSTONE: Duration = Duration::from_secs(60);

/// Gives a request [`ROUND_TRIP`] to finish.
pub async fn timed<T>(request: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
    let reply = tokio::time::timeout(ROUND_TRIP, request).await;
    reply.unwrap_or_else(|_| Err(StoreError::no_reply()))
}

impl StoreError {
    pub fn no_reply() -> Self {
        Self::unknown(format!("no reply within {ROUND_TRIP:?}"))
    }
}

//! The times and assertions that only these cases share.

use super::*;

pub(crate) fn hold(key: &str, ttl: Duration) -> Job {
    Job::Hold {
        key: key.into(),
        ttl,
        min_hold: None,
    }
}

/// The client stops sending, on a store that has no heartbeats.
pub(crate) async fn assert_falls_silent(case: &Case, client: &Client) {
    let silent = async || {
        let before = client.route.requests();
        sleep(SHORT).await;
        client.route.requests() == before
    };
    if case.store.exceptions.silent_when_idle {
        eventually("the client is silent for a ttl", silent).await;
    }
}

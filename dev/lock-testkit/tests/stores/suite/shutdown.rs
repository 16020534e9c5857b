//! Shutting a locker down.

use super::*;

pub(crate) async fn shutdown_waits_for_background_releases(case: &Case) {
    let (client, rival) = (case.client().await, case.locker().await);
    let guard = take(&client, "k").await;
    client
        .route
        .each(|proxy| proxy.delay(Direction::Requests, ms(300)));
    drop(guard);
    client.shutdown(PATIENCE).await;
    assert_free(&rival, "k").await;
}

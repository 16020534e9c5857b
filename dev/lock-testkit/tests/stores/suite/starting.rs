//! `lazy`, `ping` and `timeout`.

use lock_core::LockerBuilder;

use super::*;

fn builder(case: &Case, url: &str) -> LockerBuilder {
    case.builder().url(url)
}

pub(crate) async fn a_lazy_locker_starts_while_its_store_is_down_and_ping_tells(case: &Case) {
    let (route, rival) = (case.deployment.route(), case.locker().await);
    assert_fails!(
        builder(case, &with_option(&route.url, "misspelt=1")).lazy(),
        Config
    );
    route.each(Proxy::cut);
    let locker = builder(case, &route.url).lazy().unwrap();
    assert_fails!(locker.ping().await, Unavailable);
    assert_fails!(locker.lock("k").try_acquire().await, Unavailable);

    let waiter = tokio::spawn(locker.lock("k").ttl(SHORT).wait(PATIENCE).acquire());
    sleep(ms(300)).await;
    route.each(Proxy::heal);
    let guard = waiter.await.unwrap().unwrap();
    assert_kept(&guard, &rival, SHORT + SLACK).await;
    guard.release().await.unwrap();
    locker.ping().await.unwrap();

    route.each(Proxy::cut);
    assert_fails!(locker.ping().await, Unavailable);
    route.each(Proxy::heal);
    eventually("it is ready again", async || locker.ping().await.is_ok()).await;
    locker.shutdown(Duration::ZERO).await;
    assert_fails!(locker.ping().await, ShuttingDown);
}

pub(crate) async fn a_longer_timeout_lets_a_slow_store_answer(case: &Case) {
    let route = case.deployment.route();
    let patient = builder(case, &route.url).timeout(10 * DEFAULT_TIMEOUT);
    let (patient, usual) = (
        patient.connect().await.unwrap(),
        case.connect(&route.url).await,
    );
    let (guard, ()) = (take(&patient, "k").await, usual.ping().await.unwrap());
    patient.ping().await.unwrap();
    route.each(|proxy| proxy.delay(Direction::Replies, DEFAULT_TIMEOUT + ms(300)));
    let (slow, late) = tokio::join!(patient.ping(), usual.ping());
    slow.unwrap();
    assert_fails!(late, Unavailable);
    guard.release().await.unwrap();
}

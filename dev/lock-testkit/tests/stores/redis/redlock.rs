//! Majorities.

use futures_util::{StreamExt, stream};
use lock_testkit::Direction;

use super::*;

fn start() -> Option<Deployment> {
    (servers::REDLOCK.start)()
}

#[tokio::test]
async fn tokens_grow_across_majorities_when_one_server_is_an_hour_ahead() {
    let group = started!(start());
    let route = group.route();
    let locker = connect(&route.url).await;
    let ahead = assert_free(&locker, "k").await + 3_600_000_000;
    tell(&group.servers[0], &format!("SET lock:%%mark {ahead}"));
    route.proxies[2].cut();
    let first = take(&locker, "k").await;
    let first_token = first.token();
    assert!(first_token > ahead);
    first.release().await.unwrap();
    route.proxies[2].heal();
    group.servers[0].kill();
    assert!(take(&locker, "k").await.token() > first_token);
}

#[tokio::test]
async fn a_server_that_granted_late_with_a_larger_token_confirms_no_smaller_one() {
    let group = started!(start());
    let route = group.route();
    let locker = connect(&route.url).await;
    let ahead = assert_free(&locker, "warm").await + 3_600_000_000;
    tell(&group.servers[0], &format!("SET lock:%%mark {ahead}"));
    route.proxies[0].stall(Direction::Requests);
    route.proxies[2].delay(Direction::Replies, ms(300));
    let call = tokio::spawn(locker.lock("k").wait(PATIENCE).run(token));
    eventually("two grant", async || has(&group.servers[2], "lock:k")).await;
    route.proxies[2].swallow(Direction::Requests);
    sleep(ms(600)).await;
    route.proxies[0].heal();
    assert!(call.await.unwrap().unwrap() > ahead);
}

#[tokio::test]
async fn a_slow_server_that_makes_the_majority_keeps_the_lease() {
    let group = started!(start());
    let route = group.route();
    let (locker, ttl) = (connect(&route.url).await, ms(9000));
    tell(&group.servers[0], "SET lock:k theirs");
    let guard = locker.lock("k").ttl(ttl).acquire().await.unwrap();
    route.proxies[2].delay(Direction::Replies, ms(600));
    sleep(ttl).await;
    guard.check().unwrap();
}

/// With one server out, before or after connecting, no call waits for it. With two, none succeeds.
async fn works_without_a_minority(fault: fn(&Server)) {
    let group = started!(start());
    let before = connect(&group.url()).await;
    let held = take_short(&before, "held").await;
    eventually("all have it", async || {
        group.servers.iter().all(|one| has(one, "lock:held"))
    })
    .await;
    fault(&group.servers[0]);
    let after = connect(&group.url()).await;
    // Waiting for the missing server would take two seconds a call.
    let cycles = async {
        for locker in [&before, &after].repeat(25) {
            assert_free(locker, "k").await;
        }
    };
    within(2 * PROMPT, "the calls end", cycles).await;
    assert_kept(&held, &after, SHORT).await;
    assert_eq!(after.list("").await.unwrap().len(), 1);
    assert!(warnings(&after).await.contains("is not usable"));
    drop(Contention::start(&group.url()).await);

    fault(&group.servers[1]);
    for locker in [&before, &after] {
        assert_unavailable(locker.lock("k").try_acquire().await, "");
    }
    let cleared = eventually("it is clear", async || !has(&group.servers[2], "lock:k"));
    within(PROMPT, "nothing is left on the third", cleared).await;
    assert_told(&held).await;
}

#[tokio::test]
async fn one_stopped_server_changes_nothing_and_two_make_it_unavailable() {
    works_without_a_minority(Server::kill).await;
}

#[tokio::test]
async fn one_frozen_server_changes_nothing_and_two_make_it_unavailable() {
    works_without_a_minority(Server::pause).await;
}

/// One server accepts connections, so it may have each ticket that it is sent, but it confirms none.
async fn is_left_out_until_it_works(is_silent: bool) {
    let group = started!(start());
    let route = group.route();
    let locker = connect(&route.url).await;
    assert_free(&locker, "warm").await;
    let sent = Arc::new(Mutex::new(String::new()));
    let kept = sent.clone();
    route.proxies[0].rewrite_requests(move |piece| {
        let text = String::from_utf8_lossy(&piece);
        kept.lock().unwrap().push_str(&text);
        text.replace("EVALSHA", "HGETALL").into()
    });
    route.proxies[0].rewrite_replies(move |piece| {
        let is_dropped = is_silent && String::from_utf8_lossy(&piece).contains("hgetall");
        if is_dropped { Vec::new() } else { piece }
    });
    let cycle = async |name, number| assert_free(&locker, &format!("{name}{number}")).await;
    let cycles = |name| stream::iter(0..600).map(move |number| cycle(name, number));
    cycles("early").buffer_unordered(16).count().await;
    // Their requests have timed out by then.
    sleep(ms(2500)).await;
    cycles("late").buffer_unordered(16).count().await;
    let was_sent = |key| sent.lock().unwrap().contains(key);
    assert!(was_sent("lock:early") && !was_sent("lock:late"));

    route.proxies[0].rewrite_requests(|piece| piece);
    eventually("it votes again", async || {
        let _guard = take(&locker, "k").await;
        sleep(ms(50)).await;
        has(&group.servers[0], "lock:k")
    })
    .await;
}

#[tokio::test]
async fn a_server_that_answers_no_call_is_left_out_until_it_does() {
    is_left_out_until_it_works(true).await;
}

#[tokio::test]
async fn a_server_that_answers_each_call_with_an_error_is_left_out_until_it_works() {
    is_left_out_until_it_works(false).await;
}

#[tokio::test]
async fn a_release_that_no_majority_confirms_is_an_error() {
    let group = started!(start());
    group.servers[0].kill();
    let guard = take(&connect(&group.url()).await, "k").await;
    tell(&group.servers[1], "ACL SETUSER default -@scripting");
    let message = guard.release().await.unwrap_err().to_string();
    assert!(message.contains("NOPERM"), "{message}");
}

#[tokio::test]
async fn a_minority_that_is_taken_blocks_nobody_and_a_majority_does() {
    let group = started!(start());
    let locker = connect(&group.url()).await;
    tell(&group.servers[0], "SET lock:k theirs");
    assert_eq!(locker.list("").await.unwrap(), []);
    assert_free(&locker, "k").await;
    tell(&group.servers[1], "SET lock:k theirs");
    assert_busy(&locker, "k").await;
    let cleared = eventually("it is clear", async || !has(&group.servers[2], "lock:k"));
    within(PROMPT, "the one vote is given back", cleared).await;
}

#[tokio::test]
async fn a_grant_that_reaches_a_slow_server_after_the_release_does_not_stay() {
    let group = started!(start());
    let route = group.route();
    let locker = connect(&route.url).await;
    assert_free(&locker, "warm").await;
    route.proxies[2].stall(Direction::Requests);
    let granted = assert_free(&locker, "k").await;
    route.proxies[2].heal();
    let slow = &group.servers[2];
    let arrived = async || ask::<Option<u64>>(slow, &["GET", "lock:%%mark"]) >= Some(granted);
    eventually("the grant arrives", arrived).await;
    let cleared = eventually("it is clear", async || !has(slow, "lock:k"));
    within(PROMPT, "the late grant is removed", cleared).await;
}

#[tokio::test]
async fn a_release_is_published_to_a_waiter() {
    let group = started!(start());
    let locker = connect(&group.url()).await;
    let guard = take(&locker, "k").await;
    let waiter = tokio::spawn(locker.lock("k").wait(PATIENCE).run(token));
    let server = &group.servers[0];
    eventually("it subscribes", async || {
        info(server, "pubsub_channels").unwrap() == "1"
    })
    .await;
    // The holder has subscribed too, as it waited for the first grace.
    let is_watched = |one| {
        let queue: Option<String> = ask(one, &["HGET", "lock:k", "queue"]);
        queue.is_some_and(|it| !it.ends_with(" -"))
    };
    eventually("it has asked", async || {
        group.servers.iter().any(is_watched)
    })
    .await;
    let wake_ups = Vec::from_iter(group.servers.iter().map(count_wake_ups));
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap();
    assert!(wake_ups.into_iter().any(|count| count() > 0));
}

#[tokio::test]
async fn a_wrong_password_is_refused_and_a_server_listed_twice_is_found() {
    let group = started!(start());
    let wrong = group.url().replace("://", &format!("://nobody:{SECRET}@"));
    assert_refused(&wrong, "refused the user name or the password").await;
    let alias = Proxy::start(group.servers[0].addr());
    let locker = connect(&format!("{},{}", group.url(), alias.addr())).await;
    assert!(warnings(&locker).await.contains("votes twice"));
}

#[tokio::test]
async fn of_rivals_that_try_once_and_split_the_votes_one_wins() {
    let group = started!(start());
    pass_first_grace(&connect(&group.url()).await).await;
    let mut rivals = Vec::new();
    for nearest in 0..3 {
        let route = group.route();
        let locker = connect(&route.url).await;
        route.each(|proxy| proxy.delay(Direction::Requests, ms(3)));
        route.proxies[nearest].heal();
        rivals.push((locker, route));
    }
    for key in 0..20 {
        let calls = rivals
            .iter()
            .map(|(locker, _)| locker.lock(key.to_string()).try_acquire());
        let results = futures_util::future::join_all(calls).await;
        assert_eq!(results.iter().flatten().count(), 1, "{results:?}");
    }
}

#[tokio::test]
async fn a_waiter_rests_after_a_split_vote_but_not_behind_a_bare_majority() {
    let group = started!(start());
    pass_first_grace(&connect(&group.url()).await).await;
    let requests = async |key: &str, reaches_all: bool| {
        for server in &group.servers[1..] {
            tell(server, &format!("SET lock:{key} theirs"));
        }
        let route = group.route();
        let locker = connect(&route.url).await;
        route.proxies[0].delay(Direction::Replies, ms(50));
        route.proxies[1].delay(Direction::Replies, ms(60));
        if !reaches_all {
            route.proxies[2].cut();
        }
        let before = route.proxies[1].requests();
        let waiting = locker.lock(key).wait(PATIENCE).acquire();
        assert!(tokio::time::timeout(ms(6000), waiting).await.is_err());
        route.proxies[1].requests() - before
    };
    let (split, refused) = tokio::join!(requests("split", false), requests("refused", true));
    assert!(split * 2 < refused, "{split} against {refused}");
}

#[tokio::test]
async fn a_server_that_refuses_the_deciding_renewal_is_not_said_to_be_silent() {
    let group = started!((servers::REDLOCK.start)());
    let guard = take_short(&connect(&group.url()).await, "k").await;
    let [_, without, refusing] = &group.servers[..] else {
        panic!("it has three servers");
    };
    tell(without, "SET lock:k another");
    tell(refusing, "ACL SETUSER default -@scripting");
    assert_told(&guard).await;
    let message = guard.check().unwrap_err().to_string();
    assert!(message.contains("NOPERM"), "{message}");
}

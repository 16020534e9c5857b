//! Several processes, some of which are stopped or killed.

use lock_testkit::servers::redis::REDIS;

use super::*;

fn start(name: &str, orders: &[&str]) -> Child {
    Child::start(module_path!(), name, orders)
}

#[tokio::test]
async fn eight_processes_lose_no_increment_at_any_level_with_or_without_an_earlier_read() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    count_in_processes(&bank).await;
}

/// `LOCK_TEST_INCREMENTS` sets how many each process makes.
pub(in super::super) async fn count_in_processes(bank: &Bank) {
    let times = std::env::var("LOCK_TEST_INCREMENTS").unwrap_or("50".into());
    for begin in LEVELS {
        for reads_first in ["false", "true"] {
            write(&bank.pool, 0).await.unwrap();
            let count = |_| start("count", &[&bank.url, begin, reads_first, &times]);
            let retries = child::together((0..8).map(count).collect());
            let (count, expected) = (bank.count().await, 8 * times.parse::<i64>().unwrap());
            println!("{begin}, reads first: {reads_first}, count: {count}, retries: {retries:?}");
            assert_eq!(count, expected);
        }
    }
}

#[tokio::test]
#[ignore = "a part of another test"]
async fn count() {
    let [url, begin, reads_first, times] = child::orders();
    let (pool, mut retries) = (connect(&url, 1).await, 0);
    let attempt = async || -> Result<(), Box<dyn std::error::Error>> {
        let mut tx = pool.begin_with(AssertSqlSafe(&*begin)).await?;
        if reads_first == "true" {
            read(&mut *tx).await?;
        }
        lock(&mut tx, "counter").wait(PATIENCE).await?;
        increment(&mut tx).await?;
        Ok(tx.commit().await?)
    };
    child::wait();
    for _ in 0..times.parse().unwrap() {
        let mut pause = Duration::from_millis(1);
        while let Err(error) = attempt().await {
            // At SERIALIZABLE the counter's own statements can be refused too.
            let state = (error.downcast_ref::<sqlx::Error>())
                .and_then(|error| error.as_database_error()?.code());
            let is_own = state.is_some_and(|state| state == "40001") && begin.contains("SERIAL");
            let is_lock = matches!(
                error.downcast_ref(),
                Some(LockError::RetryTransaction { .. })
            );
            assert!(is_own || is_lock, "{error}");
            sleep(pause).await;
            (pause, retries) = ((pause * 2).min(Duration::from_millis(200)), retries + 1);
        }
    }
    child::say(retries);
}

#[tokio::test]
async fn a_killed_process_frees_its_keys_at_once() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let mut holder = start("hold", &[&bank.url]);
    assert_eq!(holder.hear(), "ready");
    assert!(!bank.is_free("k").await);
    drop(holder);
    let mut tx = bank.begin().await;
    lock(&mut tx, "k")
        .wait(Duration::from_secs(1))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "a part of another test"]
async fn hold() {
    let [url] = child::orders();
    let mut tx = connect(&url, 1).await.begin().await.unwrap();
    lock(&mut tx, "k").await.unwrap();
    child::wait();
}

#[tokio::test]
async fn twenty_processes_can_run_setup_together() {
    let Some(url) = new_database().await else {
        return;
    };
    let children = (0..20).map(|_| start("set_up", &[&url])).collect();
    assert_eq!(child::together(children), ["Ok(())"; 20]);
    let mut tx = connect(&url, 1).await.begin().await.unwrap();
    lock(&mut tx, "k").await.unwrap();
}

#[tokio::test]
#[ignore = "a part of another test"]
async fn set_up() {
    let [url] = child::orders();
    let pool = connect(&url, 1).await;
    child::wait();
    child::say(format!("{:?}", setup(&pool).await));
}

#[tokio::test]
async fn a_holder_that_was_stopped_past_its_ttl_is_refused_and_without_the_fence_loses_an_update() {
    let (Some(bank), Some(redis)) = (Bank::new().await, (REDIS.start)()) else {
        return;
    };
    let locker = Locker::connect(&redis.url()).await.unwrap();
    for (fences, outcome) in [("true", "refused"), ("false", "committed")] {
        write(&bank.pool, 0).await.unwrap();
        let mut first = start("add_ten", &[&bank.url, &redis.url(), fences]);
        assert_eq!(first.hear(), "ready");
        first.process.pause();

        let rival = locker.lock("k").wait(PATIENCE).acquire().await.unwrap();
        let mut tx = bank.begin().await;
        fence(&mut tx, &rival).await.unwrap();
        increment(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        rival.release().await.unwrap();

        first.process.resume();
        first.go_on();
        assert_eq!(first.hear(), outcome);
        // Both updates would make 11.
        assert_eq!(bank.count().await, if fences == "true" { 1 } else { 10 });
    }
}

#[tokio::test]
async fn a_holder_that_is_stopped_after_its_fence_commits_before_its_rival_passes() {
    let (Some(bank), Some(redis)) = (Bank::new().await, (REDIS.start)()) else {
        return;
    };
    let mut first = start("add_ten", &[&bank.url, &redis.url(), "early"]);
    assert_eq!(first.hear(), "ready");
    first.process.pause();
    let locker = Locker::connect(&redis.url()).await.unwrap();
    let rival = locker.lock("k").wait(PATIENCE).acquire().await.unwrap();
    let mut tx = bank.begin().await;
    assert_fails!(fence(&mut tx, &rival).wait(NOW).await, Busy);

    first.process.resume();
    first.go_on();
    fence(&mut tx, &rival).wait(PATIENCE).await.unwrap();
    increment(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(bank.count().await, 11);
}

#[tokio::test]
#[ignore = "a part of another test"]
async fn add_ten() {
    let [url, redis, fences] = child::orders();
    let (pool, locker) = (
        connect(&url, 1).await,
        Locker::connect(&redis).await.unwrap(),
    );
    let request = locker.lock("k").ttl(Duration::from_secs(1));
    let guard = request.acquire().await.unwrap();
    let n = read(&pool).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    if fences == "early" {
        fence(&mut tx, &guard).await.unwrap();
    }
    child::wait();
    if fences == "true" {
        assert_fails!(fence(&mut tx, &guard).await, Lost);
        return child::say("refused");
    }
    write(&mut *tx, n + 10).await.unwrap();
    tx.commit().await.unwrap();
    child::say("committed");
}

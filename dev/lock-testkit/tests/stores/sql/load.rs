//! Cases that keep two cores busy, and so run one at a time.

use super::*;

pub(crate) async fn a_long_stall_under_load_leaves_a_small_record(db: &Db) {
    let ((locker, proxy), bystander) = (db.client("").await, db.locker("").await);
    let kept = bystander.lock("kept").ttl(SHORT).acquire().await.unwrap();
    assert_free(&locker, "hot").await;
    proxy.stall(Direction::Both);
    let stalled = Instant::now();
    let call = async |number: u32| {
        sleep(ms(2) * number).await;
        let own = locker.lock(format!("own{number}"));
        let calls = [locker.lock("hot"), own].map(|request| request.try_acquire());
        assert!(join_all(calls).await.iter().all(Result::is_err));
    };
    join_all((0..3000).map(call)).await;
    proxy.heal();
    take(&locker, "hot").await.release().await.unwrap();
    locker.shutdown(PATIENCE).await;

    kept.check().unwrap();
    // Past the window, one new ticket is sent for each timeout.
    let probes = stalled.elapsed().as_secs() as usize / 2;
    let rows = db.names().await.len();
    assert!(rows <= 512 + 2 + probes, "{rows} rows");
    let longest = db
        .sql("SELECT max(length(record)) FROM distributed_locks")
        .await;
    assert!(longest[0].parse::<usize>().unwrap() < 4096, "{longest:?}");
}

pub(crate) async fn a_holder_keeps_its_lease_among_two_hundred_processes(db: &Db) {
    let (holder, ttl) = (db.locker("").await, Duration::from_secs(10));
    let guard = holder.lock("k").ttl(ttl).acquire().await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..200 {
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command
            .env("LOCK_URL", db.url("pool=2"))
            .env("LOCK_NAMESPACE", "lock");
        waiters.push(Worker::spawn(command, &hold("k", ttl)));
        sleep(ms(20)).await;
    }
    sleep(2 * ttl).await;
    guard.check().unwrap();
    waiters.iter_mut().for_each(Worker::assert_silent);
    guard.release().await.unwrap();
    let first = waiters
        .iter_mut()
        .map(|waiter| Box::pin(waiter.number_after("held")));
    futures_util::future::select_all(first).await;
}

pub(crate) async fn a_far_holder_renews_and_releases_among_impatient_tasks(db: &Db) {
    let ((holder, proxy), rival) = (db.client("").await, db.locker("").await);
    let guard = holder.lock("k").ttl(ms(3000)).acquire().await.unwrap();
    proxy.delay(Direction::Both, ms(10));
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..30 {
        let request = rival.lock("k").wait(ms(20));
        tasks.spawn(async move { while request.clone().acquire().await.is_err() {} });
    }
    sleep(ms(7000)).await;
    guard.release().await.unwrap();
    tasks.join_all().await;
}

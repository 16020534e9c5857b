//! `lock` and `lock_all`.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_key_is_held_until_the_commit_or_the_rollback() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    for commits in [false, true, false] {
        let mut tx = bank.holding("stock:7").await;
        lock(&mut tx, "stock:7").wait(NOW).await.unwrap();
        assert!(!bank.is_free("stock:7").await);
        assert_eq!(bank.is_free("stock:8").await, HAS_ROW_LOCKS);
        match commits {
            true => tx.commit().await.unwrap(),
            false => tx.rollback().await.unwrap(),
        }
        assert!(bank.is_free("stock:7").await);
    }
}

#[tokio::test]
async fn a_waiter_outlasts_several_turns_and_sees_the_holders_write() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (mut holder, mut waiter) = (bank.holding("k").await, bank.begin().await);
    let hold = async {
        increment(&mut holder).await.unwrap();
        sleep(Duration::from_secs(3)).await;
        holder.commit().await.unwrap();
    };
    let wait = lock(&mut waiter, "k").wait(Duration::MAX);
    tokio::join!(hold, wait).1.unwrap();
    assert_eq!(read(&mut *waiter).await.unwrap(), 1);
}

#[tokio::test]
async fn busy_names_its_key_and_leaves_the_transaction_and_the_session_as_they_were() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (holder, mut tx) = (bank.holding("b").await, bank.begin().await);
    tx.execute(SESSION[0]).await.unwrap();
    let before = settings(&mut *tx).await;
    if HAS_ROW_LOCKS {
        write(&mut *tx, 10).await.unwrap();
    }
    let started = std::time::Instant::now();
    let busy = assert_fails!(lock_all(&mut tx, ["c", "b", "a"]).await, Busy);
    assert!(started.elapsed() >= Duration::from_secs(5));
    assert!(
        busy.contains(if HAS_ROW_LOCKS { "\"b\"" } else { "\"a\"" }),
        "{busy}"
    );
    assert_eq!(settings(&mut *tx).await, before);

    holder.commit().await.unwrap();
    lock_all(&mut tx, ["a", "b"]).await.unwrap();
    assert_eq!(settings(&mut *tx).await, before);
    increment(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(bank.count().await, if HAS_ROW_LOCKS { 11 } else { 1 });
}

#[tokio::test]
async fn keys_compare_byte_for_byte_and_stay_text() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let long = |last| "é".repeat(511) + "x" + last;
    let (long_a, long_b) = (long("a"), long("b"));
    let keys = [
        "a",
        "A",
        "á",
        "a ",
        "a\0",
        "a\0b",
        "🔒",
        "\\",
        "\\x61",
        "{a,b}",
        "\"",
        "$1",
        "?",
        "NULL",
        "'); DROP TABLE counter; --",
        &long_a,
        &long_b,
    ];
    let mut tx = bank.begin().await;
    lock_all(&mut tx, keys.iter().chain(&keys)).await.unwrap();
    tx.commit().await.unwrap();
    let rows = bank
        .pool
        .fetch_all("SELECT name FROM lock_fences ORDER BY name");
    let stored = Vec::from_iter(
        rows.await
            .unwrap()
            .iter()
            .map(|row| row.get::<Vec<u8>, _>(0)),
    );
    let mut sorted = keys.map(str::as_bytes);
    sorted.sort_unstable();
    assert_eq!(stored, sorted);
    assert_eq!(bank.count().await, 0);
}

#[tokio::test]
async fn keys_have_the_limits_of_leases() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (mut tx, id) = (bank.begin().await, "");
    let keys = |count| (0..count).map(|n| format!("{n:01024}"));
    assert_fails!(lock(&mut tx, "").await, InvalidKey);
    assert_fails!(lock(&mut tx, "x".repeat(1025)).await, InvalidKey);
    assert_fails!(lock(&mut tx, lock_core::key!("a:<id>")).await, InvalidKey);
    assert_fails!(lock_all(&mut tx, keys(0)).await, InvalidKey);
    assert_fails!(lock_all(&mut tx, keys(257)).await, InvalidKey);
    lock_all(&mut tx, keys(256)).await.unwrap();
    assert!(!bank.is_free(&keys(256).next_back().unwrap()).await);
}

#[tokio::test]
async fn sets_in_opposite_orders_do_not_deadlock() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let transfers = [["a", "b"], ["b", "a"]].map(async |keys| {
        for _ in 0..25 {
            let mut tx = bank.begin().await;
            lock_all(&mut tx, keys).wait(PATIENCE).await.unwrap();
            increment(&mut tx).await.unwrap();
            tx.commit().await.unwrap();
        }
    });
    join_all(transfers).await;
    assert_eq!(bank.count().await, 50);
}

#[tokio::test]
async fn a_deadlock_tells_one_side_to_retry() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (mut first, mut second) = (bank.holding("a").await, bank.begin().await);
    match HAS_ROW_LOCKS {
        true => lock(&mut second, "b").await.unwrap(),
        false => drop(read(&mut *second).await.unwrap()),
    }
    write(&mut *first, 1).await.unwrap();
    let cross = async |mut tx: Transaction<'_, Db>, key| {
        let locked = lock(&mut tx, key).wait(PATIENCE).await;
        if locked.is_err() {
            // The server may have ended the transaction, and a lock outside one would hold nothing.
            assert_fails!(lock(&mut tx, "c").await, RetryTransaction);
        }
        sleep(Duration::from_millis(200)).await;
        locked
    };
    match tokio::join!(cross(first, "b"), cross(second, "a")) {
        (Ok(()), failed) | (failed, Ok(())) => {
            let message = assert_fails!(failed, RetryTransaction);
            assert!(message.contains("retry the transaction"), "{message}");
        }
        both => panic!("{both:?}"),
    }
}

#[tokio::test]
async fn a_snapshot_from_before_the_last_holder_is_refused_however_often_it_asks() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    // With a new row, and with one that the snapshot has.
    for _ in 0..2 {
        let mut stale = bank.pool.begin_with(SNAPSHOT).await.unwrap();
        read(&mut *stale).await.unwrap();
        let mut holder = bank.holding("k").await;
        increment(&mut holder).await.unwrap();
        holder.commit().await.unwrap();
        assert_fails!(lock_all(&mut stale, ["a", "k"]).await, RetryTransaction);
        assert_fails!(lock(&mut stale, "k").await, RetryTransaction);
        stale.rollback().await.unwrap();
    }
}

#[tokio::test]
async fn a_cancelled_call_leaves_the_pools_connection_clean() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (_holder, pool) = (bank.holding("held").await, connect(&bank.url, 1).await);
    let before = settings(&pool).await;
    // Before the request is sent, while it is on its way, and while it waits.
    let free = (0..8).map(|step| ("free", Duration::from_micros(step * 300), step % 2 == 0));
    let held = [false, true].map(|rolls_back| ("held", Duration::from_millis(120), rolls_back));
    for (key, patience, rolls_back) in free.chain(held) {
        let mut tx = pool.begin().await.unwrap();
        let _ = timeout(patience, lock(&mut tx, key).wait(Duration::MAX)).await;
        match rolls_back {
            true => drop(tx.rollback().await),
            false => drop(tx),
        }
        let after = timeout(Duration::from_secs(10), settings(&pool)).await;
        assert_eq!(after.expect("the connection still waits"), before);
        assert_eq!(bank.is_free("free").await, HAS_ROW_LOCKS);
    }
}

#[tokio::test]
async fn wait_bounds_the_call_however_many_others_get_the_key_meanwhile() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let (pool, wait) = (connect(&bank.url, 30).await, Duration::from_secs(1));
    bank.holding("k").await.commit().await.unwrap();
    let call = async |mut tx: Transaction<'static, Db>| {
        let before = settings(&mut *tx).await;
        let locked = timeout(3 * wait, lock(&mut tx, "k").wait(wait)).await;
        let locked = locked.expect("it has waited too long");
        assert_eq!(settings(&mut *tx).await, before);
        match locked {
            Ok(()) => sleep(Duration::from_millis(300)).await,
            busy => drop(assert_fails!(busy, Busy)),
        }
        tx.commit().await.unwrap();
    };
    let begun = futures_util::future::try_join_all((0..30).map(|_| pool.begin()));
    futures_util::future::join_all(begun.await.unwrap().into_iter().map(call)).await;
}

#[tokio::test]
async fn endless_keys_are_refused() {
    let Some(bank) = Bank::new().await else {
        return;
    };
    let keys = (0u64..).map(|n| n.to_string());
    assert_fails!(lock_all(&mut bank.begin().await, keys).await, InvalidKey);
}

//! Stored format 1, which later versions must go on reading and writing.

use std::collections::BTreeMap;

use lock_core::Mode;

use super::*;

fn record(server: &Server, name: &str) -> BTreeMap<String, String> {
    ask(server, &["HGETALL", name])
}

#[tokio::test]
async fn a_pinned_record_of_format_1_is_read() {
    let server = started!(servers::start(&[]));
    let sample = [
        ["HSET", "lock:k"],
        ["lock-format", "1"],
        ["queue", "4102444800000000 4102444900000000 2 3 3 2 2 2 2 -"],
        [
            "00000000000000aa0",
            "4102444800000000 0 1700000000000001 1700000000000000 0 0 2 web 1",
        ],
        [
            "00000000000000aa1",
            "0 1 1700000000000002 1700000000000000 4102444900000000 0 2 web 2",
        ],
        ["00000000000000bb0", "4102444800000000 2 0 0 0 0 x web 3"],
        ["#2", "00000000000000bb0"],
    ];
    ask::<()>(&server, sample.as_flattened());
    let locker = connect(&url(&server)).await;
    let mut listed = locker.list("").await.unwrap();
    listed.sort_by_key(|info| info.token);
    let listed: Vec<_> = listed
        .iter()
        .map(|i| (i.mode, &*i.owner, i.token, i.waiters))
        .collect();
    let holder = |owner, token| (Mode::Permits(2), owner, Some(token), 1);
    assert_eq!(
        listed,
        [
            holder("web 1", 1700000000000001),
            holder("web 2", 1700000000000002)
        ]
    );
    let other_count = locker.lock("k").permits(3).try_acquire().await;
    assert!(matches!(other_count, Err(LockError::Busy { .. })));
    assert!(locker.force_release("k").await.unwrap());
    assert_busy(&locker, "k").await;
}

#[tokio::test]
async fn a_pinned_redlock_record_of_format_1_is_read() {
    let group = started!((servers::REDLOCK.start)());
    let sample = [
        ["HSET", "lock:k"],
        ["lock-format", "1"],
        [
            "queue",
            "4102444800000000 4102444800000000 1 1 1 1 x 0 0 00000000000000bb0.2",
        ],
        [
            "00000000000000aa0.1f",
            "4102444800000000 0 1700000000000001 1700000000000000 0 0 x web 1",
        ],
    ];
    for server in &group.servers {
        ask::<()>(server, sample.as_flattened());
    }
    let locker = connect(&group.url()).await;
    let listed = locker.list("").await.unwrap();
    let listed: Vec<_> = listed.iter().map(|i| (&*i.owner, i.token)).collect();
    assert_eq!(listed, [("web 1", Some(1700000000000001))]);
    assert_busy(&locker, "k").await;
    assert!(locker.force_release("k").await.unwrap());
    assert_free(&locker, "k").await;
}

#[tokio::test]
async fn a_grant_is_written_in_format_1_with_a_token_above_the_mark() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    pass_first_grace(&locker).await;
    tell(&server, "SET lock:%%mark 4000000000000000");
    let guard = take(&locker, "k").await;
    assert_eq!(guard.token(), 4000000000000001);
    assert_eq!(ask::<u64>(&server, &["GET", "lock:%%mark"]), guard.token());
    let mut fields = record(&server, "lock:k");
    assert_eq!(fields.remove("lock-format").unwrap(), "1");
    let [ticket] = Vec::from_iter(fields.into_values()).try_into().unwrap();
    let since: u64 = ticket.split(' ').nth(3).unwrap().parse().unwrap();
    let expires = since + 30_000_000;
    assert_eq!(
        ticket,
        format!("{expires} 0 4000000000000001 {since} 0 0 x tester")
    );
    assert!((1..=30_000).contains(&ask::<i64>(&server, &["PTTL", "lock:k"])));
}

#[tokio::test]
async fn what_is_not_ours_blocks_us_and_stays_unchanged() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    pass_first_grace(&locker).await;
    for foreign in [
        "SET lock:k their-token",
        "HSET lock:k 6f1c-22:1 1",
        "RPUSH lock:k job",
        "HSET lock:k lock-format 2 queue whatever",
        "HSET lock:k lock-format 1 abc garbled",
    ] {
        tell(&server, foreign);
        let stored = || ask::<Vec<u8>>(&server, &["DUMP", "lock:k"]);
        let before = stored();
        assert_busy(&locker, "k").await;
        let waited = locker.lock("k").wait(ms(100)).acquire().await;
        assert!(matches!(waited, Err(LockError::Busy { .. })), "{foreign}");
        assert!(!locker.force_release("k").await.unwrap());
        let listed = locker.list("").await.unwrap();
        assert_eq!((listed.len(), listed[0].token), (1, None));
        let waiter = tokio::spawn(locker.lock("k").wait(PATIENCE).run(token));
        sleep(ms(100)).await;
        assert_eq!((stored(), ask(&server, &["PTTL", "lock:k"])), (before, -1));
        tell(&server, "DEL lock:k");
        within(SOON, "it enters", waiter).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_holder_whose_key_was_overwritten_leaves_the_new_value_alone() {
    let server = started!(servers::start(&[]));
    let guard = take_short(&connect(&url(&server)).await, "k").await;
    tell(&server, "SET lock:k theirs");
    assert_told(&guard).await;
    let _ = guard.release().await;
    assert_eq!(ask::<String>(&server, &["GET", "lock:k"]), "theirs");
}

#[tokio::test]
async fn a_key_named_like_the_mark_is_an_ordinary_lock() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let guard = take(&locker, "%%mark").await;
    assert!(assert_free(&locker, "k").await > guard.token());
    for prefix in ["", "%", "%%m"] {
        let listed = locker.list(prefix).await.unwrap();
        assert_eq!(
            Vec::from_iter(listed.iter().map(|info| &info.key)),
            ["%%mark"]
        );
    }
}

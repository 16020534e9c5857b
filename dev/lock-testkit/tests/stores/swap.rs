//! What the tests of the stores on the public trait share.

use std::process::Command;

use lock_testkit::{Deployment, Job, Worker};

pub(crate) use crate::hosted::{assert_works, warnings};
pub(crate) use crate::sql::*;

/// Held by a ticket that never ends, with the token 7.
pub(crate) const HELD: &str = r#"{"format":1,"mark":7,"tickets":[{"id":"a","owner":"old","mode":"exclusive","expires":9000000000000000,"grant":{"token":7,"since":7,"held_until":0,"revoked":false}}]}"#;

pub(crate) async fn assert_held_as_in_the_sample(locker: &Locker, key: &str) {
    assert_busy(locker, key).await;
    let holders = locker.list(key).await.unwrap();
    assert_eq!((&*holders[0].owner, holders[0].token), ("old", Some(7)));
}

/// A worker with no variables but these.
pub(crate) fn worker_with(variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
    command.env_clear().envs(variables.iter().copied());
    command
}

/// The worker takes the key `k`, and the rival then cannot.
pub(crate) async fn assert_excludes(command: Command, rival: &Locker) {
    let job = Job::Hold {
        key: "k".into(),
        ttl: PATIENCE,
        min_hold: None,
    };
    let mut worker = Worker::spawn(command, &job);
    worker.number_after("held").await;
    assert_busy(rival, "k").await;
    worker.finish().await;
}

/// What the worker says as it fails to connect.
pub(crate) fn complaint(mut command: Command) -> String {
    let output = command.arg(r#"{"Churn":{"keys":0}}"#).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// A waiter that is sure of its wake-up asks once a second, so ten handoffs without one take ten seconds.
pub(crate) async fn assert_woken_without_polling(deployment: &Deployment) {
    let route = deployment.route();
    let (holder, waiter) = (connect(&deployment.url()).await, connect(&route.url).await);
    let mut handoffs = Duration::ZERO;
    for round in 0..10 {
        let guard = take(&holder, "woken").await;
        let waiting = tokio::spawn(waiter.lock("woken").wait(PATIENCE).run(token));
        let waits = async || holder.holders("woken").await.unwrap()[0].waiters == 1;
        eventually("it waits", waits).await;
        if round == 5 {
            let before = route.requests();
            sleep(ms(1500)).await;
            let sent = route.requests() - before;
            assert!(sent <= 12, "{sent} requests, where polling takes 30");
        }
        let released = std::time::Instant::now();
        guard.release().await.unwrap();
        waiting.await.unwrap().unwrap();
        handoffs += released.elapsed();
    }
    assert!(handoffs < ms(5000), "{handoffs:?}");
}

/// Each new process finds no trace of `k`, whose last grant was within the same second as a rule.
pub(crate) async fn assert_tokens_outlive_their_record(url: &str, delete: impl Fn()) {
    let mut tokens = Vec::new();
    for _ in 0..12 {
        let locker = connect(url).await;
        tokens.push(assert_free(&locker, "k").await);
        tokens.push(assert_free(&locker, "k").await);
        delete();
    }
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

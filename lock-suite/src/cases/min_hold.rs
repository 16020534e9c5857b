//! `min_hold` keeps a key taken after its holder is done.

use super::*;

const MIN_HOLD: Duration = ms(4500);

pub async fn min_hold_lets_one_of_ten_run_and_frees_the_key_afterwards(case: &Case) {
    let lockers: [_; 5] = case.lockers().await;
    let job = |locker: &Locker| locker.lock("k").min_hold(MIN_HOLD).run(token);
    if !case.exceptions.min_hold {
        return assert_fails!(job(&lockers[0]).await, Unsupported);
    }
    let start = Instant::now();
    // With the usual default wait of 5 s, a second one would run too.
    let mut results = join_all(lockers.iter().chain(&lockers).map(job)).await;
    let ran = results.iter().position(Result::is_ok).expect("none ran");
    results.remove(ran).unwrap();
    for result in results {
        assert_fails!(result, Busy);
    }
    let next = lockers[0].lock("k").wait(MIN_HOLD + PROMPT);
    next.run(token).await.unwrap();
    assert!(start.elapsed() >= MIN_HOLD);
}

pub async fn min_hold_binds_only_once_the_whole_lease_is_held(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let guard = take(&rival, "b").await;
    let job = || locker.lock_all(["a", "b"]).min_hold(PATIENCE).run(token);
    if !case.exceptions.min_hold {
        return assert_fails!(job().await, Unsupported);
    }
    assert_fails!(job().await, Busy);
    assert_free(&rival, "a").await;
    guard.release().await.unwrap();
    job().await.unwrap();
    assert_busy(&rival, "a").await;
    assert_busy(&rival, "b").await;
    assert!(rival.force_release("a").await.unwrap());
    assert_free(&rival, "a").await;
}

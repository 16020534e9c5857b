//! Read locks, permits and several keys.

use super::*;

pub(crate) async fn transfers_from_four_processes_never_deadlock_and_keep_the_total(case: &Case) {
    let _turn = case.heavy().await;
    let folder = tempfile::tempdir().unwrap();
    let accounts = ["a", "b", "c", "d", "e"].map(|name| folder.path().join(name));
    for account in &accounts {
        std::fs::write(account, "1000").unwrap();
    }
    let job = |seed| Job::Transfer {
        accounts: accounts.to_vec(),
        times: case.scaled(100),
        seed,
    };
    join_all([1, 2, 3, 4].map(|seed| case.worker(&job(seed)).finish())).await;
    let balances = accounts.map(|account| std::fs::read_to_string(account).unwrap());
    let balances = balances.map(|text| text.trim().parse::<i64>().unwrap());
    assert_eq!(balances.iter().sum::<i64>(), 5000);
    assert_ne!(balances, [1000; 5]);
}

pub(crate) async fn many_free_keys_take_a_few_round_trips(case: &Case) {
    let _turn = case.heavy().await;
    let client = case.client().await;
    // At a round trip each, they would take four times the wait.
    let round_trip = ms(160);
    client
        .route
        .each(|proxy| proxy.delay(Direction::Replies, round_trip));
    let request = client.lock_all((0..256).map(|n| format!("k{n}")));
    let guard = request.wait(64 * round_trip).acquire().await.unwrap();
    for key in ["k0", "k128", "k99"] {
        assert_busy(&case.locker().await, key).await;
    }
    drop(guard);
    client.shutdown(PATIENCE).await;
}

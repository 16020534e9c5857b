//! Leader election.

use futures_util::future::select_all;
use lock_testkit::Worker;

use super::*;

/// Removes the candidate that speaks next, and returns it with its token.
async fn next_leader(candidates: &mut Vec<Worker>) -> (Worker, u64) {
    let lines = candidates.iter_mut();
    let lines = lines.map(|worker| Box::pin(worker.number_after("leading")));
    let (token, index, _) = select_all(lines).await;
    (candidates.remove(index), token)
}

pub(crate) async fn one_of_three_processes_leads_and_another_takes_over_in_time(case: &Case) {
    let job = Job::Lead {
        key: "k".into(),
        ttl: SHORT,
    };
    let mut candidates: Vec<_> = (0..3).map(|_| case.worker(&job)).collect();
    let (mut leader, mut token) = next_leader(&mut candidates).await;
    while !candidates.is_empty() {
        sleep(SHORT + SLACK).await;
        leader.assert_silent();
        candidates.iter_mut().for_each(Worker::assert_silent);
        drop(leader);
        let limit = case.lease(SHORT) + SLACK;
        let next = within(limit, "another leads", next_leader(&mut candidates)).await;
        assert!(next.1 > token);
        (leader, token) = next;
    }
}

pub(crate) async fn a_candidate_outwaits_an_outage_whatever_its_wait(case: &Case) {
    let client = case.client().await;
    client.route.each(Proxy::cut);
    let candidate = tokio::spawn(client.lock("k").wait(ms(0)).lead(token));
    sleep(DEFAULT_TIMEOUT + SLACK).await;
    assert!(!candidate.is_finished());
    client.route.each(Proxy::heal);
    within(PATIENCE, "it leads", candidate)
        .await
        .unwrap()
        .unwrap();
}

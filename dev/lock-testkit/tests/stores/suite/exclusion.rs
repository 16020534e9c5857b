//! Two conflicting leases are never valid at once.

use super::*;

pub(crate) async fn processes_lose_no_update_of_a_counter(case: &Case) {
    let _turn = case.heavy().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "0 0").unwrap();
    let times = case.scaled(100);
    let job = Job::Count {
        key: "k".into(),
        file: file.path().into(),
        times,
    };
    join_all([(); 4].map(|()| case.worker(&job).finish())).await;
    let counter = std::fs::read_to_string(&file).unwrap();
    assert!(counter.starts_with(&format!("{} ", 4 * times)), "{counter}");
}

pub(crate) async fn an_unknown_url_option_is_refused_and_the_known_are_listed(case: &Case) {
    let url = with_option(&case.deployment.url(), "token_ofset=1");
    let result = Locker::connect(&url).await;
    assert_fails!(result.clone(), Config);
    let message = result.unwrap_err().to_string();
    assert!(message.contains("token_offset"), "{message}");
}

//! `min_hold` keeps a key taken after its holder is done.

use super::*;

const MIN_HOLD: Duration = ms(4500);

pub(crate) async fn min_hold_outlasts_a_holder_that_exits_or_is_killed(case: &Case) {
    let rival = case.locker().await;
    if !case.store.exceptions.min_hold {
        return assert_fails!(
            rival.lock("k").min_hold(MIN_HOLD).acquire().await,
            Unsupported
        );
    }
    let trial = async |key: &str, killed: bool| {
        let start = Instant::now();
        let mut holder = case.worker(&Job::Hold {
            key: key.into(),
            ttl: SHORT,
            min_hold: Some(MIN_HOLD),
        });
        holder.number_after("held").await;
        match killed {
            true => drop(holder),
            false => holder.finish().await,
        }
        let next = rival.lock(key).wait(MIN_HOLD + PROMPT);
        next.run(token).await.unwrap();
        assert!(start.elapsed() >= MIN_HOLD, "{key}");
    };
    tokio::join!(trial("killed", true), trial("exited", false));
}

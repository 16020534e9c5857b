//! The engine's exact times. Only `memory:` can run on a paused clock, where load cannot blur them.

use lock_core::testing;
use tokio::time::{Instant, sleep};

use crate::suite::ms;

#[tokio::test(start_paused = true)]
async fn the_margin_is_a_tenth_of_the_ttl_and_at_most_a_second() {
    for (ttl, valid) in [(100, 90), (1000, 900), (10_000, 9000), (30_000, 29_000)] {
        let locks = testing::install();
        let request = locks.locker().lock("k").ttl(ms(ttl));
        let (start, guard) = (Instant::now(), request.acquire().await.unwrap());
        locks.set_unavailable(true);
        guard.lost().await;
        assert_eq!(start.elapsed(), ms(valid));
        locks.set_unavailable(false);
        sleep(ms(ttl)).await;
        assert!(guard.check().is_err(), "the lease was revived");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_every_third_of_its_ttl() {
    let locker = testing::install().locker();
    let _guard = locker.lock("k").ttl(ms(3000)).acquire().await.unwrap();
    let mut left = Vec::new();
    for _ in 0..1050 {
        sleep(ms(10)).await;
        left.push(locker.list("k").await.unwrap()[0].time_left.unwrap());
    }
    let renewals = left.windows(2).filter(|pair| pair[0] < pair[1]).count();
    assert!((10..=11).contains(&renewals), "{renewals} renewals");
    assert!(left.iter().all(|&left| left >= ms(1990)));
}

#[tokio::test(start_paused = true)]
async fn an_outage_below_a_third_of_a_one_second_ttl_loses_nothing_whenever_it_starts() {
    for start in (0..700).step_by(7) {
        let locks = testing::install();
        let request = locks.locker().lock("k").ttl(ms(1000));
        let guard = request.acquire().await.unwrap();
        sleep(ms(start)).await;
        locks.set_unavailable(true);
        sleep(ms(333)).await;
        locks.set_unavailable(false);
        sleep(ms(2000)).await;
        assert!(guard.check().is_ok(), "outage from {start} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_gives_back_the_memory_of_an_expired_result() {
    use lock_store::note::{Note, Rewrite};

    let memory = lock_store_local::memory::Memory::new(|| Instant::now().into_std());
    let store = memory.store(lock_store::Context::new("", 0));
    let text: std::sync::Arc<str> = "{}".into();
    let (id, lifetime, over) = ("1".into(), ms(1000), vec![None]);
    let note = Note {
        id,
        text: text.clone(),
    };
    store
        .note(
            "k",
            Some(Rewrite {
                note,
                lifetime,
                over,
            }),
        )
        .await
        .unwrap();
    for copies in [2, 1] {
        store.sweep_notes(0).await.unwrap();
        assert_eq!(std::sync::Arc::strong_count(&text), copies);
        sleep(lifetime).await;
    }
}

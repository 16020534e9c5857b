//! How far a locker sweeps, and when it repeats a write.

use std::sync::atomic::AtomicUsize;

use tokio::time::{Instant, sleep};

use super::*;
use crate::sync::Mutex;

const PAGES: usize = 100;

/// The first `idle` of its pages have an idle row. It counts those that are read.
struct Pages {
    idle: usize,
    read: Arc<AtomicUsize>,
}

impl Table for Pages {
    async fn exchange(&self, _: Step, _: bool, _: Duration) -> StoreResult<Option<Seen>> {
        Err(StoreError::refused("it has only pages"))
    }

    fn clock(&self) -> Option<i64> {
        None
    }

    async fn page(&self, _: &str, cursor: Option<String>) -> StoreResult<(Page, Option<String>)> {
        let number = cursor.map_or(0, |cursor| cursor.parse().unwrap());
        assert_eq!(self.read.fetch_add(1, Relaxed), number);
        let rows = vec![Listed {
            name: "k".into(),
            record: String::new(),
            free_at: if number < self.idle { 0 } else { i64::MAX },
        }];
        let next = (number + 1 < PAGES).then(|| (number + 1).to_string());
        Ok((Page { now: 1 << 50, rows }, next))
    }

    async fn delete(&self, _: Vec<String>, _: i64) -> StoreResult<()> {
        Ok(())
    }

    async fn diagnose(&self) -> StoreResult<Diagnosis> {
        unreachable!("nobody asks")
    }
}

#[tokio::test(start_paused = true)]
async fn a_locker_sweeps_as_far_as_it_finds_idle_rows_or_has_used_the_table() {
    for (idle, uses, pages) in [(0, 0, 2), (40, 0, 42), (0, 10 * USES_PER_PAGE, 12)] {
        let read = Arc::<AtomicUsize>::default();
        let table = Pages {
            idle,
            read: read.clone(),
        };
        let store = store(table, Context::new("", 0), SWEEP_AFTER);
        for _ in 0..uses {
            let (key, force) = ("k".into(), false);
            store
                .apply(Op::Revoke { key, force }, SWEEP_AFTER)
                .await
                .unwrap_err();
        }
        // Two periods.
        tokio::time::sleep(SWEEP_AFTER * 5 / 4).await;
        assert_eq!(read.load(Relaxed), pages);
    }
}

fn ticket() -> Arc<Ticket> {
    Arc::new(Ticket {
        id: Context::new("", 0).ticket_id(1),
        key: "k".into(),
        owner: "o".into(),
        mode: crate::Mode::Exclusive,
        ttl: Duration::from_secs(30),
    })
}

fn enter() -> Op {
    Op::Enter {
        ticket: ticket(),
        queue: true,
    }
}

/// Its function answers each step. The time is its estimate of the clock.
struct Answering<F>(F, Arc<Mutex<Option<i64>>>);

impl<F, R> Table for Answering<F>
where
    F: Fn(Step) -> R + Send + Sync + 'static,
    R: Future<Output = Option<Seen>> + Send,
{
    async fn exchange(&self, step: Step, _: bool, _: Duration) -> StoreResult<Option<Seen>> {
        Ok(self.0(step).await)
    }

    fn clock(&self) -> Option<i64> {
        *self.1.lock()
    }

    fn is_swept(&self) -> bool {
        false
    }

    async fn page(&self, _: &str, _: Option<String>) -> StoreResult<(Page, Option<String>)> {
        unreachable!("nobody asks")
    }

    async fn delete(&self, _: Vec<String>, _: i64) -> StoreResult<()> {
        unreachable!("nobody asks")
    }

    async fn diagnose(&self) -> StoreResult<Diagnosis> {
        unreachable!("nobody asks")
    }
}

/// It makes no write, and counts the requests. Its row is locked, or else free and never changed.
fn refusing(is_locked: bool, asked: Arc<AtomicUsize>) -> impl Table {
    let answer = move |_: Step| {
        asked.fetch_add(1, Relaxed);
        std::future::ready((!is_locked).then(|| Seen {
            now: 1 << 50,
            written: false,
            row: Some(Row::new(1, Record::default().encode())),
            is_unsure: false,
            stamp: None,
        }))
    };
    Answering(answer, Arc::default())
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_is_no_lost_race_is_told_as_an_answer_before_the_timeout() {
    for (is_locked, words, most) in [(false, "nobody else changes it", 70), (true, "locked", 200)] {
        let (asked, context) = (Arc::<AtomicUsize>::default(), Context::new("", 0));
        let table = refusing(is_locked, asked.clone());
        let (timeouts, store) = (context.timeouts, store(table, context, SWEEP_AFTER));
        let error = timeouts.timed(store.apply(enter(), crate::PATIENT)).await;
        let error = error.unwrap_err().to_string();
        assert!(
            error.starts_with("it answers") && error.contains(words),
            "{error}"
        );
        assert!(asked.load(Relaxed) < most, "{asked:?}");
    }
}

/// One row, whose replies take 600 ms. A request may first have to wait for a connection.
fn distant(connecting: Arc<Mutex<Duration>>, clock: Arc<Mutex<Option<i64>>>) -> impl Table {
    let (row, began) = (Arc::<Mutex<Option<Row>>>::default(), Instant::now());
    let answer = move |step: Step| {
        let (row, connecting) = (row.clone(), std::mem::take(&mut *connecting.lock()));
        async move {
            sleep(connecting).await;
            let version = row.lock().as_ref().map_or(0, |row| row.version);
            let write = step.write.filter(|write| write.expected == version);
            let written = write.is_some();
            if let Some(write) = write {
                *row.lock() = Some(Row::new(write.version, write.record));
            }
            let seen = Seen {
                now: (1 << 50) + began.elapsed().as_micros() as i64,
                written,
                row: row.lock().clone(),
                is_unsure: false,
                stamp: None,
            };
            sleep(Duration::from_millis(600)).await;
            Some(seen)
        }
    };
    Answering(answer, clock)
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_waited_for_a_connection_does_not_beat_a_newer_one() {
    let (ms, connecting) = (Duration::from_millis, Arc::<Mutex<_>>::default());
    let table = distant(connecting.clone(), Arc::default());
    let store = store(table, Context::new("", 0), SWEEP_AFTER);
    store.apply(enter(), crate::PATIENT).await.unwrap();
    *connecting.lock() = ms(2400);
    let renews_after = async |millis| {
        sleep(ms(millis)).await;
        let reply = store.apply(Op::Renew(ticket()), ms(300)).await;
        matches!(reply, Ok(Reply::Held { .. }))
    };
    let held = tokio::join!(renews_after(0), renews_after(1000), renews_after(2500));
    assert_eq!(held, (false, true, true));
}

async fn round_trips_of_a_renewal(store: &dyn Store) -> u128 {
    let began = Instant::now();
    let reply = store.apply(Op::Renew(ticket()), crate::PATIENT).await;
    assert!(reply.is_ok());
    began.elapsed().as_millis() / 600
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_was_overtaken_does_not_cost_the_next_a_read() {
    let (ms, connecting) = (Duration::from_millis, Arc::<Mutex<_>>::default());
    let clock = Arc::new(Mutex::new(Some(1 << 50)));
    let table = distant(connecting.clone(), clock.clone());
    let store = store(table, Context::new("", 0), SWEEP_AFTER);
    store.apply(enter(), crate::PATIENT).await.unwrap();
    (*connecting.lock(), *clock.lock()) = (ms(1200), Some((1 << 50) + 600_000));
    let renew = || store.apply(Op::Renew(ticket()), ms(300));
    let (old, new) = tokio::join!(renew(), sleep(ms(400)).then(|()| renew()));
    assert!(old.is_err() && new.is_ok());
    *clock.lock() = Some((1 << 50) + 2_400_000);
    assert_eq!(round_trips_of_a_renewal(&*store).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_row_whose_tickets_have_ended_is_forgotten_without_an_estimate_of_the_clock() {
    let clock = Arc::new(Mutex::new(Some(1 << 50)));
    let table = distant(Arc::default(), clock.clone());
    let store = store(table, Context::new("", 0), SWEEP_AFTER);
    store.apply(enter(), crate::PATIENT).await.unwrap();
    *clock.lock() = None;
    sleep(SWEEP_AFTER).await;
    // At this time the old row would do for a guess.
    *clock.lock() = Some((1 << 50) + 600_000);
    assert_eq!(round_trips_of_a_renewal(&*store).await, 2);
}

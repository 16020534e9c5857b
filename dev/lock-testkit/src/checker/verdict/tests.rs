use super::Mode::{Exclusive, Permits, Shared};
use super::*;
use crate::checker::history::{Fault, Write};
use crate::checker::kind::Kind;

/// Each hold is its mode, token, start and end. It was asked for a second before its start.
fn history(holds: &[(Mode, u64, u64, u64)]) -> History {
    let mut history = History::default();
    history
        .holds
        .extend(holds.iter().map(|&(mode, token, from, until)| Hold {
            client: 0,
            key: "a".into(),
            mode,
            token,
            asked: Duration::from_secs(from - 1),
            from: Duration::from_secs(from),
            until: Duration::from_secs(until),
        }));
    history
}

fn broken(holds: &[(Mode, u64, u64, u64)]) -> Option<Promise> {
    broken_despite(Voids::Nothing, 0, holds)
}

fn broken_despite(voids: Voids, at: u64, holds: &[(Mode, u64, u64, u64)]) -> Option<Promise> {
    let mut history = history(holds);
    history.faults.push(fault(None, voids, at..at));
    judge(&history).map(|violation| violation.promise)
}

fn fault(client: Option<usize>, voids: Voids, time: Range<u64>) -> Fault {
    let time = seconds(time);
    Fault {
        kind: client.map_or(Kind::WipeServer, |_| Kind::Cut),
        client,
        victim: String::new(),
        voids,
        from: time.start,
        until: time.end,
        voids_until: time.end,
    }
}

#[test]
fn a_grace_excuses_only_a_holder_that_was_cut_off_throughout_and_not_awaited() {
    let is_exempt = |cut, second, wait| {
        let mut history = history(&[(Exclusive, 1, 10, 25), (Exclusive, 2, second, 30)]);
        history
            .faults
            .push(fault(None, Voids::CutOffHolders, 15..15));
        history.faults.push(fault(Some(0), Voids::Nothing, cut));
        history.waits.push((1, "a".into(), seconds(wait)));
        assert_eq!(second_holders(&history), 1);
        judge(&history).is_none()
    };
    assert!(is_exempt(14..22, 20, 11..14));
    assert!(!is_exempt(14..22, 20, 11..17), "a waiter knew of it");
    assert!(!is_exempt(14..22, 16, 11..14), "there was no grace");
    assert!(!is_exempt(14..18, 20, 11..14), "it was back in time");
    assert!(!is_exempt(17..22, 20, 11..14), "it had time to notice");
}

#[test]
fn leases_may_overlap_only_as_their_modes_allow() {
    let overlap = Some(Promise::Exclusion);
    assert_eq!(
        broken(&[(Exclusive, 1, 10, 19), (Exclusive, 2, 20, 30)]),
        None
    );
    assert_eq!(
        broken(&[(Exclusive, 1, 10, 21), (Exclusive, 2, 20, 30)]),
        overlap
    );
    assert_eq!(broken(&[(Shared, 2, 10, 40), (Shared, 1, 20, 30)]), None);
    assert_eq!(
        broken(&[
            (Shared, 1, 10, 40),
            (Shared, 2, 11, 12),
            (Exclusive, 3, 20, 30)
        ]),
        overlap
    );
    assert_eq!(
        broken(&[(Shared, 1, 10, 40), (Permits(2), 2, 20, 30)]),
        overlap
    );
    assert_eq!(broken(&[(Permits(2), 1, 10, 40); 2]), None);
    assert_eq!(broken(&[(Permits(2), 1, 10, 40); 3]), overlap);
}

#[test]
fn an_exclusive_token_must_pass_every_earlier_one() {
    let fencing = Some(Promise::Fencing);
    assert_eq!(
        broken(&[(Exclusive, 5, 10, 11), (Exclusive, 5, 20, 21)]),
        fencing
    );
    assert_eq!(
        broken(&[
            (Shared, 9, 10, 11),
            (Shared, 1, 12, 13),
            (Exclusive, 5, 20, 21)
        ]),
        fencing
    );
}

#[test]
fn a_lease_that_is_valid_after_its_successor_breaks_exclusion() {
    let mut history = history(&[(Exclusive, 2, 10, 11), (Exclusive, 1, 20, 21)]);
    history.holds[1].asked = Duration::from_secs(5);
    assert_eq!(judge(&history).unwrap().promise, Promise::Exclusion);
}

#[test]
fn lost_data_excuses_only_the_leases_that_it_struck() {
    let holds = [(Exclusive, 1, 10, 25), (Exclusive, 2, 20, 30)];
    assert_eq!(broken_despite(Voids::Holders, 15, &holds), None);
    assert_eq!(
        broken_despite(Voids::Holders, 5, &holds),
        Some(Promise::Exclusion)
    );
    assert_eq!(
        broken_despite(Voids::Holders, 28, &holds),
        Some(Promise::Exclusion)
    );
    assert_eq!(
        broken_despite(Voids::Nothing, 15, &holds),
        Some(Promise::Exclusion)
    );
}

#[test]
fn only_a_store_whose_tokens_need_its_data_may_start_them_again() {
    let holds = [(Exclusive, 9, 10, 11), (Exclusive, 1, 20, 21)];
    assert_eq!(broken_despite(Voids::Tokens, 15, &holds), None);
    assert_eq!(
        broken_despite(Voids::Tokens, 5, &holds),
        Some(Promise::Fencing)
    );
    assert_eq!(
        broken_despite(Voids::Holders, 15, &holds),
        Some(Promise::Fencing)
    );
}

#[test]
fn two_writes_of_one_value_mean_that_one_was_lost() {
    let judged = |values: [u64; 3]| {
        let mut history = history(&[]);
        history.writes.extend(values.map(|value| Write {
            key: "a".into(),
            token: 1,
            value,
            at: Duration::ZERO,
        }));
        judge(&history).map(|violation| violation.promise)
    };
    assert_eq!(judged([1, 2, 3]), None);
    assert_eq!(judged([1, 2, 2]), Some(Promise::FencedWrites));
}

/// Grants of the load's hot key and of another, `step` ms apart over these seconds.
fn load(history: &mut History, seconds: Range<u64>, step: usize) {
    for at in (seconds.start * 1000..seconds.end * 1000).step_by(step) {
        let time = Duration::from_millis(at);
        history.holds.extend([HOT, "load:1"].map(|key| Hold {
            client: 1,
            key: key.into(),
            mode: Exclusive,
            token: at,
            asked: time,
            from: time,
            until: time,
        }));
    }
}

fn seconds(range: Range<u64>) -> Range<Duration> {
    Duration::from_secs(range.start)..Duration::from_secs(range.end)
}

#[test]
fn the_load_must_regain_half_its_rate_in_time() {
    let recovers = |after, step| {
        let mut history = History::default();
        load(&mut history, 1..3, 50);
        load(&mut history, after, step);
        pace(&history, seconds(1..3), seconds(20..24)).is_none()
    };
    assert!(recovers(23..30, 100));
    assert!(!recovers(20..30, 125));
    assert!(!recovers(24..30, 50));
}

#[test]
fn a_lease_may_lapse_under_a_blocked_subscriber_only_if_the_others_stalled() {
    let judged = |step| {
        let mut history = History::default();
        load(&mut history, 1..9, step);
        history.lapses.push((0, seconds(2..5)));
        judge(&history).map(|violation| violation.promise)
    };
    assert_eq!((judged(100), judged(1000)), (Some(Promise::Renewal), None));
}

#[test]
fn a_second_run_must_know_of_the_first_and_all_values_of_a_key_agree() {
    let time = Duration::ZERO..Duration::from_secs(1);
    let broken = |runs: &[bool], values: &[u64]| {
        let mut history = History::default();
        history.runs = Vec::from_iter(runs.iter().map(|&it| ("k".into(), time.clone(), it)));
        history.values = Vec::from_iter(values.iter().map(|&it| ("k".into(), time.clone(), it)));
        judge(&history).map(|violation| violation.promise)
    };
    assert_eq!(broken(&[false, true, true], &[1, 1]), None);
    assert_eq!(broken(&[false, true, false], &[]), Some(Promise::Once));
    assert_eq!(broken(&[false], &[1, 1, 2]), Some(Promise::OneValue));
}

use std::sync::Arc;

use proptest::prelude::*;

use super::*;

const SECOND: u64 = 1_000_000;

fn ticket(id: &str, mode: Mode) -> Arc<Ticket> {
    Arc::new(Ticket {
        id: id.into(),
        key: "k".into(),
        owner: "o".into(),
        mode,
        ttl: Duration::from_secs(10),
    })
}

fn enter(id: &str, mode: Mode) -> Op {
    Op::Enter {
        ticket: ticket(id, mode),
        queue: true,
    }
}

fn leave(id: &str, keep_min_hold: bool, unanswered: bool) -> Op {
    Op::Leave {
        ticket: ticket(id, Mode::Exclusive),
        keep_min_hold,
        unanswered,
    }
}

fn token(record: &mut Record, op: &Op, now: u64) -> Option<u64> {
    match record.apply(op, now).reply {
        Reply::Held { token, .. } => Some(token),
        _ => None,
    }
}

#[test]
fn tokens_grow_when_the_clock_steps_back() {
    let mut record = Record::default();
    let first = token(&mut record, &enter("a", Mode::Exclusive), 3600 * SECOND);
    record.apply(&leave("a", false, false), 3600 * SECOND);
    let second = token(&mut record, &enter("b", Mode::Exclusive), SECOND);
    assert_eq!(first, Some(3600 * SECOND));
    assert_eq!(second, Some(3600 * SECOND + 1));
}

#[test]
fn a_repeated_enter_keeps_the_token_and_starts_a_whole_ttl() {
    let (mut record, op) = (Record::default(), enter("a", Mode::Exclusive));
    assert_eq!(token(&mut record, &op, SECOND), Some(SECOND));
    assert_eq!(token(&mut record, &op, 5 * SECOND), Some(SECOND));
    assert_eq!(record.ends(), 15 * SECOND);
}

#[test]
fn a_renewal_never_creates_a_ticket() {
    let mut record = Record::default();
    record.apply(&enter("a", Mode::Exclusive), SECOND);
    let late = record.apply(&Op::Renew(ticket("a", Mode::Exclusive)), 11 * SECOND);
    assert_eq!((late.reply, record.tickets.len()), (Reply::Gone, 0));
}

#[test]
fn an_enter_that_arrives_after_its_leave_is_refused() {
    let mut record = Record::default();
    record.apply(&leave("a", false, true), SECOND);
    let late = record.apply(&enter("a", Mode::Exclusive), 30 * SECOND);
    assert_eq!((late.reply, record.tickets.len()), (Reply::Gone, 0));
}

#[test]
fn a_leave_wakes_the_readers_before_the_next_writer() {
    let mut record = Record::default();
    let (read, write) = (Mode::Shared, Mode::Exclusive);
    for (id, mode) in [
        ("a", write),
        ("b", read),
        ("c", read),
        ("d", write),
        ("e", read),
    ] {
        record.apply(&enter(id, mode), SECOND);
    }
    assert_eq!(
        record.apply(&leave("a", false, false), SECOND).wake,
        ["b", "c"]
    );
}

#[test]
fn a_last_try_takes_its_turn_or_leaves_and_wakes_those_behind_it() {
    let mut record = Record::default();
    let (read, write) = (Mode::Shared, Mode::Exclusive);
    for (id, mode) in [("a", read), ("b", write), ("c", read)] {
        record.apply(&enter(id, mode), SECOND);
    }
    let last_try = |id, mode| Op::Enter {
        ticket: ticket(id, mode),
        queue: false,
    };
    let left = record.apply(&last_try("b", write), SECOND);
    assert!(left.changed && left.wake == ["c"] && record.tickets.len() == 2);
    assert!(token(&mut record, &last_try("c", read), SECOND).is_some());
}

#[test]
fn a_record_of_a_newer_format_is_not_ours() {
    let ours = Record::default().encode();
    assert!(Record::decode(ours.as_bytes()).is_some());
    let newer = ours.replace("\"format\":1", "\"format\":2");
    assert_eq!(Record::decode(newer.as_bytes()), None);
}

fn any_op() -> impl Strategy<Value = Op> {
    let modes = [
        Mode::Exclusive,
        Mode::Shared,
        Mode::Permits(2),
        Mode::Permits(3),
    ];
    (0..8usize, 0..8, any::<(bool, bool)>()).prop_map(move |(id, kind, (this, that))| {
        let ticket = ticket(&format!("{id}\"é\n"), modes[id / 2]);
        match kind {
            0 => Op::Renew(ticket),
            1 => Op::StartMinHold {
                ticket,
                min_hold: Duration::from_secs(20),
            },
            2 | 3 => leave(&ticket.id, this, that && this),
            4 if this => Op::Revoke {
                key: "k".into(),
                force: that,
            },
            4 => Op::Replace {
                old: format!("{}\"é\n", id ^ 1).into(),
                ticket,
            },
            _ => Op::Enter {
                ticket,
                queue: this || that,
            },
        }
    })
}

proptest! {
    #![proptest_config(crate::seeded!(256))]

    #[test]
    fn holders_never_conflict_and_every_record_survives_storage(
        steps in prop::collection::vec((any_op(), 0..2 * SECOND), 1..60),
    ) {
        let (mut record, mut now) = (Record::default(), SECOND);
        for (op, pause) in steps {
            now += pause;
            let before = record.clone();
            let outcome = record.apply(&op, now);
            prop_assert!(outcome.changed || record == before, "{op:?} hid a change");
            let modes: Vec<_> = record.holders("k", now).iter().map(|holder| holder.mode).collect();
            let fits = |&mode: &Mode| are_alike(mode, modes[0]);
            let room = modes.iter().copied().map(room).max().unwrap_or(0);
            prop_assert!(modes.iter().all(fits) && modes.len() <= room, "{modes:?}");
            prop_assert_eq!(Record::decode(record.encode().as_bytes()), Some(record.clone()));
        }
    }

    #[test]
    fn a_damaged_record_is_foreign_or_usable(
        ops in prop::collection::vec(any_op(), 1..12),
        place in any::<prop::sample::Index>(),
        damage in "0|18446744073709551615|-1|null|[\\[\\]{}\",:]|",
    ) {
        let mut record = Record::default();
        ops.iter().for_each(|op| drop(record.apply(op, SECOND)));
        let json = record.encode();
        let mut words: Vec<_> = json.split_inclusive([':', ',']).map(str::to_owned).collect();
        let word = place.get_mut(&mut words);
        *word = damage + word.trim_start_matches(|c: char| c.is_ascii_digit());
        if let Some(mut record) = Record::decode(words.concat().as_bytes()) {
            for op in &ops {
                record.apply(op, 2 * SECOND);
                let tokens = record.holders("k", 2 * SECOND).into_iter().filter_map(|holder| holder.token);
                prop_assert!(tokens.max() < Some(1 << 53));
            }
        }
    }
}

#[test]
fn a_stand_in_blocks_and_is_not_taken_for_a_holder() {
    let mut record = Record::default();
    let stand_in = ticket("a", Mode::Exclusive).stand_in(Duration::from_secs(10));
    record.apply_with(&stand_in, SECOND, 0, Some(Grace::default()));
    let reply = record.apply(&enter("b", Mode::Shared), 2 * SECOND).reply;
    assert!(
        matches!(
            reply,
            Reply::Blocked {
                held_for: Duration::ZERO,
                ..
            }
        ),
        "{reply:?}"
    );
}

#[test]
fn a_ticket_is_replaced_once_and_never_while_the_store_may_have_gone_back() {
    let replace = |id| Op::Replace {
        old: "pass".into(),
        ticket: ticket(id, Mode::Exclusive),
    };
    let mut record = Record::default();
    record.apply(&enter("pass", Mode::Exclusive), SECOND);
    record.apply(&enter("waiter", Mode::Exclusive), SECOND);
    let in_grace = record.apply_with(&replace("a"), SECOND, 0, Some(Grace::default()));
    assert!(matches!(in_grace.reply, Reply::Recovering { .. }) && !in_grace.changed);
    record.apply(&leave("gave up", false, true), SECOND);
    assert_eq!(record.apply(&replace("gave up"), SECOND).reply, Reply::Gone);

    let replaced = record.apply(&replace("a"), SECOND);
    assert!(matches!(replaced.reply, Reply::Held { token, .. } if token == SECOND + 1));
    assert!(replaced.wake.is_empty());
    assert_eq!(record.apply(&replace("a"), SECOND).reply, replaced.reply);
    assert_eq!(record.apply(&replace("b"), SECOND).reply, Reply::Gone);
    let ids = Vec::from_iter(record.tickets.iter().map(|entry| &*entry.id));
    assert_eq!(ids, ["a", "waiter"]);
}

#[test]
fn a_reclaim_brings_an_old_copy_of_its_ticket_up_to_date_unless_that_has_left() {
    const MINUTE: u64 = 60_000_000;
    let (ticket, hour) = (ticket("a", Mode::Exclusive), Duration::from_secs(3600));
    let bind = Op::StartMinHold {
        ticket: ticket.clone(),
        min_hold: hour,
    };
    // In the copy it has no `min_hold` yet, has nothing else left, or has left.
    for (later, now, is_back) in [
        (vec![], 2, true),
        (vec![bind.clone()], MINUTE, true),
        (vec![bind, leave("a", true, false)], MINUTE, false),
    ] {
        let mut copy = Record::default();
        let token = token(&mut copy, &enter("a", Mode::Exclusive), 1).unwrap();
        later.iter().for_each(|op| _ = copy.apply(op, 1));
        let reclaim = Op::Reclaim {
            ticket: ticket.clone(),
            token,
            min_hold: hour / 2,
        };
        let outcome = copy.apply_with(&reclaim, now, 0, Some(Grace::default()));
        assert_eq!(matches!(outcome.reply, Reply::Held { .. }), is_back);
        copy.apply(&leave("a", true, false), now);
        assert!(copy.ends() > 30 * MINUTE);
    }
}

//! From operations, a row and a time to the write that applies them.

use std::sync::Arc;
use std::time::Duration;

use super::crowd;
use super::table::{Allowance, Row, Write};
use crate::{Entry, Grace, Op, Record, Reply, unix_micros};

/// The end of the year 9999, the last time that every dialect can show.
pub(super) const LAST_TIME: u64 = 253_402_300_799_000_000;

const MOST_LAG: Duration = Duration::from_millis(100);

/// A holder that has stayed for so many microseconds is likely to stay for more.
const SETTLED: u64 = 3_000_000;

/// The most bytes that a ticket takes in a record, but for its id and owner. A tombstone takes fewer.
const ENTRY: usize = 190;

/// What a plan must go by, beside the row.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) allowance: Option<Allowance>,
    pub(super) grace: Option<Grace>,
    /// See [`Table::capacity`](super::Table::capacity).
    pub(super) capacity: usize,
    /// Whether to leave out a write that only takes or refreshes places.
    pub(super) gives_way: bool,
    /// Whether that goes for one that ends a wait too. A `Leave` then follows, and the caller has its answer.
    pub(super) is_late: bool,
    /// Whether a [`Backoff`](crowd::Backoff) lasts.
    pub(super) backs_off: bool,
}

/// What operations do to a row. It holds once the write is made, or, if there is none, if the row and
/// the time were just read.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) replies: Vec<Reply>,
    pub(super) write: Option<Write>,
    /// The tries that are blocked whether or not the write is made: their indexes, and their replies.
    pub(super) tries: Vec<(usize, Reply)>,
    /// This locker's tickets whose turn has come.
    pub(super) wake: Vec<String>,
    /// When the last ticket that this locker may still renew or withdraw ends.
    pub(super) ours_until: Option<u64>,
    /// Whether this locker's waiters are in the row, so that a release will name them.
    pub(super) has_places: bool,
    /// Whether it brings back a ticket that the store had forgotten.
    pub(super) restores: bool,
    /// Whether it takes a holder's lease to have run out.
    pub(super) ends_a_lease: bool,
    /// Whether the key has had the same holders for a while, or has another library's.
    pub(super) is_settled: bool,
    /// Whether its waiters go without places because of a [`Backoff`](crowd::Backoff).
    pub(super) backs_off: bool,
}

impl Plan {
    /// The caller fills in the write's `version` and `missing`, and lowers its `not_after`.
    ///
    /// Places in the queue may be left untaken or unrefreshed. The replies are true without them, and
    /// the waiters will ask again.
    pub(super) fn new<'a>(
        ops: impl Iterator<Item = &'a Op>,
        row: Option<&Row>,
        at: i64,
        client: &str,
        limits: Limits,
    ) -> Self {
        let (now, allowance) = (at.max(1) as u64, limits.allowance);
        let record = match row {
            Some(row) => Record::decode(row.record.as_bytes()),
            None => {
                // A row may have been here a moment ago, and its mark is at most the exact time. Our
                // own clock supplies only the digits that the store's leaves out.
                let rounding = allowance.map_or(0, |it| it.rounding);
                let mut record = Record::default();
                record.mark = unix_micros().clamp(now, now + rounding) - 1;
                Some(record)
            }
        };
        let Some(mut record) = record else {
            return Self {
                replies: ops.map(Op::reply_if_foreign).collect(),
                is_settled: true,
                ..Self::default()
            };
        };
        let has_run_out = |entry: &Entry| entry.grant.is_some() && entry.ends() <= now;
        let mut plan = Self {
            ends_a_lease: record.tickets.iter().any(has_run_out),
            ..Self::default()
        };
        let (mut changed, mut wake, mut is_as_read) = (record.purge(now), Vec::new(), true);
        let (mut gives_up, mut only_waits, mut moved) = (false, true, Vec::new());
        let mut size = record.tickets.iter().map(bytes_of).sum::<usize>();
        size += record.tombstones.len() * ENTRY / 3;
        for op in ops {
            let mut op = allowing_for_lag(op);
            if let (None, Some(allowance), Op::Enter { ticket, .. }) = (row, allowance, &mut op)
                && ticket.ttl > allowance.first_ttl
            {
                Arc::make_mut(ticket).ttl = allowance.first_ttl;
            }
            let (before, slack) = (record.tickets.len(), allowance.map_or(0, |it| it.slack));
            let was_waiting = matches!(&op, Op::Leave { ticket, .. } if record.waits(ticket));
            let mut outcome = record.apply_with(&op, now, slack, limits.grace);
            if let (Op::Enter { .. }, [new]) = (&op, record.tickets.get(before..).unwrap_or(&[])) {
                size += bytes_of(new);
                moved.push(plan.replies.len());
                if size > limits.capacity {
                    record.tickets.pop();
                    (outcome.reply, outcome.changed) = (Reply::Full, false);
                }
            }
            let waits =
                matches!(op, Op::Enter { .. }) && !matches!(outcome.reply, Reply::Held { .. });
            let ends_wait = waits && record.tickets.len() < before;
            moved.extend(ends_wait.then_some(plan.replies.len()));
            gives_up |= was_waiting || ends_wait;
            only_waits &= waits && (!ends_wait || limits.is_late);
            // Unless an earlier operation has changed who is in its way.
            is_as_read &= record.tickets.len() == before
                && !matches!(op, Op::Revoke { .. } | Op::Reclaim { .. });
            if is_as_read && waits && matches!(op, Op::Enter { queue: false, .. }) {
                plan.tries.push((plan.replies.len(), outcome.reply));
            }
            plan.restores |= outcome.restored;
            plan.replies.push(outcome.reply);
            changed |= outcome.changed;
            wake.extend(outcome.wake);
        }
        if gives_up {
            crowd::note_giving_up(&mut record, now);
        }
        let are_all_new = only_waits && moved.len() == plan.replies.len();
        plan.backs_off = limits.backs_off && are_all_new && crowd::stands_still(&record, now);
        let not_after = match changed && only_waits {
            true if allowance.is_some_and(|it| it.spares_writes) => None,
            true => crowd::may_write_until(&record, now, !moved.is_empty())
                .filter(|_| !limits.gives_way && !plan.backs_off),
            false => Some(u64::MAX),
        };
        for (index, reply) in plan.replies.iter_mut().enumerate() {
            match reply {
                _ if not_after.is_some() => {}
                Reply::Blocked { .. } | Reply::Recovering { .. }
                    if limits.gives_way && moved.contains(&index) =>
                {
                    *reply = Reply::Contested;
                }
                Reply::Blocked { time_left, .. } if !plan.backs_off => {
                    *time_left = Some(time_left.unwrap_or(crowd::PAUSE).min(crowd::PAUSE));
                }
                _ => {}
            }
        }
        wake.retain(|id| !id.starts_with(client));
        plan.write = not_after.filter(|_| changed).map(|not_after| {
            let holders = || record.tickets.iter().filter(|entry| entry.grant.is_some());
            let owners: Vec<_> = holders().map(|entry| &*entry.owner).collect();
            let held_until = holders().map(|entry| entry.ends().min(LAST_TIME)).max();
            Write {
                expected: row.map_or(0, |row| row.version),
                etag: row.and_then(|row| row.etag.clone()),
                at,
                not_after: not_after.min(LAST_TIME) as i64,
                record: record.encode(),
                free_at: record.ends().max(record.mark).max(now).min(LAST_TIME) as i64,
                holders: held_until.map(|_| owners.join(", ")),
                held_until: held_until.map(|time| time as i64),
                wake,
                ..Write::default()
            }
        });
        // Whichever of a locker's tickets polls, it finds out for all of them.
        let is_due = |entry: &&Entry| entry.grant.is_none() && entry.id.starts_with(client);
        let due = (record.front().iter()).filter(|it| is_due(it) && limits.grace.is_none());
        plan.wake = due.map(|entry| entry.id.clone()).collect();
        let ours = record.tickets.iter().filter(|e| e.id.starts_with(client));
        plan.ours_until = ours.map(|entry| entry.expires).max().filter(|&t| t > now);
        plan.has_places = plan.ours_until.is_some() && not_after.is_some();
        plan.is_settled = record.front().iter().all(|entry| {
            let grant = entry.grant.as_ref();
            grant.is_some_and(|grant| now.saturating_sub(grant.since) > SETTLED)
        });
        plan
    }
}

fn bytes_of(entry: &Entry) -> usize {
    let escaped = entry
        .owner
        .bytes()
        .filter(|&it| it < b' ' || b"\"\\".contains(&it));
    ENTRY + entry.id.len() + entry.owner.len() + 5 * escaped.count()
}

/// How far an estimate of the clock may lag for a ticket with this ttl. It always comes off the lease
/// that the holder counts on, so that leases with one ttl keep one pace and are renewed together.
pub(super) fn lag_for(ttl: Duration) -> Duration {
    (ttl / 50).min(MOST_LAG)
}

/// A `min_hold` counts from the grant, which may have been dated by an estimate that lagged.
fn allowing_for_lag(op: &Op) -> Op {
    let mut op = op.clone();
    if let Op::StartMinHold { ticket, min_hold }
    | Op::Reclaim {
        ticket, min_hold, ..
    } = &mut op
    {
        *min_hold = min_hold.saturating_add(lag_for(ticket.ttl));
    }
    op
}

/// How late a write that is dated by an estimate may arrive, in microseconds.
pub(super) fn allowed_lag<'a>(ops: impl Iterator<Item = &'a Op>) -> i64 {
    let lag = |op: &Op| match op {
        // It dates no token and no `min_hold`, and must pass on a busy store.
        Op::Renew(ticket) => ticket.ttl / 10,
        Op::Enter { ticket, .. }
        | Op::StartMinHold { ticket, .. }
        | Op::Reclaim { ticket, .. }
        | Op::Replace { ticket, .. } => lag_for(ticket.ttl),
        Op::Leave { .. } | Op::Revoke { .. } => MOST_LAG,
    };
    ops.map(lag).min().unwrap_or(MOST_LAG).as_micros() as i64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mode, Ticket};

    const PLAIN: Limits = Limits {
        allowance: None,
        grace: None,
        capacity: 4000,
        gives_way: false,
        is_late: false,
        backs_off: false,
    };

    #[test]
    fn a_record_never_outgrows_its_store_whatever_the_owners_are_called() {
        for owner in [String::new(), "é".repeat(128), "\u{1}".repeat(256)] {
            let enter = |number: u64| Op::Enter {
                ticket: Arc::new(Ticket {
                    id: format!("{number:032x}").into(),
                    key: "k".into(),
                    owner: owner.as_str().into(),
                    mode: Mode::Permits(u32::MAX),
                    ttl: Duration::from_secs(30),
                }),
                queue: true,
            };
            let ops = Vec::from_iter((0..30).map(enter));
            let plan = Plan::new(ops.iter(), None, 1 << 51, "1", PLAIN);
            let size = plan.write.unwrap().record.len();
            assert!((3000..4000).contains(&size), "{size}");
            assert_eq!(plan.replies.last(), Some(&Reply::Full));
        }
    }

    #[test]
    fn a_grant_that_was_dated_early_still_gets_its_whole_min_hold() {
        let ticket = Arc::new(Ticket {
            id: "1".into(),
            key: "k".into(),
            owner: "o".into(),
            mode: Mode::Exclusive,
            ttl: Duration::from_secs(30),
        });
        let ops = [
            Op::Enter {
                ticket: ticket.clone(),
                queue: false,
            },
            Op::StartMinHold {
                ticket,
                min_hold: Duration::from_secs(60),
            },
        ];
        let estimate = 1_000_000;
        let latest_grant = estimate + allowed_lag(ops.iter());
        let plan = Plan::new(ops.iter(), None, estimate, "1", PLAIN);
        assert_eq!(plan.write.unwrap().free_at, latest_grant + 60_000_000);
    }

    #[test]
    fn with_an_allowance_a_lease_has_slack_and_one_that_creates_its_row_ends_before_a_sweep() {
        let ticket = Arc::new(Ticket {
            id: "1".into(),
            key: "k".into(),
            owner: "o".into(),
            mode: Mode::Exclusive,
            ttl: Duration::from_secs(3600),
        });
        let allowance = Some(Allowance {
            slack: 2_000_000,
            rounding: 0,
            first_ttl: Duration::from_secs(600),
            spares_writes: false,
        });
        let enter = [Op::Enter {
            ticket,
            queue: false,
        }];
        let free = Row::new(1, Record::default().encode());
        for (row, seconds) in [(None, 600), (Some(&free), 3600)] {
            let plan = Plan::new(
                enter.iter(),
                row,
                1_000_000,
                "1",
                Limits { allowance, ..PLAIN },
            );
            let (token, ttl) = (1_000_000, Duration::from_secs(seconds));
            assert_eq!(plan.replies, [Reply::Held { token, ttl }]);
            assert_eq!(
                plan.write.unwrap().free_at as u64,
                (1 + 2 + seconds) * 1_000_000
            );
        }
    }

    #[test]
    fn a_backoff_withholds_only_a_new_place_at_a_key_that_stands_still() {
        let enter = |id: &str| Op::Enter {
            ticket: Arc::new(Ticket {
                id: id.into(),
                key: "k".into(),
                owner: "o".into(),
                mode: Mode::Exclusive,
                ttl: Duration::from_secs(30),
            }),
            queue: true,
        };
        let first = [enter("holder"), enter("placed")];
        let granted = Plan::new(first.iter(), None, 1_000_000, "1", PLAIN);
        let row = Row::new(1, granted.write.unwrap().record);
        let backs_off = true;
        let plan = |ids: &[&str], at, grace| {
            let ops = Vec::from_iter(ids.iter().map(|id| enter(id)));
            let limits = Limits {
                backs_off,
                grace,
                ..PLAIN
            };
            Plan::new(ops.iter(), Some(&row), at, "1", limits)
        };
        for (ids, at, writes) in [
            (&["new"][..], 1_500_000, true),
            (&["new"], 3_000_000, false),
            (&["placed"], 3_000_000, true),
            (&["new", "placed"], 3_000_000, true),
            // The key is free.
            (&["new"], 40_000_000, true),
        ] {
            assert_eq!(
                plan(ids, at, None).write.is_some(),
                writes,
                "{ids:?} at {at}"
            );
        }
        // The waiter must learn of the holder and of a grace, or it would send no stand-in.
        let reply = |grace| plan(&["new"], 3_000_000, grace).replies[0];
        assert!(matches!(reply(None), Reply::Blocked { held_for, .. } if held_for.as_secs() == 28));
        assert!(matches!(
            reply(Some(Grace::default())),
            Reply::Recovering { .. }
        ));
    }

    #[test]
    fn fuzz() {
        let sample = r#"{"format":1,"mark":5,"tickets":[
        {"id":"a","owner":"o","mode":"shared","expires":2000,"grant":{"token":5,"since":5,"held_until":0,"revoked":false}},
        {"id":"b","owner":"o","mode":{"permits":3},"expires":3000}],"tombstones":[{"id":"c","expires":4000}]}"#;
        let ops = ["a", "b", "c", "d"].map(|id| {
            let (key, min_hold) = (std::sync::Arc::<str>::from("k"), Duration::MAX);
            let ticket = std::sync::Arc::new(crate::Ticket {
                id: id.into(),
                key: key.clone(),
                owner: "o".into(),
                mode: crate::Mode::Shared,
                ttl: Duration::from_secs(1),
            });
            let (ticket, force) = (|| ticket.clone(), id == "a");
            [
                Op::Enter {
                    ticket: ticket(),
                    queue: true,
                },
                Op::StartMinHold {
                    ticket: ticket(),
                    min_hold,
                },
                Op::Leave {
                    ticket: ticket(),
                    keep_min_hold: force,
                    unanswered: true,
                },
                Op::Reclaim {
                    ticket: ticket(),
                    token: 7,
                    min_hold,
                },
                Op::Replace {
                    old: "a".into(),
                    ticket: ticket(),
                },
                Op::Revoke { key, force },
            ]
        });
        lock_fuzz::fuzz(&[sample], |input| {
            let record = String::from_utf8_lossy(input).into_owned();
            let row = Row::new(1, record);
            for op in ops.as_flattened() {
                Plan::new(
                    [op].into_iter(),
                    Some(&row),
                    1000,
                    "a",
                    Limits {
                        grace: (input.len() % 2 == 0).then(Grace::default),
                        ..PLAIN
                    },
                );
            }
            Some(Record::decode(input)?.holders("k", 1000))
        });
    }
}

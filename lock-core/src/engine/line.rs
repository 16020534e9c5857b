//! The calls of one locker that wait for one key, and the tickets that they share.
//!
//! Tickets belong to the line. It keeps one for each of its first waiters, and a grant goes to the oldest
//! waiter that it fits. So a waiter that gives up costs the store nothing, unless that leaves a ticket over.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::exit::ExitDelay;
use super::gateway::Confirmation;
use super::sighting::Sighting;
use super::wanted::Wanted;
use crate::LockError;
use lock_store::epoch::{FIRST_GRACE, GRACE, HEARTBEAT};
use lock_store::{Grace, Ticket, Wakeups};

/// The most tickets of one line.
const TICKETS: usize = 32;

/// When so many calls have given up, each soon after the one before, tickets with rivals stay for the next.
const RETRIES: u32 = 3;

/// Soon is as long as the last call has waited, within these bounds.
const SOON: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// Tickets ask about once a second. After a silence this long, nobody knows that the key is still taken.
const FRESH: Duration = Duration::from_secs(2);

/// A grant, or else why there is none: `None` if the key is busy.
pub(super) type Answer = Result<Confirmation, Option<LockError>>;

#[derive(Default)]
pub(super) struct Line {
    /// By number, which is the order of arrival.
    waiters: VecDeque<Waiter>,
    /// The numbers of those whose wait is over, and who still need an answer.
    ending: BTreeSet<u64>,
    places: SmallVec<[Place; 1]>,
    was_refused: bool,
    /// Why the last request failed, unless one has been answered since. It outlasts its ticket, for the
    /// waiters who can get none.
    failure: Option<LockError>,
    pub(super) retries: Option<Retries>,
    pub(super) holders: Sighting,
    /// A ticket that is to take over the polling, and has not been told.
    pub(super) new_poller: Option<Arc<Ticket>>,
}

pub(super) struct Waiter {
    pub(super) number: u64,
    pub(super) wanted: Arc<Wanted>,
    pub(super) since: Instant,
    pub(super) stage: Stage,
    /// Whether a grace may still put off its deadline.
    pub(super) is_excusable: bool,
    /// How many calls in a row had given up just before it came.
    pub(super) retries: u32,
    pub(super) answer: oneshot::Sender<Answer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Waits,
    /// Its wait is over, and the last refusal of any ticket will do for an answer.
    Ends,
    /// It has no wait, so the store must be asked for it.
    Tries,
}

struct Place {
    ticket: Arc<Ticket>,
    duty: Duty,
    /// Its last answer, while that stands, and when it came.
    refusal: Option<(Refusal, Instant)>,
    /// Set while it stays for a call that may never come.
    exit: Option<ExitDelay>,
}

/// What a ticket is to do next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Queue,
    /// Take the key or leave the queue, for the waiter with this number.
    LastTry(u64),
    Leave,
}

pub(super) struct Retries {
    /// The last call that gave up.
    wanted: Arc<Wanted>,
    count: u32,
    pub(super) until: Instant,
}

/// Why a request brought no grant.
#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) error: Option<LockError>,
    pub(super) sent: Instant,
    /// Whether it is the answer for the waiters whose wait was over by then.
    pub(super) is_final: bool,
    /// Whether it holds until the ticket's next request.
    pub(super) stands: bool,
    /// Whether the ticket must ask to learn of its turn. The first of a line does that for all.
    pub(super) polls: bool,
    /// Whether other waiters are ahead, or race with it.
    pub(super) has_rivals: bool,
}

impl Refusal {
    pub(super) fn busy(sent: Instant, has_place: bool) -> Self {
        Self {
            error: None,
            sent,
            is_final: !has_place,
            stands: has_place,
            polls: false,
            has_rivals: false,
        }
    }

    pub(super) fn fail(&mut self, error: LockError) {
        (self.error, self.is_final, self.stands) = (Some(error), true, true);
    }
}

impl Line {
    pub(super) fn waiters(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty() && self.places.is_empty() && self.retries.is_none()
    }

    #[cfg(test)]
    pub(super) fn ending(&self) -> usize {
        self.ending.len()
    }

    fn find(&self, number: u64) -> Option<usize> {
        let index = self.waiters.binary_search_by_key(&number, |it| it.number);
        index.ok()
    }

    fn take(&mut self, index: usize) -> Option<Waiter> {
        (self.waiters.remove(index)).inspect(|waiter| _ = self.ending.remove(&waiter.number))
    }

    fn place_of(&self, ticket: &Arc<Ticket>) -> usize {
        let mut places = self.places.iter();
        let index = places.position(|place| Arc::ptr_eq(&place.ticket, ticket));
        index.expect("only a ticket's own task removes its place")
    }

    pub(super) fn duty(&self, ticket: &Arc<Ticket>) -> Duty {
        self.places[self.place_of(ticket)].duty
    }

    fn retries_like(&self, wanted: &Wanted) -> u32 {
        let kind = |it: &Wanted| (it.terms.mode, it.terms.ttl, it.owner.clone());
        let retries = self.retries.as_ref();
        let retries = retries.filter(|last| kind(&last.wanted) == kind(wanted));
        retries.map_or(0, |retries| retries.count)
    }

    pub(super) fn join(&mut self, mut waiter: Waiter) {
        waiter.retries = self.retries_like(&waiter.wanted);
        if waiter.stage == Stage::Tries {
            self.ending.insert(waiter.number);
        }
        self.waiters.push_back(waiter);
    }

    /// The waiter stays until it has an answer.
    pub(super) fn end_wait(&mut self, number: u64, now: Instant) {
        if let Some(index) = self.find(number)
            && let waiter = &mut self.waiters[index]
            && waiter.stage == Stage::Waits
            && waiter.wanted.deadline.get() <= now
        {
            waiter.stage = Stage::Ends;
            self.ending.insert(number);
            self.note_giving_up(index, now);
        }
    }

    /// Removes a waiter that gets no grant.
    pub(super) fn give_up(&mut self, number: u64, now: Instant) -> Option<Waiter> {
        let index = self.find(number)?;
        self.note_giving_up(index, now);
        self.take(index)
    }

    fn note_giving_up(&mut self, index: usize, now: Instant) {
        let waiter = &self.waiters[index];
        if waiter.stage != Stage::Tries && self.was_refused {
            self.retries = Some(Retries {
                count: self
                    .retries_like(&waiter.wanted)
                    .max(waiter.retries + 1)
                    .min(RETRIES),
                wanted: waiter.wanted.clone(),
                until: now + (now - waiter.since).clamp(SOON[0], SOON[1]),
            });
        }
    }

    /// Removes a ticket that was granted no sooner than `earliest`, and the waiter that it goes to.
    pub(super) fn grant(&mut self, ticket: &Arc<Ticket>, earliest: Instant) -> Option<Waiter> {
        self.failure = None;
        // A `min_hold` counts from the grant, which must not be older than the call.
        let is_too_new = |it: &Waiter| it.wanted.terms.min_hold.is_some() && it.since > earliest;
        let takes_it = |it: &Waiter| it.wanted.fits(ticket) && !is_too_new(it);
        let waiter = self.take(self.waiters.iter().position(takes_it)?);
        self.remove(ticket);
        waiter
    }

    /// Fails the waiter that would be left without a ticket.
    pub(super) fn fail_newest(&mut self, ticket: &Ticket, error: LockError) {
        let index = self.waiters.iter().rposition(|it| it.wanted.fits(ticket));
        if let Some(waiter) = index.and_then(|index| self.take(index)) {
            drop(waiter.answer.send(Err(Some(error))));
        }
    }

    /// Until it is removed the ticket counts, so that no new one waits behind it in the store.
    pub(super) fn start_leaving(&mut self, ticket: &Arc<Ticket>) {
        let index = self.place_of(ticket);
        let place = &mut self.places[index];
        (place.refusal, place.exit) = (None, None);
    }

    pub(super) fn remove(&mut self, ticket: &Arc<Ticket>) {
        self.move_to_back(ticket);
        self.places.pop();
        if self.places.is_empty() && self.waiters.is_empty() {
            self.holders = Sighting::default();
        }
    }

    /// The line follows the order of the store's queue, so that its first ticket can poll for all.
    pub(super) fn move_to_back(&mut self, ticket: &Arc<Ticket>) {
        let index = self.place_of(ticket);
        self.places[index..].rotate_left(1);
        if let (0, [first, _, ..]) = (index, &self.places[..])
            && first.refusal.as_ref().is_some_and(|(it, _)| it.polls)
        {
            self.new_poller = Some(first.ticket.clone());
        }
    }

    /// Returns whether the ticket is to poll.
    pub(super) fn refuse(&mut self, ticket: &Arc<Ticket>, refusal: Refusal, now: Instant) -> bool {
        let index = self.place_of(ticket);
        let place = &mut self.places[index];
        self.was_refused = true;
        place.refusal = refusal.stands.then(|| (refusal.clone(), now));
        self.failure = refusal.error.clone().filter(|_| refusal.stands);
        if refusal.is_final {
            place.duty = Duty::Leave;
            // A burst of tries would outlast their time if each had to ask.
            let is_answered =
                |it: &Waiter| it.since <= refusal.sent && it.wanted.terms.mode == ticket.mode;
            self.answer_ending(is_answered, &refusal.error, now);
        }
        refusal.polls && index == 0
    }

    /// Gives the waiters whose wait is over a refusal that still stands, or else the last failure.
    fn answer_from_memory(&mut self, now: Instant) {
        let mut refusals = self.places.iter().filter_map(|it| it.refusal.as_ref());
        let standing = refusals.find(|(it, heard)| it.error.is_some() || now < *heard + FRESH);
        let is_full = self.places.len() == TICKETS;
        let (error, answers_tries) = match standing {
            Some((refusal, _)) => (refusal.error.clone(), is_full),
            None if is_full && self.failure.is_some() => (self.failure.clone(), false),
            None => return,
        };
        self.answer_ending(|it| it.stage == Stage::Ends || answers_tries, &error, now);
    }

    /// Spares the waiters for which a ticket makes a last try.
    fn answer_ending(
        &mut self,
        is_answered: impl Fn(&Waiter) -> bool,
        error: &Option<LockError>,
        now: Instant,
    ) {
        for number in std::mem::take(&mut self.ending) {
            let is_tried_for = (self.places.iter()).any(|it| it.duty == Duty::LastTry(number));
            match self.find(number).map(|index| &self.waiters[index]) {
                Some(waiter) if waiter.stage == Stage::Waits => {}
                Some(waiter) if is_tried_for || !is_answered(waiter) => {
                    _ = self.ending.insert(number)
                }
                _ => drop((self.give_up(number, now)).map(|it| it.answer.send(Err(error.clone())))),
            }
        }
    }

    /// A grace begins with the first request, however long after the loss. So it must not fail a try on a
    /// new server, or on one that is seldom used.
    pub(super) fn excuse(&mut self, grace: Grace, is_taken: bool, now: Instant) {
        let is_new = grace.age < HEARTBEAT && !is_taken;
        let most = if is_new { GRACE } else { FIRST_GRACE };
        for waiter in self.waiters.iter_mut().filter(|it| it.is_excusable) {
            let from = waiter.wanted.deadline.get().max(now);
            if now + grace.left <= from + most {
                let time = grace.left.min(most) + Duration::from_micros(1);
                waiter.wanted.deadline.put_off_to(from + time);
                (waiter.is_excusable, waiter.stage) = (false, Stage::Waits);
            }
        }
    }

    /// Matches the tickets with the waiters after a change, and returns those that are new.
    pub(super) fn review(
        &mut self,
        wakeups: &Wakeups,
        now: impl Fn() -> Instant,
        new_ticket: impl Fn(&Wanted) -> Arc<Ticket>,
    ) -> SmallVec<[Arc<Ticket>; 1]> {
        let first = self.waiters.iter().take(2 * TICKETS).enumerate();
        let (mut waiting, mut ending) = (
            SmallVec::<[_; TICKETS]>::new(),
            SmallVec::<[_; TICKETS]>::new(),
        );
        for (index, waiter) in first {
            match waiter.stage {
                Stage::Waits if waiting.len() < TICKETS => waiting.push(waiter),
                Stage::Ends | Stage::Tries if index < TICKETS => ending.push(waiter),
                _ => {}
            }
        }
        // A last try that is under way stays with its waiter.
        let mut tried_for = SmallVec::<[_; TICKETS]>::new();
        ending.retain(|waiter: &mut &Waiter| {
            let duty = Duty::LastTry(waiter.number);
            let is_tried_for = self.places.iter().any(|place| place.duty == duty);
            tried_for.extend(is_tried_for.then_some(duty));
            !is_tried_for
        });
        let expected = self.retries.as_ref().filter(|it| it.count == RETRIES);
        for place in (self.places.iter_mut()).filter(|place| !tried_for.contains(&place.duty)) {
            let fits = |waiter: &&Waiter| waiter.wanted.fits(&place.ticket);
            let stays = place.refusal.as_ref().is_some_and(|(it, _)| it.has_rivals)
                && expected.is_some_and(|it| it.wanted.fits(&place.ticket));
            let needs_it = |it: &&Waiter| fits(it) && (it.stage == Stage::Tries || !stays);
            let duty = if let Some(index) = waiting.iter().position(fits) {
                (_, place.exit) = (waiting.remove(index), None);
                Duty::Queue
            } else if let Some(index) = ending.iter().position(needs_it) {
                Duty::LastTry(ending.remove(index).number)
            } else if stays {
                place.exit.get_or_insert_with(ExitDelay::new);
                Duty::Queue
            } else {
                Duty::Leave
            };
            if std::mem::replace(&mut place.duty, duty) == Duty::Queue && duty != Duty::Queue {
                wakeups.wake(&place.ticket.id);
            }
        }
        let mut unserved: SmallVec<[_; TICKETS]> = waiting
            .into_iter()
            .chain(ending)
            .map(|it| it.number)
            .collect();
        unserved.sort_unstable();
        if !self.ending.is_empty() {
            self.answer_from_memory(now());
        }
        let mut new = SmallVec::new();
        for number in unserved {
            if let Some(index) = self.find(number).filter(|_| self.places.len() < TICKETS) {
                let waiter = &self.waiters[index];
                let ticket = new_ticket(&waiter.wanted);
                new.push(ticket.clone());
                self.places.push(Place {
                    ticket,
                    duty: match waiter.stage {
                        Stage::Waits => Duty::Queue,
                        Stage::Ends | Stage::Tries => Duty::LastTry(number),
                    },
                    refusal: None,
                    exit: None,
                });
            }
        }
        new
    }
}

//! Session timeouts, and how long a session is sure to live.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use lock_store::{DEFAULT_TIMEOUT, Timeouts};

/// The timeout to ask for. There are few of them, because each needs a connection of its own.
pub(crate) fn session_timeout(ttl: Duration) -> Duration {
    let seconds = ttl.as_nanos().div_ceil(1_000_000_000) as u64;
    let step = [4, 10, 30].into_iter().find(|&step| step >= seconds);
    Duration::from_secs(step.unwrap_or_else(|| 60 * seconds.div_ceil(60).next_power_of_two()))
}

/// How long a connection may be idle. Each lease is shorter by this much.
pub(crate) fn heartbeat(timeout: Duration) -> Duration {
    (timeout / 20).clamp(Duration::from_millis(10), Duration::from_secs(1))
}

/// How long a server may owe a reply before the session moves to a new connection.
pub(crate) fn patience(timeout: Duration, timeouts: Timeouts) -> Duration {
    let usual = (timeout / 10).clamp(Duration::from_secs(1), DEFAULT_TIMEOUT);
    match timeouts.request > DEFAULT_TIMEOUT {
        // The link is known to be slow.
        true => timeouts.request.min(timeout / 3).max(usual),
        false => usual,
    }
}

/// Works out the earliest time at which the leader could expire a session.
///
/// The leader counts from when it last heard of the session, and a write that a follower passes on
/// does not count: followers report their active sessions only when asked, every half tick. Both
/// directions of that link keep their order. So a write's reply shows that the follower has reported
/// the requests that it had half a tick before, and the next write that the leader has the report.
pub(crate) struct Contacts {
    timeout: Duration,
    /// When the newest request was sent that the next write will prove.
    reported: Instant,
    /// When the newest request was sent that was answered half a tick ago.
    ripe: Instant,
    /// When newer requests were sent, and answered.
    recent: VecDeque<(Instant, Instant)>,
}

impl Contacts {
    /// `hello` is when the handshake was sent, of which the leader hears at once.
    pub(crate) fn new(timeout: Duration, hello: Instant) -> Self {
        Self {
            timeout,
            reported: hello,
            ripe: hello,
            recent: VecDeque::new(),
        }
    }

    pub(crate) fn answered(&mut self, sent: Instant, now: Instant) {
        // Leaving some out only errs on the safe side, and keeps the list short.
        let spacing = Duration::from_millis(20);
        if self
            .recent
            .back()
            .is_none_or(|&(last, _)| sent >= last + spacing)
        {
            self.recent.push_back((sent, now));
            self.advance(now);
        }
    }

    /// What to give to [`wrote`](Self::wrote) when a write that is sent now is answered.
    pub(crate) fn ripe(&mut self, now: Instant) -> Instant {
        self.advance(now);
        self.ripe
    }

    pub(crate) fn wrote(&mut self, ripe: Instant) {
        self.reported = self.reported.max(ripe);
    }

    /// The session lives at least until this time, if a write that is sent after `now` succeeds. The
    /// flag says that a write after that one would prove much more.
    pub(crate) fn lives_until(&mut self, now: Instant) -> (Instant, bool) {
        let behind = self.ripe(now) > self.reported + heartbeat(self.timeout);
        (self.reported + self.timeout, behind)
    }

    fn advance(&mut self, now: Instant) {
        // A timeout is at least two ticks, and a tick is 2 s in the sample configuration, 3 s if unset.
        let half_tick = (self.timeout / 4).min(Duration::from_millis(1500));
        while let Some(&(sent, answered)) = self.recent.front()
            && answered + half_tick <= now
        {
            self.ripe = sent;
            self.recent.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ttl_is_rounded_up_to_one_of_a_few_timeouts() {
        let ttls = [100, 4000, 4001, 10_000, 30_000, 31_000, 61_000, 300_000];
        let timeouts = ttls.map(|ms| session_timeout(Duration::from_millis(ms)).as_secs());
        assert_eq!(timeouts, [4, 4, 10, 10, 30, 60, 120, 480]);
    }

    #[test]
    fn a_request_counts_only_once_a_write_was_answered_half_a_tick_after_it() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut contacts = Contacts::new(Duration::from_secs(10), start);
        contacts.answered(at(1000), at(3000));
        let early = contacts.ripe(at(4499));
        contacts.wrote(early);
        assert_eq!(contacts.lives_until(at(4499)), (at(10_000), false));
        let ripe = contacts.ripe(at(4500));
        assert_eq!(contacts.lives_until(at(4500)), (at(10_000), true));
        contacts.wrote(ripe);
        assert_eq!(contacts.lives_until(at(60_000)), (at(11_000), false));
    }
}

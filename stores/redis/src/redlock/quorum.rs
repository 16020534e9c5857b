//! Asks independent servers in parallel, and stops waiting as soon as the outcome is clear.

use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::voter::Voter;
use lock_store::{Fault, StoreError, StoreResult};

/// When a majority has answered and disagrees, a server that has been silent for this long is given up.
const STRAGGLER: Duration = Duration::from_millis(500);

pub(super) fn majority(voters: &[Voter]) -> usize {
    voters.len() / 2 + 1
}

/// Collects one answer per voter until they are `enough`, or until only stragglers are missing.
/// Fails unless a majority answers.
pub(super) async fn gather<T>(
    voters: &[Voter],
    answers: impl IntoIterator<Item = impl Future<Output = StoreResult<T>>>,
    enough: impl Fn(&[T]) -> bool,
) -> StoreResult<Vec<T>> {
    gather_within(STRAGGLER, voters, answers, enough).await
}

/// As [`gather`], where a straggler is a server that has been silent for `patience`.
pub(super) async fn gather_within<T>(
    patience: Duration,
    voters: &[Voter],
    answers: impl IntoIterator<Item = impl Future<Output = StoreResult<T>>>,
    enough: impl Fn(&[T]) -> bool,
) -> StoreResult<Vec<T>> {
    let numbered = answers.into_iter().enumerate();
    let mut pending: FuturesUnordered<_> = numbered
        .map(|(index, answer)| answer.map(move |answer| (index, answer)))
        .collect();
    let mut missing = vec![true; voters.len()];
    let (mut votes, mut failures) = (Vec::new(), Vec::new());
    let (needed, mut quorate_at) = (majority(voters), None);
    while failures.len() <= voters.len() - needed {
        let next = if votes.len() < needed {
            pending.next().await
        } else if enough(&votes) {
            None
        } else {
            let quorate_at = *quorate_at.get_or_insert_with(Instant::now);
            let awaited = voters.iter().zip(&missing).filter(|(_, missing)| **missing);
            let silences =
                awaited.map(|(voter, _)| voter.server.silent_since().unwrap_or(quorate_at));
            let deadline = silences.max().unwrap_or(quorate_at).min(quorate_at) + patience;
            timeout_at(deadline, pending.next()).await.unwrap_or(None)
        };
        let Some((index, answer)) = next else {
            return Ok(votes);
        };
        missing[index] = false;
        match answer {
            Ok(vote) => votes.push(vote),
            Err(error) => failures.push((index, error)),
        }
    }
    let refused = failures.iter().all(|(_, error)| !error.is_transient());
    let causes = failures
        .iter()
        .map(|(index, error)| format!("{}: {error}", voters[*index].server.address()));
    Err(StoreError::new(
        if refused {
            Fault::Refused
        } else {
            Fault::Unknown
        },
        format!(
            "no majority of the servers is usable ({})",
            causes.collect::<Vec<_>>().join("; ")
        ),
    ))
}

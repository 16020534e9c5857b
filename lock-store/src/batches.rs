//! Folds whatever is pending into one request.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// What is pending, and the workers that each take a batch of it, send that, and come back for more.
pub struct Batches<T> {
    pub pending: VecDeque<T>,
    /// Each worker, and when it took its batch.
    workers: Vec<(u64, Option<Instant>)>,
}

impl<T> Default for Batches<T> {
    fn default() -> Self {
        let (pending, workers) = Default::default();
        Self { pending, workers }
    }
}

impl<T> Batches<T> {
    /// Stops counting on workers whose batch has been out for `patience`, and returns since when.
    pub fn dismiss_overdue(&mut self, patience: Duration) -> Option<Instant> {
        let is_overdue = |(_, since): &mut (_, Option<Instant>)| {
            since.is_some_and(|since| since.elapsed() >= patience)
        };
        self.workers
            .extract_if(.., is_overdue)
            .filter_map(|(_, since)| since)
            .min()
    }

    /// Stops counting on one worker.
    pub fn dismiss(&mut self, worker: u64) {
        self.workers.retain(|&(id, _)| id != worker);
    }

    /// A worker for the caller to start, unless there are `limit`, or one is about to take a batch.
    pub fn hire(&mut self, limit: usize) -> Option<u64> {
        static HIRED: AtomicU64 = AtomicU64::new(0);
        let all_are_out = self.workers.iter().all(|(_, since)| since.is_some());
        (all_are_out && self.workers.len() < limit).then(|| {
            let worker = HIRED.fetch_add(1, Relaxed);
            self.workers.push((worker, None));
            worker
        })
    }

    /// The worker's next batch, as `pick` removes it from what is pending. `None` ends the worker.
    pub fn take(
        &mut self,
        worker: u64,
        pick: impl FnOnce(&mut VecDeque<T>) -> Vec<T>,
    ) -> Option<Vec<T>> {
        let index = self.workers.iter().position(|&(id, _)| id == worker)?;
        let batch = pick(&mut self.pending);
        if batch.is_empty() {
            self.workers.swap_remove(index);
            self.pending.shrink_to(256);
            return None;
        }
        self.workers[index].1 = Some(Instant::now());
        Some(batch)
    }

    pub fn is_idle(&self) -> bool {
        self.workers.is_empty()
    }
}

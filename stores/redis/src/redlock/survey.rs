//! Listings and diagnoses, put together from each server's.

use std::collections::{HashMap, HashSet};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Redlock;
use super::quorum::{gather, majority};
use crate::inspect;
use lock_store::{Diagnosis, LockInfo, StoreError, StoreResult};

impl Redlock {
    /// The holders that a majority may have, from each server's holders.
    pub(super) async fn agreed(
        &self,
        lists: Vec<impl Future<Output = StoreResult<Vec<LockInfo>>>>,
    ) -> StoreResult<Vec<LockInfo>> {
        let lists = gather(&self.voters, lists, |_| false).await?;
        let unheard = self.voters.len() - lists.len();
        let mut copies = HashMap::<_, Vec<_>>::new();
        for info in lists.into_iter().flatten() {
            copies
                .entry((info.ticket.clone(), info.key.clone()))
                .or_default()
                .push(info);
        }
        let held = copies
            .into_values()
            .filter(|copies| copies.len() + unheard >= majority(&self.voters));
        Ok(held
            .filter_map(|copies| copies.into_iter().max_by_key(|info| info.token))
            .collect())
    }

    pub(super) async fn diagnosis(&self) -> Diagnosis {
        let each = self.voters.iter().map(|voter| {
            // The engine allows one round trip for the whole, and a silent server is a finding.
            let diagnosis = timeout(
                voter.server.timeouts().request * 3 / 4,
                inspect::diagnose(&voter.server, &self.setup),
            );
            diagnosis.map(|ended| ended.unwrap_or_else(|_| Err(StoreError::unknown("no reply"))))
        });
        let (mut all, mut run_ids) = (Diagnosis::default(), HashSet::new());
        for (voter, diagnosis) in self
            .voters
            .iter()
            .zip(join_all(each.collect::<Vec<_>>()).await)
        {
            let address = voter.server.address();
            match diagnosis {
                Ok((one, run_id)) => {
                    all = inspect::merge(all, one);
                    if run_id.is_some_and(|id| !run_ids.insert(id)) {
                        all.warn(format!("{address} is another name for a listed server, which so votes twice"), "list independent servers, each once");
                    }
                }
                Err(error) => all.warn(
                    format!("the server at {address} is not usable ({error})"),
                    "bring it back before another one fails",
                ),
            }
        }
        all
    }
}

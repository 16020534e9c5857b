//! A freeze of the whole store under load, and what must hold after the thaw.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lock_core::LockError;

use super::{Run, SLACK};
use crate::Server;
use crate::checker::history::{Fault, now};
use crate::checker::kind::Kind;
use crate::checker::load::{FREEZE, LONG_TTL};
use crate::checker::verdict::{Promise, Violation, pace};

/// The load's earlier rate is taken over this long.
const CALM: Duration = Duration::from_secs(2);

/// Longer than a call's wait, its timeouts and then a whole ttl of trying to withdraw it.
const FROZEN: Duration = LONG_TTL.saturating_add(Duration::from_secs(10));

impl Run {
    pub(super) fn freeze(&mut self) -> Result<(), Violation> {
        let flag = self.folder.path().join(FREEZE);
        fs::write(&flag, "").expect("cannot write a file");
        sleep(CALM);
        let (deployment, from) = (self.servers.deployment(), now());
        let servers = || deployment.servers.iter().chain(&deployment.behind);
        servers().for_each(Server::pause);
        sleep(FROZEN);
        let until = now();
        servers().for_each(Server::resume);
        self.servers.settle();
        let recovered = self.await_service().and_then(|serving| {
            self.expect_returned_keys_free(serving + SLACK)?;
            self.await_pace(from, serving)?;
            self.recover(serving)
        });
        fs::remove_file(flag).expect("cannot remove a file");
        // Members that wake up take each other for dead, and may fail over some seconds later.
        self.servers.settle();
        self.history.lock().unwrap().faults.push(Fault {
            kind: Kind::FreezeStore,
            client: None,
            victim: "every server".into(),
            voids: self.target.voided_by(Kind::PauseServer),
            from,
            until,
            voids_until: now(),
        });
        self.judge()?;
        self.slowest_recovery = self.slowest_recovery.max(recovered?);
        Ok(())
    }

    /// At `deadline`, tries the keys of the calls that have returned by now. Nobody else wants those.
    fn expect_returned_keys_free(&self, deadline: Duration) -> Result<(), Violation> {
        let keys = std::mem::take(&mut self.history.lock().unwrap().returned);
        let held: Vec<_> = self.runtime.block_on(async {
            let locker = self.connect().await;
            tokio::time::sleep(deadline.saturating_sub(now())).await;
            let held = async |key| match locker.lock(key).ttl(self.lease).try_acquire().await {
                Ok(guard) => {
                    let _ = guard.release().await;
                    None
                }
                Err(error) => matches!(error, LockError::Busy { .. }).then_some(key),
            };
            let tries = stream::iter(&keys).map(held).buffered(16);
            tries.filter_map(std::future::ready).collect().await
        });
        held.first().map_or(Ok(()), |first| {
            let count = held.len();
            let what =
                format!("{count} keys are held for calls that have returned, such as {first:?}");
            Err(Violation::new(Promise::NoOrphans, deadline, what))
        })
    }

    fn await_pace(&self, frozen: Duration, serving: Duration) -> Result<(), Violation> {
        let deadline = serving + self.lease + SLACK;
        loop {
            // The last second that counts must pass, and its calls be granted and reported.
            let overdue = now() > deadline + Duration::from_secs(3);
            let history = self.history.lock().unwrap();
            match pace(&history, frozen - CALM..frozen, serving..deadline) {
                Some(_) if !overdue => drop(history),
                violation => return violation.map_or(Ok(()), Err),
            }
            sleep(Duration::from_millis(100));
        }
    }
}

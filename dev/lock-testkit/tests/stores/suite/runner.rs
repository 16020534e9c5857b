//! Runs a case on the servers that it shares with the other cases of its store.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use lock_suite::cases::{Body, Needs, block_on};
use lock_testkit::{Deployment, Store};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Case;

/// Tests run in order of name, so store by store. A second store fills the threads that the
/// first one's last cases leave idle.
const STORES_AT_ONCE: usize = 2;

/// Unoptimised, the clients of these stores cost so much that more cases would saturate two cores,
/// and leases of a second would run out.
const COSTLY: [&str; 2] = ["kubernetes", "mongodb"];
static COSTLY_CASES: Semaphore = Semaphore::const_new(8);

pub(crate) fn run_in_process(store: Store, needs: Needs, body: Body<lock_suite::cases::Case>) {
    if let Some((case, _turn)) = prepare(store, needs) {
        block_on(after_first_grace(&case, body(&case)));
    }
}

pub(crate) fn run(store: Store, needs: Needs, body: Body<Case>) {
    if let Some((case, _turn)) = prepare(store, needs) {
        block_on(after_first_grace(&case, body(&case)));
    }
}

/// A store's first lock is slow, and cases tell the time.
async fn after_first_grace(case: &Case, body: impl Future<Output = ()>) {
    if case.store.name.starts_with("red") {
        crate::forgetting::pass_first_grace(&case.locker().await).await;
    }
    body.await;
}

fn prepare(store: Store, needs: Needs) -> Option<(Case, Option<SemaphorePermit<'static>>)> {
    let deployment = shared_deployment(&store)?;
    let applies = match needs {
        Needs::Nothing => true,
        Needs::Fairness => store.exceptions.fair,
        Needs::Results => store.exceptions.results,
        Needs::Network => !deployment.servers.is_empty(),
        Needs::SeveralProcesses => store.exceptions.several_processes,
    };
    if !applies {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or(store.name);
        let line = format!("\nEXEMPT {test}: needs {needs:?}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    let turn = || pollster::block_on(COSTLY_CASES.acquire()).unwrap();
    let turn = COSTLY.contains(&store.name).then(turn);
    applies.then(|| (Case::new(store, deployment), turn))
}

/// The store's servers, which stop when its last running case ends.
fn shared_deployment(store: &Store) -> Option<Arc<Deployment>> {
    static RUNNING: Mutex<Vec<(&str, Weak<Deployment>)>> = Mutex::new(Vec::new());
    loop {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|(_, deployment)| deployment.strong_count() > 0);
        let ours = running.iter().find(|(name, _)| *name == store.name);
        if let Some(deployment) = ours.and_then(|(_, deployment)| deployment.upgrade()) {
            return Some(deployment);
        }
        if running.len() < STORES_AT_ONCE {
            let deployment = Arc::new((store.start)()?);
            running.push((store.name, Arc::downgrade(&deployment)));
            return Some(deployment);
        }
        drop(running);
        std::thread::sleep(Duration::from_millis(50));
    }
}

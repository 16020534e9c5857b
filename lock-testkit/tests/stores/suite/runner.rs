//! Runs a case on the servers that it shares with the other cases of its store.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use lock_testkit::{Deployment, Store};

use super::Case;

/// Tests run in order of name, so store by store. A second store fills the threads that the
/// first one's last cases leave idle.
const STORES_AT_ONCE: usize = 2;

/// Ends a case that hangs.
const TIME_LIMIT: Duration = Duration::from_secs(240);

/// What a case needs of a store. These are the only grounds for not running it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Needs {
    Nothing,
    Fairness,
    Network,
    SeveralProcesses,
}

pub(crate) fn run(store: Store, needs: Needs, body: fn(&Case) -> LocalBoxFuture<'_, ()>) {
    let Some(deployment) = shared_deployment(&store) else {
        return;
    };
    let applies = match needs {
        Needs::Nothing => true,
        Needs::Fairness => store.exceptions.fair,
        Needs::Network => !deployment.servers.is_empty(),
        Needs::SeveralProcesses => store.exceptions.several_processes,
    };
    if !applies {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or(store.name);
        let line = format!("\nEXEMPT {test}: needs {needs:?}\n");
        return std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    let case = Case {
        store,
        deployment,
        namespace: format!("case{}", fastrand::u64(..)),
    };
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(TIME_LIMIT, body(&case)).await };
    runtime.block_on(limited).expect("the case hangs");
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

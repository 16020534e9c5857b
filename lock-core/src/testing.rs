//! Tests for your own locked code, with no server.
//!
//! ```
//! use lock_core::{LockError, testing};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let locks = testing::install();
//! let guard = locks.locker().lock("order:7").acquire().await.unwrap();
//! locks.lose("order:7");
//! assert!(matches!(guard.check(), Err(LockError::Lost { .. })));
//! # }
//! ```

pub mod errors;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use tokio::runtime::{Handle, Id};

use crate::engine::{Driver, Engine, Settings};
use crate::{Key, LockError, Locker};
use lock_store::sync::Mutex;
use lock_store::{Context, Op};
use lock_store_local::memory::Memory;

/// By runtime. One that shuts down still runs its blocking tasks, and those must not find the real
/// store. So its entry stays, but not the locker, which would keep its files open.
static INSTALLED: OnceLock<Mutex<HashMap<Id, Option<Locker>>>> = OnceLock::new();

struct Uninstall(Id);

impl Drop for Uninstall {
    fn drop(&mut self) {
        let installed = INSTALLED.get_or_init(Mutex::default);
        let _locker = installed.lock().insert(self.0, None);
    }
}

/// Gives this test a global locker of its own, on an empty `memory:` store. It holds for every task
/// and `spawn_blocking` thread of the test's runtime. Any other thread must enter that runtime first.
///
/// It runs on the test's runtime and clock, so `start_paused = true` makes waits and ttls instant.
///
/// # Panics
/// Outside a Tokio runtime.
#[track_caller]
pub fn install() -> TestLocks {
    let runtime = Handle::try_current()
        .expect("lock_core::testing::install() needs a Tokio runtime: use #[tokio::test]");
    let driver = Driver::of_test();
    let (memory, context) = (Memory::new(driver.now), Context::new("lock", 0));
    let store = memory.store(context.clone());
    let settings = Settings {
        address: "memory:".into(),
        owner: "test".into(),
        token_offset: 0,
        context,
    };
    let locker = Locker(Engine::new(store, settings, driver));
    let installed = INSTALLED.get_or_init(Mutex::default);
    installed.lock().insert(runtime.id(), Some(locker.clone()));
    let uninstall = Uninstall(runtime.id());
    runtime.spawn(async move {
        let _with_the_runtime = uninstall;
        std::future::pending::<()>().await;
    });
    TestLocks { locker, memory }
}

pub(crate) fn installed() -> Option<Result<Locker, LockError>> {
    let installed = INSTALLED.get()?.lock();
    let locker = installed.get(&Handle::try_current().ok()?.id())?;
    Some(locker.clone().ok_or(LockError::ShuttingDown {}))
}

/// Controls the store of one test.
#[derive(Clone)]
pub struct TestLocks {
    locker: Locker,
    memory: Arc<Memory>,
}

impl TestLocks {
    /// The test's global locker. Take a key with it to make the code under test find that key busy.
    pub fn locker(&self) -> Locker {
        self.locker.clone()
    }

    /// Makes the key's holders lose their leases now, and frees it.
    pub fn lose(&self, key: impl Into<Key>) {
        let (engine, key) = (&self.locker.0, key.into());
        engine.lose(&key);
        self.memory.apply(
            engine.context.qualify(&key.text),
            &Op::Revoke {
                key: key.text,
                force: true,
            },
        );
    }

    /// Makes every operation on the store fail, or work again.
    pub fn set_unavailable(&self, unavailable: bool) {
        self.memory.set_unavailable(unavailable);
    }
}

/// What a call that remembers is to find. Each lasts until [`forget`](Locker::forget), and serves any function.
#[cfg(feature = "remember")]
impl TestLocks {
    /// Makes it as if a run had returned this value. One over 128 KiB is not kept, as in a real run.
    pub fn remember(&self, key: impl Into<Key>, value: &impl serde::Serialize) {
        let stage = crate::remember::Ending::value(value).stage();
        self.note(key.into(), &stage.unwrap_or_default());
    }

    /// Makes it as if a run had been killed.
    pub fn interrupt(&self, key: impl Into<Key>) {
        self.note(key.into(), crate::remember::stored::BEGAN);
    }

    fn note(&self, key: Key, stage: &str) {
        use lock_store::note::{Note, Rewrite};
        let engine = &self.locker.0;
        let name = engine.context.qualify(&key.text);
        let (id, text) = (
            engine.new_id().to_string(),
            crate::remember::stored::text(None, stage),
        );
        let rewrite = Rewrite {
            note: Note { id, text },
            lifetime: std::time::Duration::from_secs(1 << 32),
            over: vec![self.memory.note(name.clone(), None).map(|it| it.id)],
        };
        self.memory.note(name, Some(rewrite));
    }
}

impl fmt::Debug for TestLocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestLocks").finish_non_exhaustive()
    }
}

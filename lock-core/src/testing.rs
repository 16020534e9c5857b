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

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::engine::{Driver, Engine, Settings};
use crate::store::{Context, Op};
use crate::stores::memory::Memory;
use crate::{Key, Locker};

thread_local! {
    static INSTALLED: RefCell<Option<Locker>> = const { RefCell::new(None) };
}

/// Gives this test a global locker of its own, on an empty `memory:` store, until its runtime ends.
///
/// It runs on the test's runtime and clock, so `start_paused = true` makes waits and ttls instant.
///
/// # Panics
/// Outside a current-thread runtime, which is what a plain `#[tokio::test]` has.
#[track_caller]
pub fn install() -> TestLocks {
    let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
    assert!(
        matches!(flavor, Ok(RuntimeFlavor::CurrentThread)),
        "lock_core::testing::install() belongs to one thread: use a plain #[tokio::test] \
         (flavor = \"current_thread\"), or pass a `Locker::connect(\"memory:\")` with `locker`"
    );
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
    INSTALLED.set(Some(locker.clone()));
    // The thread may go on to run another test.
    let uninstall = Uninstall;
    tokio::spawn(async move {
        let _with_the_runtime = uninstall;
        std::future::pending::<()>().await;
    });
    TestLocks { locker, memory }
}

pub(crate) fn installed() -> Option<Locker> {
    INSTALLED
        .try_with(|installed| installed.borrow().clone())
        .ok()
        .flatten()
}

struct Uninstall;

impl Drop for Uninstall {
    fn drop(&mut self) {
        drop(INSTALLED.try_with(RefCell::take));
    }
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

impl fmt::Debug for TestLocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestLocks").finish_non_exhaustive()
    }
}

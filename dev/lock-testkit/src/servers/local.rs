//! The stores that need no server.

use crate::{Deployment, Exceptions, Store};

/// `memory:`.
pub const MEMORY: Store = Store {
    name: "memory",
    start: || Some(Deployment::local(|_| "memory:".into())),
    exceptions: Exceptions {
        several_processes: false,
        ..Exceptions::NONE
    },
    slowness: 1,
};

/// `file:`, in a folder of its own.
pub const FILE: Store = Store {
    name: "file",
    start: || Some(Deployment::local(|dir| format!("file://{}", dir.display()))),
    exceptions: Exceptions {
        own_clock: false,
        ..Exceptions::NONE
    },
    slowness: 4,
};

//! SQLite, which needs no server.

use crate::{Deployment, Exceptions, Store};

/// `sqlite:`, in a file of its own.
pub const SQLITE: Store = Store {
    name: "sqlite",
    start: || {
        let url = |dir: &std::path::Path| format!("sqlite://{}/locks.db", dir.display());
        Some(Deployment::local(url))
    },
    exceptions: Exceptions {
        own_clock: false,
        ..Exceptions::NONE
    },
    slowness: 10,
};

//! Why `lockctl` gives up, and with which exit status. Most are those of `sysexits.h`.

use std::io;

use lock_core::LockError;

use crate::text;

pub(crate) const NOT_FOUND: u8 = 1;
const USAGE: u8 = 2;
const UNAVAILABLE: u8 = 69;
const SYSTEM: u8 = 71;
const BUSY: u8 = 75;
pub(crate) const LOST: u8 = 76;
pub(crate) const CONFIG: u8 = 78;

#[derive(Debug)]
pub(crate) struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    pub(crate) fn new(status: u8, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, message }
    }

    /// Prints the message, and returns the exit status.
    pub(crate) fn report(self) -> u8 {
        text::note(&self.message);
        self.status
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let status = match error {
            LockError::Busy { .. } | LockError::Overloaded { .. } => BUSY,
            LockError::Unavailable { .. } | LockError::ShuttingDown { .. } => UNAVAILABLE,
            LockError::Lost { .. } => LOST,
            LockError::Interrupted { key, .. } => {
                let fix = "check that and then run `lockctl forget`, or add --rerun if it is safe to repeat";
                let what = "was interrupted, and may have done its work";
                return Self::new(LOST, format!("an earlier run of key {key:?} {what}: {fix}"));
            }
            LockError::InvalidKey { .. } => USAGE,
            _ => CONFIG,
        };
        Self::new(status, error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(SYSTEM, error.to_string())
    }
}

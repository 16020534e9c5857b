//! What the front and the keeper tell each other, one byte at a time.
//!
//! The front sends each signal that it gets. The keeper sends one byte as it ends: the signal that
//! the front is to die of, or zero. A link that closes without it means that the keeper died.

use super::sys::Signal;

/// Signal numbers end at 64.
const WHOLE_JOB: u8 = 0x80;

/// A signal that the front got.
#[derive(Clone, Copy)]
pub(super) struct Relayed {
    pub(super) signal: Signal,
    /// It went to the whole process group, so a command that runs has it already.
    pub(super) whole_job: bool,
}

impl From<Relayed> for u8 {
    fn from(relayed: Relayed) -> u8 {
        relayed.signal as u8 | if relayed.whole_job { WHOLE_JOB } else { 0 }
    }
}

impl From<u8> for Relayed {
    fn from(byte: u8) -> Self {
        Self {
            signal: (byte & !WHOLE_JOB).into(),
            whole_job: byte & WHOLE_JOB != 0,
        }
    }
}

pub(super) fn suspends(signal: Signal) -> bool {
    matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}

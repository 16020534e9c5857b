//! Errors as gRPC statuses.

use tonic::{Code, Status};

use crate::problem::report;
use crate::{LockError, Mode};

/// The message shows no key, owner or store address.
impl From<LockError> for Status {
    fn from(error: LockError) -> Self {
        use LockError::*;
        let code = match error {
            Busy {
                mode: Mode::Permits(_),
                ..
            } => Code::ResourceExhausted,
            Busy { .. } | RetryTransaction { .. } => Code::Aborted,
            Unavailable { .. } | Overloaded { .. } | ShuttingDown { .. } => Code::Unavailable,
            InvalidKey { .. } => Code::InvalidArgument,
            Lost { .. } | Interrupted { .. } => Code::Unknown,
            Conflict { .. } | Unsupported { .. } | Config { .. } => Code::Internal,
        };
        let (_, _, title, detail) = report(&error);
        Self::new(code, format!("{title} ({detail})"))
    }
}

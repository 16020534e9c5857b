//! What the driver's errors mean.

use lock_store::{Fault, StoreError};
use mongodb::error::{Error, ErrorKind, WriteFailure};

/// Unauthorized, AuthenticationFailed, CommandNotFound, InvalidNamespace, CommandNotSupported,
/// DocumentValidationFailure, a server that has no change streams, and an Atlas user's missing right.
const REFUSALS: [i32; 8] = [13, 18, 59, 73, 115, 121, 40573, 8000];

pub(crate) fn is_duplicate(error: &Error) -> bool {
    matches!(&*error.kind, ErrorKind::Write(WriteFailure::WriteError(error)) if error.code == 11000)
}

/// It leaves out the server's whole reply, which the driver's own text has.
pub(crate) fn failure(error: Error) -> StoreError {
    let by_code = |code, message: &str| match REFUSALS.contains(&code) {
        true => (Fault::Refused, format!("{message} (error {code})")),
        false => (Fault::Unknown, format!("{message} (error {code})")),
    };
    let (fault, text) = match &*error.kind {
        ErrorKind::Command(error) if error.code == 13 => {
            let what = error.message.split(" { ").next().unwrap_or_default();
            by_code(
                13,
                &format!("{what}: the user needs the role readWrite on the URL's database"),
            )
        }
        ErrorKind::Command(error) => by_code(error.code, &error.message),
        ErrorKind::Write(WriteFailure::WriteError(error)) => by_code(error.code, &error.message),
        ErrorKind::Write(WriteFailure::WriteConcernError(error)) => {
            (Fault::Unknown, error.message.clone())
        }
        ErrorKind::Authentication { message, .. } => (
            Fault::Refused,
            format!(
                "authentication failed, so check the user, the password and `authSource`: {message}"
            ),
        ),
        ErrorKind::ServerSelection { message, .. }
            if message.contains("invalid peer certificate") =>
        {
            (
                Fault::Refused,
                format!("the server's certificate is not trusted, so check `tlsCAFile`: {message}"),
            )
        }
        kind @ (ErrorKind::InvalidArgument { .. }
        | ErrorKind::InvalidTlsConfig { .. }
        | ErrorKind::IncompatibleServer { .. }) => (Fault::Refused, kind.to_string()),
        ErrorKind::ServerSelection { message, .. } if !message.contains("Servers: ") => (
            Fault::NotApplied,
            format!("no server of the URL is a member, so check `replicaSet`: {message}"),
        ),
        // The labels after a member's error are the driver's own, and mislead.
        ErrorKind::ServerSelection { message, .. } => {
            let cause = message.split(", labels: ").next().unwrap_or_default();
            (Fault::NotApplied, cause.into())
        }
        kind @ ErrorKind::DnsResolve { .. } => (Fault::NotApplied, kind.to_string()),
        kind => (Fault::Unknown, kind.to_string()),
    };
    StoreError::new(fault, text.replace(char::is_control, " "))
}

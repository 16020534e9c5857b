//! Sorts PostgreSQL's errors.

use std::error::Error as _;
use std::io;

use tokio_postgres::Error;

use lock_store::{Fault, StoreError};

/// A serialization failure, a deadlock or a lock timeout: the statement was rolled back.
pub(crate) fn lost_a_race(error: &Error) -> bool {
    let code = error.code().map(|code| code.code());
    matches!(code, Some("40001" | "40P01" | "55P03"))
}

pub(crate) fn classify(error: Error) -> StoreError {
    let Some(db) = error.as_db_error() else {
        let io = error.source().and_then(|e| e.downcast_ref::<io::Error>());
        // rustls reports a bad certificate as invalid data.
        let is_network = io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData);
        return match error.source() {
            Some(cause) if is_network => StoreError::unknown(format!("{error}: {cause}")),
            Some(cause) => StoreError::refused(format!("{error}: {cause}")),
            None => StoreError::unknown(error),
        };
    };
    let (code, message) = (db.code().code(), db.message());
    // PgBouncer gives every error one code.
    let pooler_refuses = [
        "authentication failed",
        "no such",
        "unsupported startup",
        "SSL required",
    ];
    let fault = match code {
        // A read-only server, or a dropped table: a new connection may mend either.
        "25006" | "42P01" => Fault::NotApplied,
        "08P01" if pooler_refuses.iter().any(|text| message.contains(text)) => Fault::Refused,
        _ if matches!(code.get(..2), Some("22" | "28" | "3D" | "3F" | "42")) => Fault::Refused,
        _ => Fault::Unknown,
    };
    StoreError::new(fault, format!("{message} (SQLSTATE {code})"))
}

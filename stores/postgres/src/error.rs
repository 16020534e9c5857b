//! Sorts PostgreSQL's errors.

use std::error::Error as _;
use std::io;

use tokio_postgres::Error;

use super::options::WORDS;
use lock_store::{Fault, StoreError};

/// A serialization failure, a deadlock or a lock timeout: the statement was rolled back.
pub(crate) fn lost_a_race(error: &Error) -> bool {
    let code = error.code().map(|code| code.code());
    matches!(code, Some("40001" | "40P01" | "55P03"))
}

/// Whether a connection might fare better with TLS turned the other way.
pub(crate) fn is_about_encryption(error: &Error) -> bool {
    let signs = [
        "encryption",
        "SSL",
        "insecure",
        "client certificate",
        "certificate authentication",
    ];
    match (error.as_db_error(), error.source()) {
        (Some(db), _) => signs.iter().any(|sign| db.message().contains(sign)),
        (None, cause) => cause.is_some_and(|cause| WORDS.explain(&cause.to_string()).is_some()),
    }
}

pub(crate) fn classify(error: Error) -> StoreError {
    let Some(db) = error.as_db_error() else {
        let io = error.source().and_then(|e| e.downcast_ref::<io::Error>());
        // rustls reports a bad certificate as invalid data.
        let is_network = io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData);
        return match error.source() {
            Some(cause) if is_network => StoreError::unknown(format!("{error}: {cause}")),
            Some(cause) => (WORDS.explain(&cause.to_string()))
                .unwrap_or_else(|| StoreError::refused(format!("{error}: {cause}"))),
            None => StoreError::unknown(error),
        };
    };
    let (code, message) = (db.code().code(), db.message());
    // PgBouncer gives every error one code, and Supavisor and Neon another.
    let pooler_refuses = |text| message.to_lowercase().contains(text);
    let refusals = "authentication failed,no such,unsupported startup,ssl required,wrong password,\
        user not found,tenant/user,ssl connection is required,insecure,endpoint id";
    let fault = match code {
        // A read-only server, or a dropped table: a new connection may mend either.
        "25006" | "42P01" => Fault::NotApplied,
        "08P01" | "XX000" if refusals.split(',').any(pooler_refuses) => Fault::Refused,
        _ if matches!(code.get(..2), Some("22" | "28" | "3D" | "3F" | "42")) => Fault::Refused,
        _ => Fault::Unknown,
    };
    StoreError::new(fault, format!("{message} (SQLSTATE {code})"))
}

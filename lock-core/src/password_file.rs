//! `LOCK_PASSWORD_FILE`.

use std::fs::File;
use std::io::Read;

use lock_store::{StoreError, StoreResult, refuse};

/// Tokens of identity providers have a few KiB.
const LONGEST: u64 = 64 << 10;

/// The path stays out of the messages: people put the password itself in the variable.
pub(crate) fn read(path: &str) -> StoreResult<String> {
    let (named, mut text) = ("the file that LOCK_PASSWORD_FILE names", String::new());
    let read = File::open(path).and_then(|file| file.take(LONGEST + 1).read_to_string(&mut text));
    let password = text.trim_start_matches('\u{feff}');
    let password = password.trim_end_matches(['\r', '\n']);
    match read {
        Err(error) => refuse(format!("cannot read {named}: {error}")),
        Ok(length) if length as u64 > LONGEST => refuse(format!("{named} is over 64 KiB")),
        // It may be in the middle of being written.
        Ok(_) if password.is_empty() => Err(StoreError::not_applied(format!("{named} is empty"))),
        Ok(_) if password.contains('\n') => refuse(format!("{named} has several lines")),
        Ok(_) => Ok(password.into()),
    }
}

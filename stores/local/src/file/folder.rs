//! The files of a `file:` store. Every function here blocks.
//!
//! A key's record is `<SHA-256 of its name>.json`: the name as a JSON string, a line break, and the
//! record. It is replaced by renaming, and only under the OS lock of its stripe, `<first two hex
//! digits>.lock`. A stripe's file is never removed, because two processes could then lock two files of
//! one name. It holds the mark of its keys, so that a free key needs no file.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use lock_store::LockInfo;
use lock_store::{Op, Outcome, Record, unix_micros};

pub(super) const STRIPES: usize = 256;

pub(super) struct Folder {
    path: PathBuf,
    is_default: bool,
}

/// The right to change one record, until dropped.
pub(super) struct Stripe {
    lock: File,
    record: PathBuf,
}

pub(super) fn file_name(name: &str) -> String {
    format!("{:x}.json", Sha256::digest(name))
}

impl Folder {
    /// Creates the folder if need be. An empty path means the user's default folder.
    pub(super) fn open(path: &str) -> io::Result<Self> {
        let folder = Self {
            is_default: path.is_empty(),
            path: match path {
                "" => default_folder()?,
                path => std::path::absolute(path)?,
            },
        };
        folder.open_stripe(0)?;
        Ok(folder)
    }

    fn create(&self) -> io::Result<()> {
        match self.is_default {
            true => default_folder().map(drop),
            false => fs::create_dir_all(&self.path),
        }
    }

    /// Creates the folder if it is missing, as it is after a clean-up of temporary files.
    fn open_stripe(&self, index: u8) -> io::Result<File> {
        let path = self.path.join(format!("{index:02x}.lock"));
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        match options.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create()?;
                options.open(path)
            }
            opened => opened,
        }
    }

    /// `None` if someone else is changing a record of this file's stripe.
    pub(super) fn try_lock(&self, file: &str) -> io::Result<Option<Stripe>> {
        let lock = self.open_stripe(Stripe::index(file).unwrap_or(0))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Stripe {
                lock,
                record: self.path.join(file),
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn record_files(&self) -> io::Result<impl Iterator<Item = String>> {
        self.open_stripe(0)?;
        let names = fs::read_dir(&self.path)?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(names.filter(|name| Stripe::index(name).is_some()))
    }

    /// The holders of the names that `select` turns into a key.
    pub(super) fn list(&self, select: impl Fn(&str) -> Option<&str>) -> io::Result<Vec<LockInfo>> {
        let mut holders = Vec::new();
        for file in self.record_files()? {
            let (name, record) = read(&self.path.join(file))?;
            match (name.as_deref().and_then(&select), record) {
                (Some(key), Some(record)) => holders.extend(record.holders(key, unix_micros())),
                (Some(key), None) => holders.push(lock_store::foreign_holder(key.into())),
                (None, _) => {}
            }
        }
        Ok(holders)
    }

    /// Removes the records that have expired.
    pub(super) fn sweep(&self) -> io::Result<()> {
        let expired = |path: &Path| {
            io::Result::Ok(
                read(path)?
                    .1
                    .is_some_and(|record| record.ends() <= unix_micros()),
            )
        };
        for file in self.record_files()? {
            if expired(&self.path.join(&file))?
                && let Some(stripe) = self.try_lock(&file)?
                && expired(&stripe.record)?
            {
                stripe.remove()?;
            }
        }
        Ok(())
    }
}

impl Stripe {
    /// The stripe of a record's file, or `None` for any other file.
    pub(super) fn index(file: &str) -> Option<u8> {
        let hash = file.strip_suffix(".json")?;
        let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then(|| u8::from_str_radix(&hash[..2], 16).ok())?
    }

    pub(super) fn update(mut self, name: &str, op: &Op) -> io::Result<Outcome> {
        let Some(mut record) = read(&self.record)?.1 else {
            return Ok(Outcome {
                reply: op.reply_if_foreign(),
                changed: false,
                wake: Vec::new(),
            });
        };
        let mut mark = String::new();
        self.lock.read_to_string(&mut mark)?;
        let mark = mark.parse::<i64>().map_or(0, i64::unsigned_abs);
        record.mark = record.mark.max(mark);
        let now = unix_micros();
        let outcome = record.apply(op, now);
        if record.mark > mark {
            self.lock.rewind()?;
            self.lock
                .write_all(format!("{:016}", record.mark).as_bytes())?;
        }
        if outcome.changed && record.ends() <= now {
            self.remove()?;
        } else if outcome.changed {
            // One name per stripe, so that killed writers leave at most one file each.
            let temporary = self
                .record
                .with_file_name(format!("{}.new", &file_name(name)[..2]));
            fs::write(
                &temporary,
                format!("{}\n{}\n", serde_json::Value::from(name), record.encode()),
            )?;
            fs::rename(temporary, &self.record)?;
        }
        Ok(outcome)
    }

    fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.record) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

impl Drop for Stripe {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked shares the open file.
        let _ = self.lock.unlock();
    }
}

/// A file's name and record. The record is `None` if it is not ours to change.
fn read(path: &Path) -> io::Result<(Option<String>, Option<Record>)> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    // A power cut can leave a file empty or zeroed, and it has ended every holder too.
    if bytes.iter().all(|&byte| byte == 0) {
        return Ok((None, Some(Record::default())));
    }
    let (name, record) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    Ok((serde_json::from_slice(name).ok(), Record::decode(record)))
}

/// Not under `TMPDIR`, which can differ between two processes of one user.
#[cfg(unix)]
fn default_folder() -> io::Result<PathBuf> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    let user = rustix::process::geteuid().as_raw();
    let path = PathBuf::from(format!("/tmp/lock-core-{user}"));
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)?;
    let found = fs::symlink_metadata(&path)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
        let reason = format!(
            "{path:?} is not private to this user: remove it, or use file:///another/folder"
        );
        return Err(io::Error::new(ErrorKind::PermissionDenied, reason));
    }
    Ok(path)
}

#[cfg(not(unix))]
fn default_folder() -> io::Result<PathBuf> {
    Ok(std::env::temp_dir().join("lock-core"))
}

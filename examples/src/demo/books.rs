//! The shop's database: a file for each item.
//!
//! Each method is atomic, like one SQL statement. Nothing here makes a read and a later write
//! atomic: that is the lock's job.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) stock: u32,
    pub(crate) sold: u32,
    /// The largest token that has touched this row.
    pub(crate) fence: u64,
}

#[derive(Clone)]
pub(crate) struct Books {
    folder: PathBuf,
}

impl Books {
    pub(crate) fn new(folder: &Path) -> Self {
        let folder = folder.into();
        Self { folder }
    }

    /// Adds an item, and returns its id. Ids are random, so demos on one store do not share keys.
    pub(crate) fn add(&self, stock: u32) -> Result<u64> {
        let item = getrandom::u64()?;
        let row = Row {
            stock,
            ..Row::default()
        };
        fs::write(self.path(item), serde_json::to_vec(&row)?)?;
        Ok(item)
    }

    pub(crate) fn read(&self, item: u64) -> Result<Row> {
        self.update(item, |row| *row)
    }

    /// `UPDATE items SET fence = $token WHERE fence <= $token RETURNING stock`
    pub(crate) fn stamp(&self, item: u64, token: u64) -> Result<Option<u32>> {
        self.update(item, |row| {
            row.fence = row.fence.max(token);
            (row.fence == token).then_some(row.stock)
        })
    }

    /// `UPDATE items SET stock = $stock, sold = sold + 1 WHERE fence = $token`
    pub(crate) fn sell(&self, item: u64, token: u64, stock: u32) -> Result<bool> {
        self.update(item, |row| {
            if row.fence == token {
                row.stock = stock;
                row.sold += 1;
            }
            row.fence == token
        })
    }

    fn update<T>(&self, item: u64, change: impl FnOnce(&mut Row) -> T) -> Result<T> {
        let mut file = File::options()
            .read(true)
            .write(true)
            .open(self.path(item))?;
        file.lock()?;
        let mut row = serde_json::from_str(&io::read_to_string(&file)?)?;
        let result = change(&mut row);
        let bytes = serde_json::to_vec(&row)?;
        file.rewind()?;
        file.write_all(&bytes)?;
        file.set_len(bytes.len() as u64)?;
        Ok(result)
    }

    fn path(&self, item: u64) -> PathBuf {
        self.folder.join(item.to_string())
    }
}

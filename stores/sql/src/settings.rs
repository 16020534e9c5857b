//! The URL options that every SQL dialect has.

use std::time::Duration;

use lock_store::{StoreError, StoreResult, StoreUrl};

pub struct Settings {
    /// The table's name, after its schema if it has one.
    pub table: Vec<String>,
    pub pool: usize,
    pub sweep_after: Duration,
}

impl Settings {
    pub fn take(url: &mut StoreUrl) -> StoreResult<Self> {
        let table = url.take("table");
        let table = table.as_deref().unwrap_or("distributed_locks").trim();
        let table: Vec<_> = table.split('.').map(String::from).collect();
        if table.len() > 2 || !table.iter().all(|part| is_identifier(part)) {
            return Err(StoreError::refused(
                "the option `table` must be `name` or `schema.name`, \
                 each of 1 to 63 ASCII letters, digits, `_` and `-`",
            ));
        }
        let pool = url.take_number("pool")?.unwrap_or(4);
        if !(2..=64).contains(&pool) {
            return Err(StoreError::refused("the option `pool` must be 2 to 64"));
        }
        Ok(Self {
            table,
            pool: pool as usize,
            sweep_after: lock_store::swap::take_sweep_after(url)?,
        })
    }

    /// The table's name for a statement.
    pub fn quoted_table(&self, quote: char) -> String {
        let quoted = |part| format!("{quote}{part}{quote}");
        self.table.iter().map(quoted).collect::<Vec<_>>().join(".")
    }
}

pub fn is_identifier(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=63).contains(&text.len()) && text.bytes().all(allowed)
}

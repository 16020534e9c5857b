//! MySQL's statements. Text goes in as hex literals, which no `sql_mode` or character set can misread.

use lock_store_sql::dialect::{EPOCH, LISTED_RECORD, OURS, PAGE, Step, Write};

/// `NOW()` and `UNIX_TIMESTAMP()` would follow the session's time zone.
pub(crate) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

const UNTIL: &str = "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL w.until MICROSECOND";

/// Servers that replicate have different ids. The session's variable has the second at which this one
/// started, which is the middle part of a short UUID.
const SERVER: &str = "CONCAT_WS(' ', @@server_id, @lock_server_started)";

pub(crate) const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, innodb_lock_wait_timeout = 1, \
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 0, \
    sql_select_limit = 1000000, @lock_server_started = UUID_SHORT() >> 24";

/// Up to four statements, each its own transaction. The last one reads the rows, and the epoch's too.
pub(crate) fn exchange(table: &str, steps: &[Step]) -> String {
    let writes = |missing: bool| {
        let rows = steps.iter().filter_map(|step| {
            let write = step.write.as_ref().filter(|w| w.missing == missing)?;
            Some(select(&step.name, write))
        });
        Some(rows.collect::<Vec<_>>().join(" UNION ALL ")).filter(|rows| !rows.is_empty())
    };
    let is_due = format!(
        "{NOW} BETWEEN w.at AND w.not_after AND (w.server IS NULL OR \
         w.server = CAST({SERVER} AS BINARY) AND w.epoch = CAST(@lock_epoch AS BINARY))"
    );
    let mut sql = String::new();
    if steps.iter().any(|step| step.write.is_some()) {
        // Inside a write, this would lock the row.
        sql += &format!(
            "SELECT COALESCE(MAX(record), '') INTO @lock_epoch FROM {table} WHERE name = {}; ",
            hex(EPOCH)
        );
    }
    if let Some(rows) = writes(false) {
        // The LIMIT keeps the inner query apart, so that it runs first and passes over locked rows.
        sql += &format!(
            "UPDATE (SELECT w.*, l.version AS found FROM ({rows}) w \
             STRAIGHT_JOIN {table} l FORCE INDEX (PRIMARY) ON l.name = w.name \
             WHERE {is_due} AND IF(w.expected = 0, \
             l.free_at < w.at AND l.record LIKE {OURS}, l.version = w.expected) \
             LIMIT {PAGE} FOR UPDATE SKIP LOCKED) w \
             STRAIGHT_JOIN {table} t FORCE INDEX (PRIMARY) ON t.name = w.name AND t.version = w.found \
             SET t.holders = w.holders, t.held_until = {UNTIL}, t.record = w.record, \
             t.version = w.version, t.free_at = w.free_at; "
        );
    }
    if let Some(rows) = writes(true) {
        sql += &format!(
            "INSERT IGNORE INTO {table} (name, holders, held_until, record, version, free_at) \
             SELECT w.name, w.holders, {UNTIL}, w.record, w.version, w.free_at \
             FROM ({rows}) w WHERE {is_due}; "
        );
    }
    let names = list(steps.iter().map(|step| &step.name));
    sql + &read(&format!(
        "SELECT name, record, version AS number FROM {table} WHERE name IN ({names}, {})",
        hex(EPOCH)
    ))
}

pub(crate) fn page(table: &str, from: &str) -> String {
    let from = hex(from);
    read(&format!(
        "SELECT name, {LISTED_RECORD} AS record, free_at AS number FROM {table} WHERE name >= {from} \
         ORDER BY name LIMIT {PAGE}"
    )) + " ORDER BY name"
}

pub(crate) fn delete(table: &str, names: &[String], before: i64) -> String {
    let names = list(names.iter());
    format!(
        "DELETE {table} FROM (SELECT name FROM {table} l FORCE INDEX (PRIMARY) WHERE name IN ({names}) \
         AND free_at < {before} AND record LIKE {OURS} LIMIT {PAGE} FOR UPDATE SKIP LOCKED) idle \
         STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.name = idle.name WHERE free_at < {before}"
    )
}

/// Adds the time and the server, which come back even if there are no rows.
fn read(rows: &str) -> String {
    format!(
        "SELECT {NOW}, {SERVER}, name, record, number FROM (SELECT 1) one LEFT JOIN ({rows}) t ON TRUE"
    )
}

fn select(name: &str, write: &Write) -> String {
    format!(
        "SELECT {} name, {} expected, {} at, {} not_after, {} version, {} record, {} free_at, \
         {} holders, {} `until`, {} server, {} epoch",
        hex(name),
        write.expected,
        write.at,
        write.not_after,
        write.version,
        hex(&write.record),
        write.free_at,
        write.holders.as_deref().map_or("NULL".into(), hex),
        write.held_until.map_or("NULL".into(), |t| t.to_string()),
        write
            .stamp
            .as_ref()
            .map_or("NULL".into(), |it| hex(&it.server)),
        write
            .stamp
            .as_ref()
            .map_or("NULL".into(), |it| hex(&it.epoch)),
    )
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(|name| hex(name)).collect::<Vec<_>>().join(",")
}

fn hex(text: &str) -> String {
    format!("X'{}'", hex::encode(text))
}

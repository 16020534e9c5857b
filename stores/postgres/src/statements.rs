//! PostgreSQL's statements.

use tokio_postgres::types::Type;

use lock_store_sql::dialect::{EPOCH, LISTED_RECORD, OURS, PAGE};

pub(crate) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// A standby and a restored copy have started at another time. Neon starts a server for each busy spell,
/// and keeps its log elsewhere.
const SERVER: &str = "coalesce(current_setting('neon.timeline_id', true), \
    extract(epoch FROM pg_postmaster_start_time())::text)";

/// For a session that is ours alone. One plan serves a table of any size, so it must use the index.
pub(crate) const SESSION: &str = "SET default_transaction_isolation = 'read committed'; \
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off";

pub(crate) const EXCHANGE_TYPES: [Type; 12] = [
    Type::TEXT_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
    Type::INT8_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
];

pub(crate) struct Statements {
    pub(crate) exchange: String,
    pub(crate) page: String,
    pub(crate) delete: String,
}

impl Statements {
    pub(crate) fn new(table: &str) -> Self {
        // `seen` decides on the snapshot. The row lock then proves that the version is still the one
        // seen, and the conflict clause refuses a row that was inserted since. A read is a write whose
        // time is long past. The settings last for this statement only, as a pooler needs.
        let epoch = EPOCH.replace('\\', r"\\");
        let exchange = format!(
            "WITH clock AS MATERIALIZED (
                SELECT {NOW} AS now, {SERVER} AS server,
                    coalesce((SELECT record FROM {table} WHERE name = E'{epoch}'), '') AS epoch,
                    set_config('lock_timeout', '500ms', true),
                    CASE current_setting('synchronous_commit')
                        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
            ), seen AS MATERIALIZED (
                SELECT w.*, now, server, epoch, t.version AS found, t.record AS stored,
                    (w.of_server IS NULL OR w.of_server = server AND w.of_epoch = epoch) AND
                    now BETWEEN w.at AND w.not_after AND CASE w.expected
                        WHEN 0 THEN t.version IS NULL OR t.free_at < w.at AND t.record LIKE {OURS}
                        ELSE t.version = w.expected END AS fits
                FROM clock, unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) WITH ORDINALITY
                    AS w(name, expected, at, not_after, version, record, free_at, holders, until, wake,
                        of_server, of_epoch, n)
                LEFT JOIN LATERAL (
                    SELECT version, record, free_at FROM {table} t WHERE t.name = w.name LIMIT 1
                ) t ON true
            ), written AS (
                INSERT INTO {table} AS t (name, holders, held_until, record, version, free_at)
                SELECT name, holders, to_timestamp(until / 1e6::float8), record, version, free_at
                FROM seen WHERE CASE WHEN fits THEN found IS NULL OR EXISTS (
                    SELECT FROM {table} t WHERE t.name = seen.name AND t.version = seen.found
                    FOR UPDATE SKIP LOCKED) END
                ON CONFLICT (name) DO UPDATE SET holders = excluded.holders,
                    held_until = excluded.held_until, record = excluded.record,
                    version = excluded.version, free_at = excluded.free_at
                WHERE t.version IN (SELECT found FROM seen)
                RETURNING version
            )
            SELECT now, done, found, CASE WHEN NOT done THEN stored END,
                CASE WHEN done AND wake <> '' THEN (
                    SELECT count(pg_notify('lock_' || left(id, 16), left(id, 32)))
                    FROM unnest(string_to_array(wake, ' ')) id) END,
                CASE n WHEN 1 THEN server END, CASE n WHEN 1 THEN epoch END
            FROM (SELECT *, version IN (SELECT version FROM written) AS done FROM seen) s ORDER BY n"
        );
        Self {
            exchange: exchange.split_whitespace().collect::<Vec<_>>().join(" "),
            page: format!(
                "SELECT now, name, {LISTED_RECORD}, free_at FROM (SELECT {NOW} AS now) clock LEFT JOIN \
                 (SELECT * FROM {table} WHERE name COLLATE \"C\" >= $1 \
                 ORDER BY name COLLATE \"C\" LIMIT {PAGE}) t ON true ORDER BY name COLLATE \"C\""
            ),
            delete: format!(
                "DELETE FROM {table} WHERE name = ANY (ARRAY(SELECT name FROM {table} \
                 WHERE name = ANY ($1) AND free_at < $2 AND record LIKE {OURS} FOR UPDATE SKIP LOCKED))"
            ),
        }
    }
}

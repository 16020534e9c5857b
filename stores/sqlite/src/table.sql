CREATE TABLE IF NOT EXISTS distributed_locks (
    name       TEXT PRIMARY KEY,
    holders    TEXT,
    held_until TEXT,
    record     TEXT NOT NULL,
    version    INTEGER NOT NULL,
    free_at    INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS lock_fences (
    name    BLOB PRIMARY KEY,
    token   INTEGER NOT NULL DEFAULT 0,
    touched TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now'))
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS distributed_locks (
    name       text COLLATE "C" PRIMARY KEY,
    holders    text,
    held_until timestamptz,
    record     text NOT NULL,
    version    bigint NOT NULL,
    free_at    bigint NOT NULL
) WITH (fillfactor = 70);

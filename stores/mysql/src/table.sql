CREATE TABLE IF NOT EXISTS distributed_locks (
    name       VARBINARY(2400) PRIMARY KEY,
    holders    MEDIUMTEXT,
    held_until DATETIME(6) COMMENT 'UTC',
    record     MEDIUMTEXT NOT NULL,
    version    BIGINT NOT NULL,
    free_at    BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

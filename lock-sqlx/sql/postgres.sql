CREATE TABLE IF NOT EXISTS lock_fences (
    name    bytea PRIMARY KEY,
    token   bigint NOT NULL DEFAULT 0,
    touched timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (fillfactor = 70);

-- Writes the rows, and returns their tokens. Fewer tokens mean that the next row stayed locked, and that
-- nothing was written. As a function it takes one round trip, keeps a timeout from aborting the
-- transaction, and cannot be cancelled with lock_timeout left changed.
CREATE OR REPLACE FUNCTION lock_fences_write(names bytea[], tokens bigint[], wait_ms integer)
RETURNS bigint[] LANGUAGE plpgsql SET lock_timeout = 1250 AS $$
DECLARE
    stored bigint[] := '{}';
    latest bigint;
BEGIN
    FOR i IN 1 .. cardinality(names) LOOP
        -- A turn is just long enough for the server to look for a deadlock. The caller then asks again,
        -- unless it has gone. As a rule the setting above is right, and costs less.
        IF wait_ms < 1250 * cardinality(names) OR current_setting('deadlock_timeout') <> '1s' THEN
            PERFORM set_config('lock_timeout', greatest(10, ceil(1000 * date_part('epoch', least(
                current_setting('deadlock_timeout')::interval + interval '250 ms',
                statement_timestamp() + wait_ms * interval '1 ms' - clock_timestamp()))))::text, true);
        END IF;
        INSERT INTO lock_fences AS f (name, token) VALUES (names[i], tokens[i])
        ON CONFLICT (name) DO UPDATE SET token = greatest(f.token, excluded.token), touched = DEFAULT
        RETURNING f.token INTO latest;
        stored := stored || latest;
    END LOOP;
    RETURN stored;
EXCEPTION WHEN lock_not_available THEN
    RETURN stored;
END $$;

-- Supabase, Neon and PostgREST serve tables over HTTP as these roles.
DO $$
DECLARE
    web regrole;
BEGIN
    FOR web IN SELECT oid FROM pg_roles
        WHERE rolname IN ('anon', 'anonymous', 'authenticated', 'web_anon') AND rolname <> current_user
    LOOP
        EXECUTE format('REVOKE ALL ON lock_fences FROM %s', web);
    END LOOP;
END $$;

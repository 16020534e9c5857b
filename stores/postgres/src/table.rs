//! Finds or creates the lock table, and never makes or uses a second one by accident.

use std::sync::Once;

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::error::classify;
use lock_store::{Diagnosis, StoreError, StoreResult, refuse, report};

/// The roles as which Supabase, Neon and PostgREST serve tables over HTTP.
const WEB_ROLES: &str = "('anon', 'anonymous', 'authenticated', 'web_anon')";

/// The advisory lock under which a table is created.
const CREATING: i64 = 0x6c6f_636b_7461_626c;

pub(crate) struct Table {
    /// For a statement.
    pub(crate) quoted: String,
    look: String,
    create: String,
    /// Whether the URL has named the table's schema, or admits a lock table in another.
    has_chosen: bool,
    accepted: Once,
}

struct Found {
    exists: bool,
    /// With its schema.
    name: String,
    /// The lock tables of that name in other schemas.
    twins: Option<String>,
    /// Those of [`WEB_ROLES`] that have rights on it.
    web_roles: Option<String>,
    has_row_security: bool,
    /// Whether the URL has set a search path that is the same for every role.
    has_fixed_path: bool,
}

impl Table {
    /// `parts` are identifiers. With `is_deliberate`, the URL's `table` has named the schema too.
    pub(crate) fn new(
        parts: &[String],
        quoted: String,
        is_deliberate: bool,
        best_effort: bool,
    ) -> Self {
        let (schema, name) = match parts {
            [schema, name] => (format!("'{schema}'"), name.clone()),
            _ => ("current_schema()".into(), parts.concat()),
        };
        let ours = format!("to_regclass('{quoted}')");
        let twins = format!(
            "(SELECT string_agg(relnamespace::regnamespace || '.' || relname, ', ') FROM pg_class c \
             WHERE relname = '{name}' AND NOT {is_deliberate} AND oid IS DISTINCT FROM {ours} \
             AND relkind IN ('r', 'p') AND relpersistence <> 't' \
             AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'free_at'))"
        );
        let look = format!(
            "SELECT t.oid IS NOT NULL, \
             concat_ws('.', coalesce(t.relnamespace::regnamespace::text, {schema}), '{name}'), {twins}, \
             (SELECT string_agg(quote_ident(rolname), ', ') FROM pg_roles r \
             WHERE rolname IN {WEB_ROLES} AND rolname <> current_user \
             AND has_table_privilege(r.oid, t.oid, 'SELECT, INSERT, UPDATE, DELETE')), \
             t.relrowsecurity IS TRUE, EXISTS (SELECT FROM pg_settings WHERE name = 'search_path' \
             AND source = 'client' AND setting NOT ILIKE '%$user%') \
             FROM (SELECT) one LEFT JOIN pg_class t ON t.oid = {ours}"
        );
        // One request, and so one transaction. Row security would also fail the backups of those who do
        // not own the table, so it is only for hosts that have such roles.
        let create = format!(
            "SET LOCAL TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({CREATING}); \
             DO $$ BEGIN IF {ours} IS NULL AND {twins} IS NULL THEN {} \
             IF EXISTS (SELECT FROM pg_roles WHERE rolname IN {WEB_ROLES} \
             AND has_table_privilege(oid, '{quoted}', 'SELECT, INSERT, UPDATE, DELETE')) THEN \
             ALTER TABLE {quoted} ENABLE ROW LEVEL SECURITY; \
             CREATE POLICY not_over_http ON {quoted} USING (current_user NOT IN {WEB_ROLES}); \
             END IF; END IF; END $$",
            include_str!("table.sql").replace("distributed_locks", &quoted)
        );
        Self {
            quoted,
            look,
            create,
            has_chosen: parts.len() == 2 || best_effort,
            accepted: Once::new(),
        }
    }

    async fn look(&self, client: &Client) -> StoreResult<Found> {
        let row = client.query_typed_one(&self.look, &[]).await;
        let found = row.and_then(|row| {
            Ok(Found {
                exists: row.try_get(0)?,
                name: row.try_get(1)?,
                twins: row.try_get(2)?,
                web_roles: row.try_get(3)?,
                has_row_security: row.try_get(4)?,
                has_fixed_path: row.try_get(5)?,
            })
        });
        found.map_err(classify)
    }

    /// Looks first, because even `IF NOT EXISTS` needs the right to create tables.
    pub(crate) async fn ensure(&self, client: &Client) -> StoreResult<()> {
        let (mut found, mut created) = (self.look(client).await?, Ok(()));
        if !found.exists && found.twins.is_none() {
            // It can fail because another client has just done the same.
            created = client.batch_execute(&self.create).await;
            found = self.look(client).await?;
        }
        let name = &found.name;
        // A table that appears later must not end the leases in this one.
        let has_chosen = self.has_chosen || found.has_fixed_path || self.accepted.is_completed();
        match (found.exists, &found.twins, created) {
            (true, Some(twins), _) if !has_chosen => {
                return refuse(format!(
                    "this database has locks in both {name} and {twins}, which do not exclude each \
                     other: give all clients that share keys the same table, as in `table={}`, or \
                     drop the one that is not in use. `best_effort=true` admits both",
                    name.replace('"', "")
                ));
            }
            (true, ..) => {}
            (_, Some(twins), _) => {
                return refuse(format!(
                    "this database has its locks in {twins}, and a second table {name} would not \
                     exclude their holders: name that table with `table=` and grant this user rights \
                     on it and USAGE on its schema, or write `table={name}` to keep these locks apart on purpose"
                ));
            }
            (.., Err(error)) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                return refuse(format!(
                    "the table {name} is missing and cannot be created ({}): create it from the DDL in \
                     docs/stores/postgres.md, or name another with `table=`",
                    classify(error)
                ));
            }
            (.., Err(error)) => return Err(classify(error)),
            _ => return Err(StoreError::not_applied("the lock table was just dropped")),
        }
        if let Some(roles) = &found.web_roles {
            // Only its owner can. Unlike row security, this holds up nobody's statement.
            let revoke = format!("REVOKE ALL ON {} FROM {roles}", self.quoted);
            let _ = client.batch_execute(&revoke).await;
            found = self.look(client).await?;
        }
        self.accepted.call_once(|| {
            let mut diagnosis = Diagnosis::default();
            found.warn(&mut diagnosis);
            for warning in diagnosis.warnings {
                report!(warn, "{}: {}", warning.problem, warning.fix);
            }
        });
        Ok(())
    }

    pub(crate) async fn diagnose(&self, client: &Client, found: &mut Diagnosis) -> StoreResult<()> {
        self.look(client).await?.warn(found);
        Ok(())
    }
}

impl Found {
    fn warn(&self, diagnosis: &mut Diagnosis) {
        let name = &self.name;
        if let Some(twins) = &self.twins {
            diagnosis.warn(
                format!("locks in {name} do not exclude those in {twins}"),
                "give every client a `table=` with its schema: the same one, if they share keys",
            );
        }
        if let (Some(roles), false) = (&self.web_roles, self.has_row_security) {
            diagnosis.warn(
                format!("{name} is open to the roles {roles}, and so to anyone over HTTP"),
                format!("as its owner, run REVOKE ALL ON {name} FROM PUBLIC, {roles}"),
            );
        }
    }
}

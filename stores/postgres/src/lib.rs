//! PostgreSQL, directly or through a pooler.

mod error;
mod hidden;
mod listener;
mod options;
mod server;
mod statements;
mod table;

use std::sync::Arc;

use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use self::error::{classify, lost_a_race};
use self::hidden::Hidden;
use self::server::{Server, Session};
use self::statements::{EXCHANGE_TYPES, NOW, SESSION, Statements};
use self::table::Table;
use lock_store::{Connecting, Context, Diagnosis, StoreError, StoreResult, StoreUrl};
use lock_store_sql::dialect::{Dialect, Listed, Page, Row, Seen, Stamp, Step, Write};
use lock_store_sql::settings::{Settings, is_identifier};

/// Checks the URL. The future connects to the store that it names.
pub fn prepare(mut url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    let mut settings = Settings::take(&mut url)?;
    // As PostgreSQL reads a name without quotes.
    for part in &mut settings.table {
        part.make_ascii_lowercase();
    }
    let names_schema = settings.table.len() == 2;
    if let (Some(schema), 1) = (url.take("schema"), settings.table.len()) {
        if !is_identifier(&schema) {
            return Err(StoreError::refused(
                "the option `schema` must be 1 to 63 ASCII letters, digits, `_` and `-`",
            ));
        }
        settings.table.insert(0, schema);
    }
    let server = Arc::new(Server::take(&mut url, &context)?);
    url.finish()?;
    let table = settings.quoted_table('"');
    let limit = context.timeouts.connect().as_millis();
    let postgres = Postgres {
        listener: listener::subscription(server.clone(), &context),
        server,
        sql: Statements::new(&table),
        table: Table::new(&settings.table, table, names_schema, context.best_effort),
        session: format!("{SESSION}; SET statement_timeout = {limit}"),
    };
    Ok(Box::pin(lock_store_sql::open(postgres, settings, context)))
}

struct Postgres {
    server: Arc<Server>,
    table: Table,
    session: String,
    sql: Statements,
    listener: lock_store::Subscription,
}

struct Connection {
    session: Session,
    /// A pooler would lose a named statement.
    exchange: Option<Statement>,
}

impl Dialect for Postgres {
    type Connection = Connection;

    const CAN_FORGET: bool = true;

    async fn connect(&self) -> StoreResult<Connection> {
        let session = self.server.connect(|_| ()).await?;
        self.table.ensure(&session.client).await?;
        let mut exchange = None;
        if session.is_direct {
            let client = &session.client;
            let prepare = client.prepare_typed(&self.sql.exchange, &EXCHANGE_TYPES);
            let prepared = tokio::try_join!(client.batch_execute(&self.session), prepare);
            exchange = Some(prepared.map_err(classify)?.1);
        }
        Ok(Connection { session, exchange })
    }

    fn is_closed(connection: &Connection) -> bool {
        connection.session.client.is_closed()
    }

    async fn exchange(
        &self,
        connection: &mut Connection,
        steps: Vec<Step>,
    ) -> StoreResult<Option<Vec<Seen>>> {
        fn column<'a, T>(writes: &'a [Write], field: impl Fn(&'a Write) -> T) -> Vec<T> {
            writes.iter().map(field).collect()
        }
        let split = |step: Step| (step.name, step.write.unwrap_or_default());
        let (names, writes): (Vec<_>, Vec<_>) = steps.into_iter().map(split).unzip();
        let values: [&(dyn ToSql + Sync); 12] = [
            &names,
            &column(&writes, |write| write.expected),
            &column(&writes, |write| write.at),
            &column(&writes, |write| write.not_after),
            &column(&writes, |write| write.version),
            &column(&writes, |write| Hidden(&write.record)),
            &column(&writes, |write| write.free_at),
            &column(&writes, |write| &write.holders),
            &column(&writes, |write| write.held_until),
            &column(&writes, |write| write.wake.join(" ")),
            &column(&writes, |write| write.stamp.as_ref().map(|it| &it.server)),
            &column(&writes, |write| write.stamp.as_ref().map(|it| &it.epoch)),
        ];
        let client = &connection.session.client;
        let rows = match &connection.exchange {
            Some(statement) => client.query(statement, &values).await,
            None => {
                let typed: Vec<_> = values.into_iter().zip(EXCHANGE_TYPES).collect();
                client.query_typed(&self.sql.exchange, &typed).await
            }
        };
        let mut stamp = None;
        let mut seen = |row: &tokio_postgres::Row| {
            if let (Some(server), Some(epoch)) = (row.try_get(5)?, row.try_get(6)?) {
                stamp = Some(Arc::new(Stamp { server, epoch }));
            }
            let stored = Option::zip(row.try_get(2)?, row.try_get(3)?);
            Ok(Seen {
                now: row.try_get(0)?,
                written: row.try_get(1)?,
                row: stored.map(|(version, record)| Row::new(version, record)),
                is_unsure: false,
                stamp: stamp.clone(),
            })
        };
        match rows.and_then(|rows| rows.iter().map(&mut seen).collect()) {
            Ok(seen) => Ok(Some(seen)),
            Err(error) if lost_a_race(&error) => Ok(None),
            Err(error) => Err(classify(error)),
        }
    }

    async fn page(&self, connection: &mut Connection, from: &str) -> StoreResult<Page> {
        let read = async {
            let client = &connection.session.client;
            let (mut now, mut rows) = (0, Vec::new());
            for row in client
                .query_typed(&self.sql.page, &[(&from, Type::TEXT)])
                .await?
            {
                now = row.try_get(0)?;
                if let Some(name) = row.try_get(1)? {
                    rows.push(Listed {
                        name,
                        record: row.try_get(2)?,
                        free_at: row.try_get(3)?,
                    });
                }
            }
            Ok(Page { now, rows })
        };
        read.await.map_err(classify)
    }

    async fn delete(
        &self,
        connection: &mut Connection,
        names: &[String],
        before: i64,
    ) -> StoreResult<()> {
        let values: [(&(dyn ToSql + Sync), _); 2] =
            [(&names, Type::TEXT_ARRAY), (&before, Type::INT8)];
        let client = &connection.session.client;
        match client.query_typed(&self.sql.delete, &values).await {
            Err(error) if !lost_a_race(&error) => Err(classify(error)),
            _ => Ok(()),
        }
    }

    async fn diagnose(&self, connection: &mut Connection) -> StoreResult<Diagnosis> {
        // Neon turns fsync off, because other servers keep its log.
        let sql = format!(
            "SELECT {NOW}, current_setting('server_version'), current_setting('fsync') = 'off' \
             AND current_setting('neon.timeline_id', true) IS NULL, \
             relpersistence <> 'p', EXISTS (SELECT FROM pg_stat_replication) AND \
             (current_setting('synchronous_standby_names') = '' \
             OR current_setting('synchronous_commit') = 'local'), \
             NOT has_table_privilege(oid, 'DELETE') \
             FROM pg_class WHERE oid = to_regclass($1)"
        );
        let session = &connection.session;
        let ask = async {
            let table: [(&(dyn ToSql + Sync), _); 1] = [(&self.table.quoted, Type::TEXT)];
            let row = session.client.query_typed_one(&sql, &table).await?;
            let server = format!("PostgreSQL {}", row.try_get::<_, &str>(1)?);
            let mut found =
                Diagnosis::of(server, Diagnosis::skew_of(row.try_get::<_, i64>(0)? as u64));
            if row.try_get(2)? || row.try_get(3)? {
                found.loses_results = Some("a crash can lose them: see the warnings".into());
            }
            if row.try_get(2)? {
                found.warn(
                    "fsync is off, so a power cut can forget a holder that is cut off",
                    "set fsync = on",
                );
            }
            if row.try_get(3)? {
                found.warn(
                    "the lock table is unlogged, so a crash or a failover forgets every holder that is cut off",
                    "run ALTER TABLE … SET LOGGED",
                );
            }
            if row.try_get(4)? {
                found.warn("replication is asynchronous, so a failover can forget a holder that is cut off", "set synchronous_standby_names, with synchronous_commit = on, or fence your writes");
            }
            if row.try_get(5)? {
                found.warn(
                    "the user may not delete from the lock table, so it only grows",
                    "run GRANT DELETE on it",
                );
            }
            if !session.is_direct {
                found.warn(
                    "the connection goes through a pooler, so waiters poll",
                    "connect to the server itself for quicker handoffs",
                );
            }
            Ok(found)
        };
        let mut found = ask.await.map_err(classify)?;
        self.table.diagnose(&session.client, &mut found).await?;
        Ok(found)
    }

    fn disconnect(&self, failed: Connection) {
        self.server.abandon(failed.session);
        self.listener.stop();
    }

    fn rest(&self) {
        self.listener.stop();
    }

    fn pushes(&self) -> bool {
        self.listener.is_listening()
    }
}

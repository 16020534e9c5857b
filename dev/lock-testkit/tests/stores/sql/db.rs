//! A database, as its administrator sees it.

use lock_testkit::servers::{mysql, postgres, sqlite};
use lock_testkit::{Deployment, Server};
use mysql_async::prelude::Queryable;
use rusqlite::types::Value;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

pub(crate) struct Db {
    pub(crate) dialect: Dialect,
    pub(crate) deployment: Deployment,
}

impl Db {
    pub(crate) fn start(dialect: Dialect) -> Option<Db> {
        let store = match dialect {
            Dialect::Postgres => postgres::POSTGRES,
            Dialect::MySql => mysql::MARIADB,
            Dialect::Sqlite => sqlite::SQLITE,
        };
        let deployment = (store.start)()?;
        Some(Db {
            dialect,
            deployment,
        })
    }

    pub(crate) fn server(&self) -> &Server {
        &self.deployment.servers[0]
    }

    pub(crate) fn url(&self, options: &str) -> String {
        format!("{}?{options}", self.deployment.url())
    }

    /// The URL of another user, with the password that must not be shown.
    pub(crate) fn url_of(&self, user: &str) -> String {
        self.url("")
            .replace("//lock@", &format!("//{user}:{PASSWORD}@"))
    }

    pub(crate) async fn locker(&self, options: &str) -> Locker {
        connect(&self.url(options)).await
    }

    /// A locker with a proxy of its own.
    pub(crate) async fn client(&self, options: &str) -> (Locker, Proxy) {
        let mut route = self.deployment.route();
        let locker = connect(&format!("{}?{options}", route.url)).await;
        (locker, route.proxies.remove(0))
    }

    pub(crate) async fn session(&self) -> Session {
        Session::open(&self.deployment.url()).await
    }

    pub(crate) async fn sql(&self, sql: &str) -> Vec<String> {
        self.session().await.sql(sql).await
    }

    pub(crate) async fn names(&self) -> Vec<String> {
        self.rows("name").await
    }

    /// These columns of each key's row.
    pub(crate) async fn rows(&self, columns: &str) -> Vec<String> {
        let of_keys = "FROM distributed_locks WHERE name NOT LIKE '_epoch' ORDER BY name";
        self.sql(&format!("SELECT {columns} {of_keys}")).await
    }

    /// Adds a user with [`PASSWORD`] and these rights on a table.
    pub(crate) async fn add_user(&self, user: &str, rights: &str, table: &str) {
        let identified = match self.dialect {
            Dialect::Postgres => "PASSWORD",
            _ => "IDENTIFIED BY",
        };
        self.sql(&format!("CREATE USER {user} {identified} '{PASSWORD}'"))
            .await;
        self.sql(&format!("GRANT {rights} ON {table} TO {user}"))
            .await;
    }

    /// The `CREATE TABLE` on the store's page.
    pub(crate) fn documented_ddl(&self) -> &'static str {
        let page = match self.dialect {
            Dialect::Postgres => include_str!("../../../../../docs/stores/postgres.md"),
            Dialect::MySql => include_str!("../../../../../docs/stores/mysql.md"),
            Dialect::Sqlite => include_str!("../../../../../docs/stores/sqlite.md"),
        };
        let start = page.find("CREATE TABLE IF").unwrap();
        page[start..].split(';').next().unwrap()
    }
}

pub(crate) enum Session {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
    Sqlite(rusqlite::Connection),
}

impl Session {
    pub(crate) async fn open(url: &str) -> Session {
        match url.split_once("://").unwrap() {
            ("postgres", _) => {
                let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
                tokio::spawn(connection);
                Session::Postgres(client)
            }
            ("mysql", _) => {
                let connecting = mysql_async::Conn::from_url(format!("{url}?prefer_socket=false"));
                Session::MySql(connecting.await.unwrap())
            }
            (_, path) => Session::Sqlite(rusqlite::Connection::open(path).unwrap()),
        }
    }

    /// Runs one statement, and returns its rows with `|` between their columns.
    pub(crate) async fn sql(&mut self, sql: &str) -> Vec<String> {
        fn join(columns: usize, text: impl Fn(usize) -> Option<String>) -> String {
            let texts = (0..columns).map(|index| text(index).unwrap_or_default());
            texts.collect::<Vec<_>>().join("|")
        }
        match self {
            Session::Postgres(client) => {
                let text = |message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some(join(row.len(), |index| row.get(index).map(String::from)))
                    }
                    _ => None,
                };
                let messages = client.simple_query(sql).await.expect(sql);
                messages.into_iter().filter_map(text).collect()
            }
            Session::MySql(connection) => {
                let text = |row: mysql_async::Row| join(row.len(), |index| row.get(index).unwrap());
                connection.query_map(sql, text).await.expect(sql)
            }
            Session::Sqlite(connection) => {
                let mut statement = connection.prepare(sql).expect(sql);
                let columns = statement.column_count();
                let rows = statement.query_map([], |row| {
                    Ok(join(columns, |index| match row.get_unwrap(index) {
                        Value::Text(text) => Some(text),
                        Value::Integer(number) => Some(number.to_string()),
                        _ => None,
                    }))
                });
                rows.unwrap().collect::<Result<_, _>>().expect(sql)
            }
        }
    }
}

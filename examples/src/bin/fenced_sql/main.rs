//! A token guards a PostgreSQL row from a holder whose lease has ended.
//!
//! `DATABASE_URL` names the database, of which this uses only a temporary table.

mod writes;

use anyhow::{Context, Result};
use lock_core::{Locker, key};
use tokio_postgres::NoTls;

use self::writes::{COLUMNS, update_in_transaction, update_optimistically};

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("DATABASE_URL").context("set DATABASE_URL to a postgres:// URL")?;
    let (mut db, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    let create =
        format!("CREATE TEMP TABLE accounts ({COLUMNS}); INSERT INTO accounts VALUES (7, 100)");
    db.batch_execute(&create).await?;

    let locker = Locker::from_env().await?;
    let id = 7;
    let old = locker.lock(key!("account:<id>")).acquire().await?;
    // As if the holder had been paused for longer than its ttl.
    locker.force_release(key!("account:<id>")).await?;
    let new = locker.lock(key!("account:<id>")).acquire().await?;

    for (holder, lease) in [("new", &new), ("old", &old)] {
        let first = update_optimistically(&db, lease, id, async |balance| balance + 1).await;
        let second = update_in_transaction(&mut db, lease, id, async |balance| balance + 10).await;
        for result in [first, second] {
            match result {
                Ok(()) => println!("the {holder} holder has written"),
                Err(error) => println!("the {holder} holder is refused: {error}"),
            }
        }
    }
    let row = db.query_one("SELECT balance FROM accounts", &[]).await?;
    println!("the balance is {}", row.get::<_, i64>(0));
    Ok(new.release().await?)
}

//! Two ways to change a row so that a holder whose lease has ended cannot undo the next one's work.

use anyhow::{Context, Result, ensure};
use lock_core::Lease;
use tokio_postgres::Client;

pub(crate) const COLUMNS: &str = "id      bigint PRIMARY KEY,
    balance bigint NOT NULL,
    version bigint NOT NULL DEFAULT 0,
    fence   bigint NOT NULL DEFAULT 0";

/// Keeps no transaction open while `work` computes the new balance.
pub(crate) async fn update_optimistically(
    db: &Client,
    lease: &Lease,
    id: i64,
    work: impl AsyncFnOnce(i64) -> i64,
) -> Result<()> {
    let token = i64::try_from(lease.token())?;
    // Stamping before reading shuts out every earlier holder from here on.
    let stamp = "UPDATE accounts SET fence = $2 WHERE id = $1 AND fence <= $2
                 RETURNING balance, version";
    let row = db.query_opt(stamp, &[&id, &token]).await?;
    let row = row.context("no such account, or a later holder has it")?;
    let version: i64 = row.get("version");

    let balance = work(row.get("balance")).await;

    let write = "UPDATE accounts SET balance = $4, version = version + 1
                 WHERE id = $1 AND fence = $2 AND version = $3";
    let changed = db
        .execute(write, &[&id, &token, &version, &balance])
        .await?;
    ensure!(changed == 1, "someone else has had the account");
    Ok(())
}

/// Keeps the row locked while `work` computes the new balance.
pub(crate) async fn update_in_transaction(
    db: &mut Client,
    lease: &Lease,
    id: i64,
    work: impl AsyncFnOnce(i64) -> i64,
) -> Result<()> {
    let token = i64::try_from(lease.token())?;
    let tx = db.transaction().await?;
    // Without a limit, a paused holder would keep the row from the next one for ever.
    let limit = "SET LOCAL idle_in_transaction_session_timeout = '5s'";
    tx.batch_execute(limit).await?;
    let read = "SELECT balance, fence FROM accounts WHERE id = $1 FOR UPDATE";
    let row = tx.query_one(read, &[&id]).await?;
    let fence: i64 = row.get("fence");
    ensure!(fence <= token, "a later holder has had the account");

    let balance = work(row.get("balance")).await;

    let write = "UPDATE accounts SET balance = $3, fence = $2, version = version + 1 WHERE id = $1";
    tx.execute(write, &[&id, &token, &balance]).await?;
    Ok(tx.commit().await?)
}

//! What the demo shows. Each scene fails if the lock did not do its job.

use crate::books::{Books, Row};
use crate::replica::{Replica, Reply};
use crate::service::{FENCED_OFF, SOLD, SOLD_OUT, TTL};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_core::{LockError, Locker};
use std::time::Instant;

const STOCK: u32 = 10;
const BUYERS: usize = 24;

/// More buyers than stock, all at once.
pub(crate) async fn rush(books: &Books, replicas: &[Replica]) -> Result<()> {
    println!("\n{BUYERS} buyers at once, {STOCK} in stock:\n");
    println!("  {:<16}  sold  left  books", "");
    sale(books, replicas, "unlocked", "without the lock").await?;
    let (row, replies) = sale(books, replicas, "locked", "with the lock").await?;
    for reply in replies {
        // The fence would balance the books under a broken lock too, so it must have had no work.
        ensure!(
            reply.status != FENCED_OFF,
            "two purchases overlapped under the lock: all replicas must share one store, which `memory:` cannot be"
        );
        ensure!(
            [SOLD, SOLD_OUT].contains(&reply.status),
            "a purchase failed: {reply:?}"
        );
    }
    ensure!(
        (row.sold, row.stock) == (STOCK, 0),
        "the locked run's books do not balance"
    );
    Ok(())
}

async fn sale(
    books: &Books,
    replicas: &[Replica],
    route: &str,
    label: &str,
) -> Result<(Row, Vec<Reply>)> {
    let item = books.add(STOCK)?;
    let path = format!("/{route}/{item}");
    let buyers = replicas.iter().cycle().take(BUYERS);
    let replies = try_join_all(buyers.map(|replica| replica.post(&path))).await?;
    let row = books.read(item)?;
    let verdict = match row.sold.saturating_sub(STOCK) {
        0 if row.sold + row.stock == STOCK => "balance".into(),
        0 => "do not balance".into(),
        extra => format!("oversold by {extra}"),
    };
    println!(
        "  {label:<16}  {:>4}  {:>4}  {verdict}",
        row.sold, row.stock
    );
    Ok((row, replies))
}

/// A buyer hears nothing, and pays again at another replica.
pub(crate) async fn retry(
    books: &Books,
    url: &str,
    first: &mut Replica,
    second: &Replica,
) -> Result<()> {
    println!("\nA payment is retried with the same Idempotency-Key:\n");
    if let Err(LockError::Unsupported { .. }) = Locker::connect(url).await?.forget("demo").await {
        println!("  left out: this store keeps no results");
        return Ok(());
    }
    let item = books.add(2)?;
    let (token, reply) = first.stall("paid", item).await?;
    reply.abort();
    println!("  {} is slow to charge, and the buyer hangs up", first.name);
    let retry = tokio::spawn(second.post(&format!("/paid/{item}?stall=true")));
    first.resume().await?;
    let reply = retry.await??;
    let sold = books.read(item)?.sold;
    ensure!(
        (reply.status, &reply.text, sold) == (SOLD, &token.to_string(), 1),
        "{sold} were charged, and the retry got {reply:?}"
    );
    println!(
        "  {} answers the retry with {}'s receipt: charged once",
        second.name, first.name
    );
    Ok(())
}

/// The holder dies, and its lease runs out.
pub(crate) async fn crash(books: &Books, holder: &mut Replica, rival: &Replica) -> Result<()> {
    println!("\nA holder is killed (ttl {TTL:?}):\n");
    let item = books.add(1)?;
    let (token, _no_reply) = holder.stall("locked", item).await?;
    holder.kill().await?;
    println!("  {} holds token {token} and gets SIGKILL", holder.name);
    take_over(rival, item, token).await?;
    sold_once(books, item)
}

/// The holder outlives its lease, and only the fence stands between it and the data.
pub(crate) async fn pause(books: &Books, holder: &mut Replica, rival: &Replica) -> Result<()> {
    println!("\nA holder is paused just before its write:\n");
    let item = books.add(1)?;
    let (token, reply) = holder.stall("locked", item).await?;
    holder.pause()?;
    println!("  {} holds token {token} and gets SIGSTOP", holder.name);
    take_over(rival, item, token).await?;

    holder.resume().await?;
    let reply = reply.await??;
    ensure!(
        reply.status == FENCED_OFF,
        "the stale write was not refused: {reply:?}"
    );
    println!(
        "  {} resumes and writes with its old token: the fence refuses it",
        holder.name
    );
    sold_once(books, item)
}

async fn take_over(rival: &Replica, item: u64, old_token: u64) -> Result<()> {
    let began = Instant::now();
    let reply = rival.post(&format!("/locked/{item}")).await?;
    ensure!(
        reply.status == SOLD,
        "replica {} did not take over: {reply:?}",
        rival.name
    );
    let token: u64 = reply.text.parse()?;
    ensure!(token > old_token, "token {token} is not above {old_token}");
    println!(
        "  {} takes over after {:.1} s with token {token} and sells the last item",
        rival.name,
        began.elapsed().as_secs_f32()
    );
    Ok(())
}

fn sold_once(books: &Books, item: u64) -> Result<()> {
    let Row { sold, stock, .. } = books.read(item)?;
    ensure!(
        (sold, stock) == (1, 0),
        "of one item, {sold} were sold and {stock} are left"
    );
    Ok(())
}

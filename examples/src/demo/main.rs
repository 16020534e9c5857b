//! Three replicas of an order service sell limited stock: without the lock, with it, and through
//! a retry, a crash and a pause.
//!
//! The store is `LOCK_URL`, or `file:` when that is unset. The pause needs Unix signals.

mod books;
mod replica;
mod scenes;
mod service;

use anyhow::{Result, bail};
use books::Books;
use replica::Replica;
use std::env;
use std::path::Path;
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let outcome = match &arguments[..] {
        [] => demo().await,
        [role, folder] if role == "replica" => service::run(Books::new(Path::new(folder))).await,
        _ => {
            eprintln!("the demo takes no arguments: choose its store with LOCK_URL");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = &outcome {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

async fn demo() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let folder = tempfile::Builder::new().prefix("shop-").tempdir()?;
    let mut replicas = Vec::new();
    let outcome = tokio::select! {
        outcome = play(folder.path(), &mut replicas) => Some(outcome),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    for replica in &mut replicas {
        replica.kill().await?;
    }
    match outcome {
        Some(outcome) => outcome,
        None => bail!("interrupted"),
    }
}

async fn play(folder: &Path, replicas: &mut Vec<Replica>) -> Result<()> {
    let url = env::var_os("LOCK_URL").filter(|url| !url.to_string_lossy().trim().is_empty());
    let url = url.unwrap_or("file:".into());
    for name in ['A', 'B', 'C'] {
        replicas.push(Replica::start(name, &url, folder).await?);
    }
    // The replicas accepted the URL, so this much of it is a scheme and no secret.
    let url = url.to_string_lossy();
    let scheme = url.trim().split(':').next().unwrap_or_default();
    let pids: Vec<_> = replicas.iter().map(|it| it.pid().to_string()).collect();
    println!(
        "Replicas A, B and C (pids {}) lock through {scheme}:",
        pids.join(" ")
    );

    let books = Books::new(folder);
    scenes::rush(&books, replicas).await?;
    let [a, b, c] = &mut replicas[..] else {
        unreachable!("three were started");
    };
    scenes::retry(&books, &url, a, b).await?;
    scenes::crash(&books, a, b).await?;
    scenes::pause(&books, b, c).await?;
    println!("\nWith the lock, the books balance.");
    Ok(())
}

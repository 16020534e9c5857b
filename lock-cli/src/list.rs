//! `lockctl list`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::ArgMatches;
use lock_core::{LockError, LockInfo, Mode};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::failure::Failure;
use crate::{args, text};

const HEADINGS: [&str; 7] = ["KEY", "MODE", "OWNER", "TOKEN", "AGE", "LEFT", "WAITERS"];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn list(args: &ArgMatches) -> Result<(), Failure> {
    let locker = args::store(args).connect().await?;
    let prefix = args.get_one::<String>("PREFIX").map_or("", String::as_str);
    let as_json = args.get_flag("json");
    let render = if as_json { json } else { table };
    if !args.get_flag("watch") {
        return Ok(text::print(render(&locker.list(prefix).await?))?);
    }
    let (before, after) = match (as_json, io::stdout().is_terminal()) {
        (true, _) => ("", ""),
        (false, true) => (CLEAR_SCREEN, ""),
        (false, false) => ("", "\n"),
    };
    loop {
        match locker.list(prefix).await {
            Ok(holders) => text::print(format!("{before}{}{after}", render(&holders)))?,
            // An outage is when people watch.
            Err(error @ LockError::Unavailable { .. }) => text::note(&error.to_string()),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn table(holders: &[LockInfo]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(holders.iter().map(row));
    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }
    let mut table = String::new();
    for [cells @ .., last] in &rows {
        for (cell, width) in cells.iter().zip(widths) {
            table.push_str(cell);
            table.push_str(&" ".repeat(width - cell.width() + 2));
        }
        table.push_str(last);
        table.push('\n');
    }
    table
}

fn row(holder: &LockInfo) -> [String; HEADINGS.len()] {
    let known = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    [
        text::escaped(&holder.key),
        holder.mode.to_string(),
        text::escaped(&holder.owner),
        known(holder.token.map(|token| token.to_string())),
        known(holder.age.map(text::duration)),
        known(holder.time_left.map(text::duration)),
        holder.waiters.to_string(),
    ]
}

pub(crate) fn json(holders: &[LockInfo]) -> String {
    let array: Value = holders.iter().map(object).collect();
    // JSON lets DEL and the C1 controls stand, and terminals obey some of them.
    text::replace_controls(&array.to_string(), |c| format!("\\u{:04x}", u32::from(c))) + "\n"
}

fn object(holder: &LockInfo) -> Value {
    let (mode, permits) = match holder.mode {
        Mode::Permits(permits) => ("permits".into(), Some(permits)),
        mode => (mode.to_string(), None),
    };
    let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    json!({
        "key": holder.key,
        "mode": mode,
        "permits": permits,
        "owner": holder.owner,
        "token": holder.token,
        "age_ms": holder.age.map(millis),
        "time_left_ms": holder.time_left.map(millis),
        "waiters": holder.waiters,
    })
}

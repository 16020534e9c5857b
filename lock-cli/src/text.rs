//! Output that is safe for a terminal.

use std::io::{self, Write};
use std::time::Duration;

/// A key or an owner, with whatever cannot be seen written as an escape.
pub(crate) fn escaped(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    escaped.replace("\\\"", "\"").replace("\\'", "'")
}

/// A message that may quote a server, with its control characters escaped.
pub(crate) fn one_line(text: &str) -> String {
    replace_controls(text, |c| c.escape_debug().to_string())
}

pub(crate) fn replace_controls(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            safe.push_str(&escape(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Writes to standard output. If its reader has left, as `head` does, the program ends quietly.
pub(crate) fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written,
    }
}

/// Writes a line to standard error, if that still exists.
pub(crate) fn note(message: &str) {
    let line = format!("lockctl: {}\n", one_line(message));
    let _ = io::stderr().write_all(line.as_bytes());
}

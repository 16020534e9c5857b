//! A picture of a few seconds of a run: a row for each client, with its faults and its leases.

use std::time::Duration;

use super::history::{CLIENTS, Hold, KEYS, Mode};
use super::report::Report;

const SHOWN: Duration = Duration::from_secs(6);
const LEFT: f64 = 70.0;
const WIDTH: f64 = 900.0;
const ROW: usize = 52;
const COLOURS: [&str; KEYS.len()] = ["#0072b2", "#009e73", "#e69f00"];

/// A page that needs no other file. It shows the seconds up to `end`, and outlines `marked`.
pub(super) fn page(report: Report<'_>, text: &str, end: Duration, marked: &[Hold]) -> String {
    let (text, picture) = (escape(text), picture(report, end, marked));
    format!(
        "<!doctype html>\n<meta charset=\"utf-8\">\n<title>Fault checker</title>\n<pre>{text}</pre>\n{picture}\n"
    )
}

fn picture(report: Report<'_>, end: Duration, marked: &[Hold]) -> String {
    let start = end.saturating_sub(SHOWN).max(report.began);
    let end = start + SHOWN;
    let x =
        |time: Duration| LEFT + WIDTH * (time.clamp(start, end) - start).div_duration_f64(SHOWN);
    let bar = |from, until, y: usize, height: usize, style: &str, title: &str| {
        let (x, width, title) = (x(from), (x(until) - x(from)).max(1.0), escape(title.trim()));
        format!(
            "<rect x='{x:.1}' y='{y}' width='{width:.1}' height='{height}' {style}><title>{title}</title></rect>\n"
        )
    };
    let label = |x: f64, y: usize, text: &str| {
        format!("<text x='{x:.1}' y='{y}'>{}</text>\n", escape(text))
    };

    let (width, bottom) = (LEFT + WIDTH + 30.0, (CLIENTS + 1) * ROW);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {}' font-family='sans-serif' font-size='11'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        bottom + 40
    );
    for row in 0..=CLIENTS {
        let name = if row < CLIENTS {
            format!("client {row}")
        } else {
            "servers".into()
        };
        svg += &label(8.0, row * ROW + 32, &name);
        svg += &format!(
            "<path d='M{LEFT} {}h{WIDTH}' stroke='#ccc'/>\n",
            (row + 1) * ROW
        );
    }
    for fault in report
        .history
        .faults
        .iter()
        .filter(|fault| fault.until > start && fault.from < end)
    {
        let y = ROW * fault.client.unwrap_or(CLIENTS);
        svg += &bar(
            fault.from,
            fault.until,
            y + 2,
            ROW - 4,
            "fill='#f6d5d5'",
            &report.fault(fault),
        );
        svg += &label(
            x(fault.from) + 3.0,
            y + 13,
            &format!("{}: {}", fault.kind, fault.victim),
        );
    }
    let holds = report
        .history
        .holds
        .iter()
        .filter(|hold| !hold.is_load() && hold.until > start && hold.from < end);
    for (hold, is_marked) in holds
        .map(|hold| (hold, false))
        .chain(marked.iter().map(|hold| (hold, true)))
    {
        let key = KEYS.iter().position(|&key| key == hold.key).unwrap_or(0);
        let style = match (is_marked, hold.mode) {
            (true, _) => "fill='none' stroke='red' stroke-width='2'".into(),
            (false, Mode::Exclusive) => format!("fill='{}'", COLOURS[key]),
            (false, _) => format!("fill='{}' opacity='.4'", COLOURS[key]),
        };
        svg += &bar(
            hold.from,
            hold.until,
            hold.client * ROW + 17 + 11 * key,
            9,
            &style,
            &report.hold(hold),
        );
    }
    for time in (0..=SHOWN.as_secs()).map(|second| start + Duration::from_secs(second)) {
        svg += &label(
            x(time) - 12.0,
            bottom + 14,
            &format!("{:.1} s", report.seconds(time)),
        );
    }
    let legend = KEYS
        .iter()
        .zip(COLOURS)
        .map(|(key, colour)| format!("<tspan fill='{colour}'>■</tspan> key {key}, "));
    let (legend, y) = (legend.collect::<String>(), bottom + 33);
    svg + &format!(
        "<text x='{LEFT}' y='{y}'>Valid leases: {legend}pale if shared or a permit.</text>\n</svg>"
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

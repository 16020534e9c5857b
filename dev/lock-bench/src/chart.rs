//! The chart of wait times: for each percentile, the wait on a logarithmic scale.

use crate::stats::quantile;
use crate::table::Rounds;

const PERCENTILES: [f64; 9] = [1.0, 10.0, 25.0, 50.0, 75.0, 90.0, 99.0, 99.9, 100.0];

/// `waits` are in seconds. The scale runs from 10 µs to 100 s.
pub(crate) fn svg(waits: &Rounds<f64>) -> String {
    let x = |column: usize| 90 + 70 * column;
    let y = |seconds: f64| 340.0 - 40.0 * (seconds.log10() + 5.0).clamp(0.0, 7.0);
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 400" font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="680" height="400" fill="white"/>"#.into(),
        r#"<text x="20" y="30" font-size="16">Wait for one hot key on Redis</text>"#.into(),
        r#"<text x="370" y="388" text-anchor="middle">percentile of all waits</text>"#.to_string(),
    ];
    let labels = [
        "10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s",
    ];
    for (power, label) in (-5..).zip(labels) {
        let y = y(10f64.powi(power));
        parts.push(format!(r##"<path d="M80 {y:.0}H660" stroke="#ddd"/>"##));
        parts.push(format!(
            r#"<text x="72" y="{y:.0}" dy="4" text-anchor="end">{label}</text>"#
        ));
    }
    for (column, percentile) in PERCENTILES.iter().enumerate() {
        let x = x(column);
        parts.push(format!(
            r#"<text x="{x}" y="364" text-anchor="middle">{percentile}</text>"#
        ));
    }
    for ((name, waits), (colour, legend)) in waits.iter().zip([("#0072b2", 500), ("#d55e00", 580)])
    {
        let point = |(column, percentile): (_, f64)| {
            format!(
                "{},{:.1}",
                x(column),
                y(quantile(waits, percentile / 100.0))
            )
        };
        let points: Vec<_> = PERCENTILES.into_iter().enumerate().map(point).collect();
        let points = points.join(" ");
        parts.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#
        ));
        parts.push(format!(
            r#"<text x="{legend}" y="30" fill="{colour}">— {name}</text>"#
        ));
    }
    parts.join("\n") + "\n</svg>\n"
}

#[test]
fn each_power_of_ten_lands_on_its_grid_line() {
    let svg = svg(&vec![("ours", vec![0.001, 1.0])]);
    assert!(
        svg.contains(r#"y="260" dy="4" text-anchor="end">1 ms"#),
        "{svg}"
    );
    assert!(
        svg.contains(r#"y="140" dy="4" text-anchor="end">1 s"#),
        "{svg}"
    );
    assert!(svg.contains(" 300,260.0 370,140.0 "), "{svg}");
}

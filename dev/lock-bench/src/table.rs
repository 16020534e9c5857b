//! The Markdown table, and the verdicts in it.

use std::fmt;

use crate::stats::{median, quantile, ratios};

pub(crate) const HEAD: &str = "| Row | Measure | Ours | Beside | Ratio | Target | Result |\n\
                               |---|---|---|---|---|---|---|";

/// For each contender, its name and what it did in each round. Ours is first, and then the one that
/// it is judged against.
pub(crate) type Rounds<T> = Vec<(&'static str, Vec<T>)>;

/// `None` if a program is missing.
pub(crate) type Lines = Option<Vec<Line>>;

/// A bound on the median of our rounds, or of their ratios.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    RatioAtLeast(f64),
    RatioAtMost(f64),
    /// No bound.
    Shown,
}

#[derive(Debug)]
pub(crate) struct Line {
    measure: String,
    rounds: Rounds<f64>,
    target: Target,
}

impl Line {
    pub(crate) fn once(measure: &str, figure: f64, target: Target) -> Line {
        Line::new(measure, &vec![("ours", vec![figure])], |&it| it, target)
    }

    pub(crate) fn new<T>(
        measure: &str,
        rounds: &Rounds<T>,
        figure: impl Fn(&T) -> f64,
        target: Target,
    ) -> Line {
        let figures = |(name, rounds): &(_, Vec<T>)| (*name, rounds.iter().map(&figure).collect());
        Line {
            measure: measure.into(),
            rounds: rounds.iter().map(figures).collect(),
            target,
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ours, others) = (&self.rounds[0].1, &self.rounds[1..]);
        // The floor is there to look at. It never stands in for a peer that did not run.
        let peer = others.first().filter(|(name, _)| *name != "floor");
        let ratios = peer.map(|(_, theirs)| ratios(ours, theirs));
        let (figure, ratio) = (median(ours), ratios.as_deref().map(median));
        let (target, met) = match self.target {
            Target::Shown => (String::new(), None),
            Target::AtLeast(bound) => (format!("≥ {bound}"), Some(figure >= bound)),
            Target::AtMost(bound) => (format!("≤ {bound}"), Some(figure <= bound)),
            Target::Under(bound) => (format!("< {bound}"), Some(figure < bound)),
            Target::RatioAtLeast(bound) => {
                let met = |ratio: f64| ratio.is_finite() && ratio >= bound;
                (format!("≥ {bound}×"), ratio.map(met))
            }
            Target::RatioAtMost(bound) => {
                (format!("≤ {bound}×"), ratio.map(|ratio| ratio <= bound))
            }
        };
        let result = match met {
            Some(true) => "met",
            Some(false) => "**missed**",
            None if target.is_empty() => "",
            None => "no peer",
        };
        let beside = |(name, figures): &(_, Vec<_>)| format!("{name} {}", summary(figures));
        let beside = others.iter().map(beside).collect::<Vec<_>>().join("; ");
        let ratio = ratios.filter(|ratios| ratios.iter().all(|ratio| ratio.is_finite()));
        let ratio = ratio.as_deref().map(summary).unwrap_or_default();
        let (measure, ours) = (&self.measure, summary(ours));
        write!(
            f,
            "{measure} | {ours} | {beside} | {ratio} | {target} | {result}"
        )
    }
}

/// The median, and the lowest and highest round.
fn summary(figures: &[f64]) -> String {
    let [low, high] = [0.0, 1.0].map(|q| number(quantile(figures, q)));
    match low == high {
        true => low,
        false => format!("{} ({low}–{high})", number(median(figures))),
    }
}

fn number(figure: f64) -> String {
    let decimals = match figure.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{figure:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::Target::*;
    use super::*;

    fn line(rounds: &[(&'static str, &[f64])], target: Target) -> String {
        let rounds = rounds
            .iter()
            .map(|&(name, figures)| (name, figures.to_vec()))
            .collect();
        Line::new("speed", &rounds, |&figure| figure, target).to_string()
    }

    #[test]
    fn a_line_shows_medians_spread_and_the_ratio_to_the_peer() {
        let rounds = [
            ("ours", &[90.0, 400.0, 200.0][..]),
            ("peer", &[100.0, 200.0, 400.0]),
            ("floor", &[500.0; 3]),
        ];
        assert_eq!(
            line(&rounds, RatioAtLeast(1.0)),
            "speed | 200 (90.0–400) | peer 200 (100–400); floor 500 | 0.900 (0.500–2.00) | ≥ 1× | **missed**"
        );
    }

    #[test]
    fn each_kind_of_target_can_be_met_and_missed() {
        let met = |target| line(&[("ours", &[4.0]), ("peer", &[2.0])], target).ends_with("| met");
        let kept = [
            AtLeast(4.0),
            AtMost(4.0),
            Under(4.1),
            RatioAtLeast(2.0),
            RatioAtMost(2.0),
        ];
        let broken = [
            AtLeast(4.1),
            AtMost(3.9),
            Under(4.0),
            RatioAtLeast(2.1),
            RatioAtMost(1.9),
        ];
        assert_eq!((kept.map(met), broken.map(met)), ([true; 5], [false; 5]));
    }

    #[test]
    fn what_was_not_measured_is_not_met() {
        assert!(line(&[("ours", &[f64::NAN])], Under(1.0)).ends_with("**missed**"));
        let beside_nothing = line(&[("ours", &[2.0]), ("peer", &[0.0])], RatioAtLeast(1.0));
        assert!(beside_nothing.ends_with("**missed**"));
        assert!(
            line(&[("ours", &[2.0]), ("floor", &[1.0])], RatioAtLeast(1.0)).ends_with("no peer")
        );
    }
}

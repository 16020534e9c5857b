//! Durations as people type them.

use std::time::Duration;

/// Why a text is not a duration. The message includes the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    /// A bare number.
    #[error("the duration \"{0}\" has no unit: write \"{0}s\" or \"{0}ms\"")]
    NoUnit(String),
    /// A capital `M`.
    #[error("\"M\" could mean minutes or months: write \"m\" for minutes")]
    MinutesOrMonths,
    /// Anything else.
    #[error("not a duration ({0}): write it like \"500ms\", \"30s\" or \"1m 30s\"")]
    Malformed(String),
}

/// Reads `"500ms"`, `"1.5s"`, `"30 S"` or `"1m 30s"`.
///
/// # Errors
/// If the text has no unit, has an ambiguous one, or is no duration.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    // Term by term, because humantime panics on some sums that overflow.
    let (mut rest, mut sum) = (text.trim(), Duration::ZERO);
    loop {
        let (number, tail) = split_at_first(rest, char::is_alphabetic);
        let (unit, tail) = split_at_first(tail, |c| c.is_ascii_digit());
        sum = sum
            .checked_add(parse_term(number.trim(), unit.trim())?)
            .ok_or_else(|| DurationError::Malformed("it is too long".into()))?;
        if tail.is_empty() {
            return Ok(sum);
        }
        rest = tail;
    }
}

fn split_at_first(text: &str, boundary: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(boundary).unwrap_or(text.len()))
}

fn parse_term(number: &str, unit: &str) -> Result<Duration, DurationError> {
    if unit == "M" {
        return Err(DurationError::MinutesOrMonths);
    }
    // humantime skips spaces in a number, and would read "1 30s" as 130 seconds.
    let (first, others) = split_at_first(number, char::is_whitespace);
    let unitless = !others.is_empty() || (unit.is_empty() && first != "0");
    if unitless && !first.is_empty() && first.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return Err(DurationError::NoUnit(first.to_owned()));
    }
    humantime::parse_duration(&format!("{number}{}", unit.to_lowercase()))
        .map_err(|error| DurationError::Malformed(error.to_string()))
}

/// Reads a duration, or `"forever"` as [`Duration::MAX`].
///
/// # Errors
/// As [`parse_duration`].
pub fn parse_wait(text: &str) -> Result<Duration, DurationError> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    parse_duration(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn typed_forms_equal_the_clean_one() {
        for text in [
            "90s",
            " 90 s\n",
            "90S",
            "1m 30s",
            "1m30s",
            "1.5m",
            "90000MS",
            "90 Seconds",
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_secs(90)),
                "{text:?}"
            );
        }
        assert_eq!(parse_wait(" Forever "), Ok(Duration::MAX));
        assert_eq!(parse_wait("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn unclear_forms_name_the_cause() {
        assert_eq!(
            parse_duration("30"),
            Err(DurationError::NoUnit("30".into()))
        );
        assert_eq!(parse_duration("5M"), Err(DurationError::MinutesOrMonths));
        for text in [
            "",
            "-1s",
            "soon",
            "forever",
            "1,5s",
            "99999999999999999999999h",
        ] {
            assert!(
                matches!(parse_duration(text), Err(DurationError::Malformed(_))),
                "{text:?}"
            );
        }
    }

    #[test]
    fn a_space_or_a_fraction_is_read_as_meant() {
        assert_eq!(parse_duration("30 s"), Ok(Duration::from_secs(30)));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
    }

    #[test]
    fn every_number_needs_its_own_unit() {
        for (text, number) in [("1 30s", "1"), ("1m 30", "30"), ("1h 1.5 5s", "1.5")] {
            let error = DurationError::NoUnit(number.into());
            assert_eq!(parse_duration(text), Err(error), "{text:?}");
        }
    }

    #[test]
    fn a_sum_that_overflows_is_refused() {
        let outcome = parse_duration(&format!("{}s 1000ms", u64::MAX));
        assert!(matches!(outcome, Err(DurationError::Malformed(_))));
    }

    const NEAR_DURATIONS: &str = "((0|1|15|1000|307445734561825860|1844674407370955161[456])(\\.[0-9]{0,3})? ?(ms|s|m|M|µs|İ|)[ ,-]?){0,4}";

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_refused_or_survives_a_round_trip(text in prop_oneof![NEAR_DURATIONS, "(?s).{0,12}"]) {
            if let Ok(duration) = parse_wait(&text) {
                let clean = humantime::format_duration(duration).to_string();
                prop_assert_eq!(parse_duration(&clean), Ok(duration));
            }
        }

        #[test]
        fn spaces_and_letter_case_do_not_change_the_sum(
            (hours, minutes, seconds, millis) in (0..1000_u64, 0..1000_u64, 0..1000_u64, 0..1000_u64),
            [a, b, c, d] in proptest::array::uniform4("[ \t\u{a0}]{0,2}"),
            (h, m, s) in ("[hH]|Hours", "m|min|MIN", "[sS]|sec|Seconds"),
        ) {
            let text = format!("{a}{hours}{b}{h}{c}{minutes}{b}{m}{c}{seconds}.{millis:03}{b}{s}{d}");
            let sum = ((hours * 60 + minutes) * 60 + seconds) * 1000 + millis;
            prop_assert_eq!(parse_duration(&text), Ok(Duration::from_millis(sum)));
        }
    }
}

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
    let text = text.trim();
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(DurationError::MinutesOrMonths);
    }
    humantime::parse_duration(&text.to_lowercase()).map_err(|error| {
        if !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.') {
            DurationError::NoUnit(text.to_owned())
        } else {
            DurationError::Malformed(error.to_string())
        }
    })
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
}

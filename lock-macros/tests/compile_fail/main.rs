//! Each mistake gets exactly one error. After changing a message, or when a new compiler rewords
//! one of its own, rewrite the expected output with
//! `TRYBUILD=overwrite cargo test -p macro-compile-fail`.

use std::fs;

#[test]
fn each_mistake_is_reported_on_its_own_tokens() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}

/// Keeps an overwrite from accepting follow-on errors, or a mistake that no longer fails.
#[test]
fn the_expected_output_has_one_error_on_each_marked_line_and_nothing_else() {
    let paths = fs::read_dir("cases")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let cases = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "rs")));
    assert!(!cases.is_empty());
    for case in cases {
        let source = fs::read_to_string(&case).unwrap();
        let marked = source
            .lines()
            .zip(1..)
            .filter(|(line, _)| line.ends_with("// error"));
        let marked = Vec::from_iter(marked.map(|(_, number)| number));

        let output = fs::read_to_string(case.with_extension("stderr")).unwrap();
        let mut reported = Vec::from_iter(output.split("\n\n").map(line_of_error));
        reported.sort_unstable();
        assert_eq!(reported, marked, "{}", case.display());
    }
}

fn line_of_error(diagnostic: &str) -> usize {
    assert!(diagnostic.starts_with("error"), "{diagnostic}");
    let (_, position) = diagnostic.split_once(".rs:").unwrap();
    position.split(':').next().unwrap().parse().unwrap()
}

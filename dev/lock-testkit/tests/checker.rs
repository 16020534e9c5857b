//! The fault checker, run as a user runs it.

use std::io::Write;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// The exit status and the output, or `None` if the store's servers are missing.
fn checker(args: &[&str]) -> Option<(i32, String)> {
    // A run judges how soon keys are granted again, so it gets the machine to itself.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let output = Command::new(env!("CARGO_BIN_EXE_checker"))
        .args(args)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    if text.contains("its servers are not installed") {
        let _ = std::io::stderr().write_all(text.as_bytes());
        return None;
    }
    Some((output.status.code().unwrap(), text))
}

fn passes(store: &str) {
    if let Some((status, text)) = checker(&["--store", store, "--seed", "1", "--seconds", "20"]) {
        let summary = text.lines().last().unwrap();
        assert!(status == 0 && summary.starts_with("PASSED"), "{text}");
        assert!(
            !summary.contains(" runs=0 ") && !summary.contains(" values=0 "),
            "{text}"
        );
    }
}

#[test]
fn a_short_pass_on_redis_breaks_no_promise() {
    passes("redis");
}

#[test]
fn clients_run_from_the_program_that_is_named() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let timeline = format!("--timeline={}", page.path().display());
    let args = ["--store=file", "--seconds=0", "--beside=false", &timeline];
    let (status, text) = checker(&args).unwrap();
    assert!(status == 1 && text.contains("it ended with"), "{text}");
}

#[test]
fn a_short_pass_on_postgres_breaks_no_promise() {
    passes("postgres");
}

#[test]
fn a_short_pass_on_zookeeper_breaks_no_promise() {
    passes("zookeeper");
}

#[test]
fn leases_that_outlast_a_grace_have_no_second_holder_when_redis_forgets() {
    let faults = "--faults=restart-server,wipe-server,flush,evict";
    let args = ["--store=redis_cache", "--ttl=8", "--seconds=45", faults];
    if let Some((status, text)) = checker(&args) {
        assert!(status == 0 && text.contains(" exempt=0 "), "{text}");
    }
}

#[test]
fn each_broken_lock_is_caught_and_its_broken_promise_is_named() {
    for (flaw, promise) in [
        ("no-renewal", "exclusion"),
        ("any-owner-release", "exclusion"),
        ("lease-from-reply", "exclusion"),
        ("repeated-token", "fencing"),
        ("logging-renewal", "exclusion"),
        ("no-grace", "exclusion"),
    ] {
        let page = tempfile::NamedTempFile::new().unwrap();
        let path = page.path().to_str().unwrap();
        // It stops at the first violation.
        let args = [
            "--broken",
            flaw,
            "--seed",
            "7",
            "--seconds",
            "300",
            "--timeline",
            path,
        ];
        let Some((status, text)) = checker(&args) else {
            return;
        };
        assert_eq!(status, 1, "{text}");
        assert!(text.contains(&format!("BROKEN: {promise}")), "{text}");
        assert!(
            text.lines()
                .last()
                .unwrap()
                .starts_with("FAILED store=redis seed=7")
        );
        assert!(text.matches(" holds ").count() >= 2, "{text}");
        let page = std::fs::read_to_string(path).unwrap();
        assert!(
            page.contains("<svg") && page.contains("stroke='red'"),
            "{page}"
        );
        assert!(!page.contains("src=") && !page.contains("href="), "{page}");
    }
}

#[test]
fn a_result_that_is_stored_without_the_fence_is_caught() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let timeline = format!("--timeline={}", page.path().display());
    // It stops at the first violation.
    if let Some((status, text)) = checker(&["--broken=unfenced-result", "--seconds=300", &timeline])
    {
        assert!(status == 1 && text.contains("BROKEN: one value"), "{text}");
    }
}

#[test]
fn a_key_that_is_granted_to_nobody_after_a_freeze_is_caught() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let path = page.path().to_str().unwrap();
    if let Some((status, text)) = checker(&["--broken", "abandoned-request", "--timeline", path]) {
        let caught = text.contains("held for calls that have returned");
        assert!(status == 1 && caught, "{text}");
    }
}

#[test]
fn transactions_lose_no_update_with_the_fence_and_are_caught_without_it() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let run = |counters, seconds| {
        let options = [
            "--counters",
            counters,
            "--seconds",
            seconds,
            "--faults=pause-client",
        ];
        checker(&[&options[..], &["--timeline", page.path().to_str().unwrap()]].concat())
    };
    let Some((status, text)) = run("sql", "10") else {
        return;
    };
    assert_eq!(status, 0, "{text}");
    // It stops at the first violation.
    let (status, text) = run("unfenced-sql", "300").unwrap();
    assert!(
        status == 1 && text.contains("BROKEN: fenced writes"),
        "{text}"
    );
}

#[test]
fn a_run_with_too_few_faults_does_not_pass() {
    let (status, text) = checker(&["--store", "file", "--seconds", "0"]).unwrap();
    assert!(
        status == 3 && text.contains("too little happened"),
        "{text}"
    );
}

//! Finding installed programs, and saying so when one is missing.

use std::env;
use std::io::Write;
use std::path::PathBuf;

/// Looks for a program in `LOCK_TEST_BIN`, then in `folders`, `PATH` and `/usr/sbin`.
///
/// Of several `names`, the first in the earliest folder wins. Says nothing if there is none.
pub fn installed(names: &[&str], folders: &[PathBuf]) -> Option<PathBuf> {
    let listed = |variable| {
        let value = env::var_os(variable).unwrap_or_default();
        env::split_paths(&value).collect::<Vec<_>>()
    };
    [
        listed("LOCK_TEST_BIN"),
        folders.to_vec(),
        listed("PATH"),
        vec!["/usr/sbin".into()],
    ]
    .concat()
    .into_iter()
    .filter(|folder| !folder.as_os_str().is_empty())
    .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
    .find(|path| path.is_file())
    .and_then(|path| std::path::absolute(path).ok())
}

/// Finds a program, or [`skip`]s the test and names the Debian `package` that has it.
pub fn program(name: &str, package: &str) -> Option<PathBuf> {
    program_in(&[name], &[], package)
}

/// As [`program`], with the alternative names and further folders of [`installed`].
pub fn program_in(names: &[&str], folders: &[PathBuf], package: &str) -> Option<PathBuf> {
    installed(names, folders).or_else(|| skip(&names.join(" or "), package))
}

/// Finds a program among those that `scripts/test` installs from conda-forge, or [`skip`]s the test.
pub fn other_version(version: &str, name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(format!("/var/tmp/lock-test-servers/{version}/bin/{name}"));
    let missing = || {
        lack(&format!(
            "{version} is missing; install micromamba, and run scripts/test"
        ))
    };
    path.is_file().then_some(path).or_else(missing)
}

/// Finds a shared library of a Debian `package`, or [`skip`]s the test.
pub fn library(name: &str, package: &str) -> Option<PathBuf> {
    let path = PathBuf::from(format!("/usr/lib/{}-linux-gnu/{name}", env::consts::ARCH));
    path.is_file()
        .then_some(path)
        .or_else(|| skip(name, package))
}

/// Reports that the running test lacks `what`, and returns `None`.
///
/// # Panics
/// When `CI` is set, where every test must run.
pub fn skip<T>(what: &str, package: &str) -> Option<T> {
    lack(&format!(
        "{what} is missing; install the Debian package {package}"
    ))
}

fn lack<T>(reason: &str) -> Option<T> {
    assert!(
        env::var_os("CI").is_none_or(|value| value.is_empty()),
        "{reason}"
    );
    let thread = std::thread::current();
    let line = format!("\nSKIPPED {}: {reason}\n", thread.name().unwrap_or("test"));
    // The test harness hides what `eprintln!` writes in a test that does not fail.
    let _ = std::io::stderr().write_all(line.as_bytes());
    None
}

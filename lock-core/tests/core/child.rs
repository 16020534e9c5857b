//! Runs a test again in a process of its own, for what belongs to a whole process.

use std::process::{Child, Command, Stdio};

/// Whether this process was started by [`command`].
pub(crate) fn is_child() -> bool {
    std::env::var_os("LOCK_TEST_CHILD").is_some()
}

/// The calling test, with none of our variables set.
pub(crate) fn command() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([
            std::thread::current().name().unwrap(),
            "--exact",
            "--nocapture",
        ])
        .env("LOCK_TEST_CHILD", "1")
        .env_remove("LOCK_URL")
        .env_remove("LOCK_NAMESPACE")
        .env_remove("LOCK_OWNER")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Waits for the test to pass, and returns its standard error.
pub(crate) fn passes(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}{stderr}"
    );
    stderr
}

/// Runs `test` in a process with these variables. Only the parent gets its standard error.
pub(crate) async fn with_variables(
    variables: &[(&str, &str)],
    test: impl Future<Output = ()>,
) -> Option<String> {
    if is_child() {
        test.await;
        return None;
    }
    Some(passes(
        command().envs(variables.iter().copied()).spawn().unwrap(),
    ))
}

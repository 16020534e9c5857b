//! Runs a part of a test in a process of its own.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};

use lock_testkit::Process;

pub(crate) struct Child {
    pub(crate) process: Process,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Starts the ignored test `module::name`, which gets `orders` from [`orders`].
    pub(crate) fn start(module: &str, name: &str, orders: &[&str]) -> Self {
        let test = format!("{}::{name}", module.split_once("::").unwrap().1);
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test, "--exact", "--ignored", "--nocapture"]);
        command.env("LOCK_TEST_ORDERS", orders.join("\n"));
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let lines = BufReader::new(process.child().stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// What it [`say`]s next.
    pub(crate) fn hear(&mut self) -> String {
        let said = |line: String| Some(line.split_once("says: ")?.1.to_owned());
        let mut lines = (&mut self.lines).map(Result::unwrap);
        lines.find_map(said).expect("the child has ended")
    }

    /// Ends its [`wait`].
    pub(crate) fn go_on(&mut self) {
        writeln!(self.process.child().stdin.as_mut().unwrap()).unwrap();
    }
}

pub(crate) fn orders<const N: usize>() -> [String; N] {
    let orders = std::env::var("LOCK_TEST_ORDERS").expect("only another test can start this one");
    Vec::from_iter(orders.split('\n').map(String::from))
        .try_into()
        .unwrap()
}

pub(crate) fn say(what: impl std::fmt::Display) {
    println!("says: {what}");
}

/// Says that it is ready, and blocks until it is told to go on.
pub(crate) fn wait() {
    say("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// Lets all go on at once, and returns what each says next.
pub(crate) fn together(mut children: Vec<Child>) -> Vec<String> {
    for child in &mut children {
        assert_eq!(child.hear(), "ready");
    }
    children.iter_mut().for_each(Child::go_on);
    children.iter_mut().map(Child::hear).collect()
}

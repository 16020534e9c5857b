//! The fault checker's command line.

use clap::Parser;

fn main() -> std::process::ExitCode {
    lock_testkit::checker::Checker::parse().run()
}

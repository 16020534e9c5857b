//! The NATS store passes the published suite, and fails it without its version check.

use std::process::Command;
use std::sync::LazyLock;

use lock_core::store::{Error, Page, Reading, SwapStore, Update};
use lock_examples::nats::{Nats, key};
use lock_testkit::{Server, Site, answers, program};

/// `None`, after saying so, if the server is not installed.
fn address() -> Option<String> {
    static SERVER: LazyLock<Option<Server>> = LazyLock::new(|| {
        let program = program("nats-server", "nats-server")?;
        let command = move |site: &Site| {
            let mut command = site.command(&program);
            command.args(["-js", "-sd", ".", "-a", "127.0.0.1"]);
            command.args(["-p", &site.addr().port().to_string()]);
            command
        };
        Some(Server::start(Site::new(), command, |site| {
            answers(site.addr(), "", "INFO")
        }))
    });
    Some(SERVER.as_ref()?.addr().to_string())
}

mod nats {
    mod suite {
        use crate::*;

        lock_suite::conformance!({
            let Some(address) = address() else { return };
            move || Nats::connect(address.clone())
        });
    }
}

/// Writes whatever the version.
struct Unchecked(Nats);

impl SwapStore for Unchecked {
    async fn swap(
        &self,
        name: &str,
        _: Option<&str>,
        update: &Update,
    ) -> Result<Option<String>, Error> {
        let put = self
            .0
            .bucket
            .put(key(name), update.record().to_owned().into());
        Ok(Some(put.await?.to_string()))
    }

    async fn read(&self, name: &str) -> Result<Reading, Error> {
        self.0.read(name).await
    }

    async fn delete(&self, name: &str, version: &str) -> Result<(), Error> {
        self.0.delete(name, version).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, Error> {
        self.0.list(prefix, cursor).await
    }
}

/// These do nothing unless the test below runs them.
mod unchecked {
    use crate::*;

    lock_suite::conformance!({
        let Ok(address) = std::env::var("LOCK_TEST_UNCHECKED") else {
            return;
        };
        move || {
            let nats = Nats::connect(address.clone());
            async { nats.await.map(Unchecked) }
        }
    });
}

#[test]
fn without_its_version_check_the_store_fails_the_suite() {
    let Some(address) = address() else { return };
    for (case, reason) in [
        ("a_swap_needs_the_stored_version", "a row was created twice"),
        (
            "contenders_never_overlap_and_each_token_is_larger",
            "panicked",
        ),
    ] {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.env("LOCK_TEST_UNCHECKED", &address)
            .arg(format!("unchecked::{case}"));
        let output = String::from_utf8(test.output().unwrap().stdout).unwrap();
        assert!(
            output.contains("1 failed") && output.contains(reason),
            "{output}"
        );
    }
}

//! Every store's tests, in one binary.
//!
//! A store joins the conformance suite with `conformance!(name, STORE);`. Tests that apply to one
//! store alone live in its folder: `#[path = "name/mod.rs"] mod name_only;`.
//!
//! The suite's cases mostly wait, so give them threads, as `scripts/test` does:
//! `cargo test -p lock-testkit --test stores -- redis:: --test-threads 16`.

#[macro_use]
mod suite;

use lock_testkit::servers;

conformance!(memory, servers::local::MEMORY);
conformance!(file, servers::local::FILE);
conformance!(postgres, servers::postgres::POSTGRES);
conformance!(pgbouncer, servers::postgres::PGBOUNCER);
conformance!(mariadb, servers::mysql::MARIADB);
conformance!(sqlite, servers::sqlite::SQLITE);

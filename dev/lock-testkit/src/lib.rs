//! Throwaway servers, a fault proxy and the conformance suite.
//!
//! This is test code: it panics, with the cause, when something cannot be set up. Whatever needs
//! a program that is not installed returns `None`, after [`skip`] has reported it.

mod certs;
pub mod checker;
mod port;
mod process;
mod program;
mod proxy;
mod server;
pub mod servers;
mod store;
mod worker;

pub use certs::Certs;
pub use lock_suite::cases::{Exceptions, PATIENCE, block_until, eventually};
pub use port::Port;
pub use process::Process;
pub use program::{installed, library, other_version, program, program_in, skip};
pub use proxy::{Direction, Proxy};
pub use server::{Server, Site, answers};
pub use store::{Deployment, Route, Store};
pub use worker::{Job, Worker};

//! The layer, through its public API.

mod computed;
mod disconnects;
mod errors;
mod exit;
mod idempotency;
mod keys;
mod kinds;
mod logs;
mod options;
mod order;
mod outages;
mod services;
mod streaming;
mod support;
mod uploads;

//! The demo and short programs to copy from.

#[cfg(all(
    doctest,
    feature = "actix",
    feature = "nats",
    feature = "postgres",
    feature = "sqlx",
    feature = "tonic"
))]
mod docs;

#[cfg(feature = "nats")]
pub mod nats;

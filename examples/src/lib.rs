//! The demo and short programs to copy from.

#[cfg(all(
    doctest,
    feature = "actix",
    feature = "postgres",
    feature = "sqlx",
    feature = "tonic"
))]
mod docs;

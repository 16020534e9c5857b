//! A Tower layer that runs each request under a distributed lock.
//!
//! [`LockLayer`] fills a key template from the request, waits for that key, calls the handler and
//! releases the key. The store comes from `LOCK_URL`, so all replicas of a service take turns.
//!
//! ```
//! # #[cfg(not(feature = "axum"))] fn main() {}
//! # #[cfg(feature = "axum")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use axum::{Router, body::Body, http::Request, routing::post};
//! use lock_tower::LockLayer;
//! use lock_tower::lock_core::{self, Lease};
//! use std::time::Duration;
//! use tower::ServiceExt;
//!
//! async fn ship(lease: Lease) -> String {
//!     format!("shipped under {}", lease.key())
//! }
//!
//! let lock = LockLayer::new("order:<id>").wait(Duration::ZERO);
//! let app = Router::new().route("/orders/{id}/ship", post(ship).route_layer(lock));
//! let ship = |id| app.clone().oneshot(Request::post(format!("/orders/{id}/ship")).body(Body::empty()).unwrap());
//!
//! let locks = lock_core::testing::install();
//! let _held = locks.locker().lock("order:7").acquire().await?;
//! assert_eq!(ship(7).await?.status(), 409);
//! assert_eq!(ship(8).await?.status(), 200);
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! `axum` (default) adds route parameters and the [`Lease`](lock_core::Lease) extractor. Without it
//! the layer works on any service of [`http`] requests. `tonic` answers gRPC requests with gRPC
//! statuses, and lets a locked service be added to tonic's server. `remember` adds `IdempotencyLayer`, which answers a retried
//! request with the first response. Every other feature turns on the feature of
//! the same name in [`lock_core`]; `macros` and `redis` are on by default.

mod body;
mod future;
#[cfg(feature = "remember")]
mod idempotency;
mod layer;
mod protocol;
mod service;
mod template;
#[cfg(feature = "axum")]
mod upload;

pub use body::ResponseBody;
pub use future::ResponseFuture;
#[cfg(feature = "remember")]
pub use idempotency::{IdempotencyLayer, IdempotencyService};
pub use layer::LockLayer;
pub use lock_core;
pub use service::LockService;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

//! For a store of your own.
//!
//! Implement [`SwapStore`] for a connection, and give [`LockerBuilder::store`](crate::LockerBuilder::store)
//! the function that opens one. The locker then has every kind of lock, with renewal, tokens and a fair
//! queue. The crate `lock-suite` tests such a store.

pub use lock_store::swap::public::{
    Changes, Error, Page, Reading, Row, SwapStore, Update, refused,
};

//! The messages, and the generated client and server.

#![allow(unreachable_pub, reason = "it is generated")]

#[derive(Clone, Copy, prost::Message)]
pub struct Order {
    #[prost(uint64, tag = "1")]
    pub id: u64,
}

#[derive(Clone, Copy, prost::Message)]
pub struct Receipt {
    #[prost(uint64, tag = "1")]
    pub token: u64,
}

include!(concat!(env!("OUT_DIR"), "/shop.Orders.rs"));

//! What every operation works with.

use std::sync::Arc;

use lock_store::Context;

use super::connection::Connection;
use super::tickets::Tickets;

pub(crate) struct Ops<'a> {
    pub(crate) connection: Arc<Connection>,
    pub(crate) context: &'a Context,
    pub(crate) tickets: &'a Tickets,
}

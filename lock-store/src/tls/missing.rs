//! What stands for TLS in a build without it.

use std::io;

use tokio::net::TcpStream;

use super::files::{TlsFiles, Verify};
use crate::{Host, StoreError, StoreResult};

/// There is no value of this type.
#[derive(Clone)]
pub enum Tls {}

impl Tls {
    pub fn new(_: &TlsFiles, _: Verify, _: &[Host]) -> StoreResult<Self> {
        Err(StoreError::no_tls())
    }

    pub fn for_http2(self) -> Self {
        self
    }

    pub(crate) fn was_asked_for_a_certificate(&self) -> bool {
        match *self {}
    }

    pub(crate) async fn secure(&self, _: &str, _: TcpStream) -> io::Result<TcpStream> {
        match *self {}
    }
}

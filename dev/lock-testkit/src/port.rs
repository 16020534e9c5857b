//! Loopback ports that no other test can take, even while their server is down.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range from which the kernel picks ports for outgoing connections.
const PORTS: Range<u16> = 12_000..22_000;

/// A node of a Redis cluster also listens this far above its port, so that one is reserved with it.
const BUS: u16 = 10_000;

/// A TCP port on 127.0.0.1, reserved until this is dropped. Displays as its number.
#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    // Holding the UDP port of the same number is a lock between test processes. It leaves the TCP
    // port free for the server, and the kernel releases it when we die.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Port {
        (0..1000)
            .find_map(|_| Port::claim(fastrand::u16(PORTS)).ok())
            .expect("no free loopback port")
    }

    fn claim(number: u16) -> std::io::Result<Port> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(addr)?;
        // Never listening, so a copy that a concurrent fork holds for a moment blocks nobody.
        for number in [number, number.wrapping_add(BUS)] {
            let probe = TcpSocket::new_v4()?;
            probe.set_reuseaddr(true)?;
            probe.bind((Ipv4Addr::LOCALHOST, number).into())?;
        }
        Ok(Port {
            addr,
            _claim: claim,
        })
    }

    /// `127.0.0.1:PORT`.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.addr.port().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_free_for_its_server_and_for_no_other_test() {
        let port = Port::reserve();
        assert!(Port::claim(port.addr().port()).is_err());
        std::net::TcpListener::bind(port.addr()).unwrap();
    }

    #[test]
    fn a_port_that_something_listens_on_is_not_reserved() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::claim(listener.local_addr().unwrap().port()).is_err());
    }
}

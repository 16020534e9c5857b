//! A relay that applies a vendor's rule to each command, in front of real Redis servers.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

/// The index of the server to ask, or the error to reply with.
pub(super) type Rule = fn(&[String]) -> Result<usize, &'static str>;

/// It serves until the test's process ends.
pub(super) fn start(servers: Vec<SocketAddr>, rule: Rule) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let servers = servers.clone();
            thread::spawn(move || serve(client, &servers, rule));
        }
    });
    addr
}

/// The keys of a script call.
pub(super) fn keys(command: &[String]) -> Option<&[String]> {
    let is_script = command[0].starts_with("EVAL");
    is_script.then(|| &command[3..][..command[2].parse().unwrap()])
}

fn serve(client: TcpStream, servers: &[SocketAddr], rule: Rule) -> io::Result<()> {
    client.set_nodelay(true)?;
    let open = |addr| TcpStream::connect(addr).map(BufReader::new);
    let mut servers = servers.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    let mut client = BufReader::new(client);
    loop {
        let (mut request, mut reply, mut words) = (Vec::new(), Vec::new(), Vec::new());
        read(&mut client, &mut request, &mut words)?;
        // It has no way to pass on a message that nobody asked for.
        let refusal = (words[0] == "SUBSCRIBE").then_some("ERR unknown command");
        match refusal.map_or_else(|| rule(&words), Err) {
            Ok(index) => {
                servers[index].get_mut().write_all(&request)?;
                read(&mut servers[index], &mut reply, &mut words)?;
            }
            Err(error) => write!(reply, "-{error}\r\n")?,
        }
        client.get_mut().write_all(&reply)?;
    }
}

/// Appends one value's bytes, and the strings in it.
fn read(from: &mut impl BufRead, bytes: &mut Vec<u8>, words: &mut Vec<String>) -> io::Result<()> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    bytes.extend(line.bytes());
    let (kind, size) = line
        .split_at_checked(1)
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    match (kind, size.trim().parse()) {
        ("*", Ok(count)) => (0..count).try_for_each(|_| read(from, bytes, words))?,
        ("$", Ok(length)) => {
            let mut text = vec![0; length + 2];
            from.read_exact(&mut text)?;
            words.push(String::from_utf8_lossy(&text[..length]).into());
            bytes.extend(text);
        }
        _ => {}
    }
    Ok(())
}

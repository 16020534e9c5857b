//! The fenced resource: a counter per key. It is served by the checker, which no fault strikes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write as _};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::history::{History, Write, now};

/// Without a value it stamps the counter and reads it. With one it writes.
#[derive(Serialize, Deserialize)]
struct Request {
    key: String,
    token: u64,
    value: Option<u64>,
}

#[derive(Default)]
struct Counter {
    fence: u64,
    value: u64,
}

pub(super) struct Resource {
    counters: Mutex<HashMap<String, Counter>>,
    history: Arc<Mutex<History>>,
}

impl Resource {
    /// Serves until the process ends.
    pub(super) fn serve(socket: &Path, history: Arc<Mutex<History>>) -> Arc<Self> {
        let listener = UnixListener::bind(socket).expect("cannot listen");
        let counters = Mutex::default();
        let resource = Arc::new(Self { counters, history });
        let serving = resource.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let resource = serving.clone();
                std::thread::spawn(move || resource.answer(&client));
            }
        });
        resource
    }

    /// What an operator does after a store has lost its tokens.
    pub(super) fn reset_fences(&self) {
        let mut counters = self.counters.lock().unwrap();
        counters.values_mut().for_each(|counter| counter.fence = 0);
    }

    fn answer(&self, mut client: &UnixStream) -> std::io::Result<()> {
        for line in BufReader::new(client).lines() {
            let reply = self.apply(serde_json::from_str(&line?)?);
            client.write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?;
        }
        Ok(())
    }

    fn apply(&self, Request { key, token, value }: Request) -> Option<u64> {
        let mut counters = self.counters.lock().unwrap();
        let counter = counters.entry(key.clone()).or_default();
        let mut history = self.history.lock().unwrap();
        match value {
            None if counter.fence <= token => counter.fence = token,
            Some(value) if counter.fence == token => {
                counter.value = value;
                let at = now();
                history.writes.push(Write {
                    key,
                    token,
                    value,
                    at,
                });
            }
            _ => {
                history.refused_writes += 1;
                return None;
            }
        }
        Some(counter.value)
    }
}

/// A client's connection to the resource.
pub(super) struct Connection(Mutex<BufReader<UnixStream>>);

impl Connection {
    pub(super) fn open(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).expect("cannot reach the resource");
        Self(Mutex::new(BufReader::new(stream)))
    }

    /// Stamps and reads, or writes a value. `None` if the fence refuses.
    pub(super) fn ask(&self, key: &str, token: u64, value: Option<u64>) -> Option<u64> {
        let key = key.into();
        let request = serde_json::to_string(&Request { key, token, value }).unwrap() + "\n";
        let (mut stream, mut reply) = (self.0.lock().unwrap(), String::new());
        stream.get_mut().write_all(request.as_bytes()).unwrap();
        stream.read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).expect("the resource has gone")
    }
}

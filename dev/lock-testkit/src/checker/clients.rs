//! The client processes, each behind proxies of its own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use super::history::{Event, History};
use super::orders::Orders;
use super::subscriber;
use crate::{Process, Route, block_until};

pub(super) struct Client {
    pub(super) route: Route,
    program: PathBuf,
    process: Option<Process>,
    orders: Orders,
    history: Arc<Mutex<History>>,
}

impl Client {
    pub(super) fn start(
        route: Route,
        program: PathBuf,
        orders: Orders,
        history: Arc<Mutex<History>>,
    ) -> Self {
        let mut client = Self {
            route,
            program,
            process: None,
            orders,
            history,
        };
        client.restart();
        client
    }

    pub(super) fn restart(&mut self) {
        self.orders.seed = fastrand::Rng::with_seed(self.orders.seed).u64(..);
        let mut command = Command::new(&self.program);
        command.arg("--client");
        command.arg(serde_json::to_string(&self.orders).expect("orders are plain data"));
        let mut process = Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()));
        let output = BufReader::new(process.child().stdout.take().expect("it is piped"));
        let (client, history) = (self.orders.client, self.history.clone());
        std::thread::spawn(move || {
            for event in output
                .lines()
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
            {
                history.lock().unwrap().record(client, event);
            }
        });
        self.process = Some(process);
    }

    pub(super) fn kill(&mut self) {
        self.report_crash();
        self.process = None;
    }

    /// Returns once the client's log drains again.
    pub(super) fn block_subscriber(&mut self) {
        let flag = subscriber::flag(&self.orders);
        std::fs::write(&flag, "").expect("cannot write a file");
        block_until("the client's log drains", || {
            !flag.exists() || matches!(self.process().child().try_wait(), Ok(Some(_)))
        });
    }

    pub(super) fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the client was killed")
    }

    /// Records it if the process has ended by itself.
    pub(super) fn report_crash(&mut self) {
        if let Ok(Some(status)) = self.process().child().try_wait() {
            let crash = Event::Wrong(format!("it ended with {status}"));
            self.history
                .lock()
                .unwrap()
                .record(self.orders.client, crash);
        }
    }
}

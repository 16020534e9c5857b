//! What the figures were measured on.

use std::io::Write;
use std::time::Instant;

use crate::options::Options;
use crate::relay;
use crate::stats::median;

pub(crate) fn describe(options: &Options) -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let cores = std::thread::available_parallelism().expect("cannot count the cores");
    let mut text = format!(
        "{model}, {cores} cores; a synced write takes {:.2} ms. {} rounds of {:?}.",
        sync_seconds() * 1e3,
        options.rounds,
        options.seconds
    );
    if options.delay {
        text += &format!(
            " The delay adds {:.2} ms to a round trip.",
            relay::added_seconds() * 1e3
        );
    }
    if cfg!(debug_assertions) || options.shrink != 1 {
        text += " **A debug build or a shrunk workload: the figures mean nothing.**";
    }
    text
}

/// In the folder that the servers use. Next to nothing means that commits are not durable there.
fn sync_seconds() -> f64 {
    let mut file = tempfile::tempfile().expect("cannot make a temporary file");
    let write = |_| {
        let start = Instant::now();
        file.write_all(&[0; 512])
            .and_then(|()| file.sync_data())
            .expect("cannot write");
        start.elapsed().as_secs_f64()
    };
    median(&(0..21).map(write).collect::<Vec<_>>())
}

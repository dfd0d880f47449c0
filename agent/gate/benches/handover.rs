//! The time from one child's exit to the next one's start, and what a gate costs at rest.

#[path = "../tests/node/mod.rs"]
mod node;

use std::{env, fs, io::Write, thread, time::Duration};

use kproxy_gate::Check;
use nix::{
    sys::signal::{SigSet, Signal},
    time::ClockId,
};
use node::{Node, settled, wait_for};

const SWITCHES: usize = 200;

/// Stands in for kube-proxy: logs the time when it starts, and again just before it exits.
fn child() {
    let stamp = || {
        let micros = Duration::from(ClockId::CLOCK_BOOTTIME.now().unwrap()).as_micros();
        let mut log = fs::File::options().create(true).append(true).open("log").unwrap();
        log.write_all(format!("{micros}\n").as_bytes()).unwrap();
    };
    if env::args().any(|argument| argument == "--write-config-to") {
        return fs::write(env::args().next_back().unwrap(), "").unwrap();
    }
    let terminate = SigSet::from(Signal::SIGTERM);
    terminate.thread_block().unwrap();
    stamp();
    terminate.wait().unwrap();
    stamp();
}

fn field(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
}

fn main() {
    if env::args().any(|argument| argument == "child") {
        return child();
    }
    let (mut node, program) = (Node::new(), env::current_exe().unwrap());
    for name in ["a", "b"] {
        node.start(name, &[program.to_str().unwrap(), "child"]);
        wait_for("it is checked", || node.report(name).check != Check::Pending);
    }
    for switch in 0..=SWITCHES {
        node.write(&settled(["a", "b"][switch % 2]));
        wait_for("the next one has started", || node.log().len() > 2 * switch);
    }
    let stamps: Vec<f64> = node.log().iter().map(|line| line.parse().unwrap()).collect();
    let mut gaps: Vec<_> = stamps[1..].chunks_exact(2).map(|pair| (pair[1] - pair[0]) / 1000.0).collect();
    gaps.sort_by(f64::total_cmp);
    println!("exit to next start: median {:.2} ms, p99 {:.2} ms", gaps[SWITCHES / 2], gaps[SWITCHES * 99 / 100]);

    let process = format!("/proc/{}", node.gates[0].id());
    let wake_ups = || -> u64 {
        let threads = fs::read_dir(format!("{process}/task")).unwrap();
        threads
            .map(|thread| field(&format!("{}/status", thread.unwrap().path().display()), "voluntary_ctxt_switches:"))
            .sum()
    };
    thread::sleep(Duration::from_secs(1));
    let before = wake_ups();
    thread::sleep(Duration::from_secs(10));
    println!("wake-ups in 10 s at rest: {}", wake_ups() - before);
    println!("private memory: {} KiB", field(&format!("{process}/status"), "RssAnon:"));
}

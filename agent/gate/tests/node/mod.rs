//! Real gate processes in a temporary folder.

use std::{
    fs,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use kproxy_gate::{Layout, PodId, Record, Report, files};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

pub struct Node {
    pub layout: Layout,
    pub gates: Vec<Child>,
    _folder: TempDir,
}

pub fn pod(name: &str) -> PodId {
    PodId::new(name, 1)
}

pub fn settled(name: &str) -> Record {
    Record { settled: Some(pod(name)), ..Record::default() }
}

#[track_caller]
pub fn wait_for(what: &str, condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Node {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let layout = Layout { state: folder.path().join("state"), run: folder.path().join("run") };
        fs::create_dir(&layout.state).unwrap();
        Self { layout, gates: Vec::new(), _folder: folder }
    }

    pub fn write(&self, record: &Record) {
        files::write_json(&self.layout.record(), record).unwrap();
    }

    pub fn start(&mut self, name: &str, command: &[&str]) {
        self.gates.push(self.gate().args(["--pod", pod(name).as_str(), "--"]).args(command).spawn().unwrap());
    }

    pub fn gate(&self) -> Command {
        let mut gate = Command::new(env!("CARGO_BIN_EXE_kproxy-gate"));
        gate.arg("--state-dir").arg(&self.layout.state).arg("--run-dir").arg(&self.layout.run);
        gate.current_dir(self.layout.state.parent().unwrap()).stderr(Stdio::null());
        gate
    }

    pub fn report(&self, name: &str) -> Report {
        files::read_json(&self.layout.report(&pod(name))).unwrap_or_default()
    }

    /// The lines that the children have appended to the file `log` in their working folder.
    pub fn log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.layout.state.with_file_name("log")).unwrap_or_default();
        log.lines().map(Into::into).collect()
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

impl Drop for Node {
    fn drop(&mut self) {
        for gate in &mut self.gates {
            if gate.try_wait().unwrap().is_none() {
                signal(gate.id(), Signal::SIGTERM);
                gate.wait().unwrap();
            }
        }
    }
}

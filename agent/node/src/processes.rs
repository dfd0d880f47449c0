//! The kube-proxy processes on the host, as far as an agent with no capabilities can see them.

use std::{fs, os::unix::fs::MetadataExt};

use kproxy_gate::layout::GATE_NAME;

/// With one of these, kube-proxy does a chore and exits.
const CHORES: [&str; 5] = ["--write-config-to", "--cleanup", "--init-only", "--version", "--help"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Proxies {
    pub ours: Option<u32>,
    pub foreign: Option<u32>,
}

pub fn find() -> Proxies {
    let mut found = Proxies::default();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|pid| serves(*pid)) {
        match is_under_gate(pid) {
            Some(true) => found.ours = Some(pid),
            Some(false) => found.foreign = Some(pid),
            None => {}
        }
    }
    found
}

/// Whether this is a live kube-proxy in the host's network. One in a nested cluster's is not.
pub fn serves(pid: u32) -> bool {
    let network = |process: &str| fs::metadata(format!("/proc/{process}/net/dev")).map(|file| file.ino()).ok();
    read(pid, "comm").is_some_and(|name| name == "kube-proxy\n")
        && read(pid, "cmdline").is_some_and(|line| !line.is_empty() && !line.split('\0').any(is_chore))
        && network(&pid.to_string()) == network("self")
}

fn is_chore(argument: &str) -> bool {
    let (flag, value) = argument.split_once('=').unwrap_or((argument, ""));
    CHORES.contains(&flag) && value != "false"
}

/// `None` if the process, or one above it, went away meanwhile.
fn is_under_gate(mut pid: u32) -> Option<bool> {
    while pid != 0 {
        let status = read(pid, "status")?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        if field("Name:")? == GATE_NAME {
            return Some(true);
        }
        pid = field("PPid:")?.parse().ok()?;
    }
    Some(false)
}

fn read(pid: u32, file: &str) -> Option<String> {
    fs::read(format!("/proc/{pid}/{file}")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

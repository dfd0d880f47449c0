//! The kube-proxy and kubelet processes on the host, as far as an agent with no capabilities can see them.
//!
//! Anyone can give a process any name, so only one that can write this node's rules counts.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    time::Duration,
};

use kproxy_gate::layout::GATE_NAME;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

const NAME: &str = "kube-proxy";
/// With one of these, kube-proxy or a kubelet does a chore and exits.
const CHORES: [&str; 5] = ["--write-config-to", "--cleanup", "--init-only", "--version", "--help"];
const K3S: [&str; 3] = ["k3s-server", "k3s-agent", "k3s"];
const CAP_NET_ADMIN: u64 = 1 << 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Proxies {
    pub ours: Option<u32>,
    pub foreign: Option<u32>,
    /// The oldest k3s, which may have a kube-proxy built in, and its age.
    pub k3s: Option<(u32, Duration)>,
}

pub fn find() -> Proxies {
    let (mut ours, mut foreign, mut k3s) = (Vec::new(), Vec::new(), Vec::new());
    for (pid, name) in names() {
        match name.as_str() {
            NAME if is_named_proxy(pid) => match is_under_gate(pid) {
                Some(true) => ours.push(pid),
                Some(false) if has_threads(pid) => foreign.push(pid),
                _ => {}
            },
            name if K3S.contains(&name) && can_write_rules(pid) => {
                k3s.extend(ask(pid, |it| (pid, Duration::from_secs(it.run_time()))));
            }
            _ => {}
        }
    }
    Proxies {
        // Ours may be too young to have threads.
        ours: ours.into_iter().max_by_key(|pid| has_threads(*pid)),
        foreign: foreign.pop(),
        k3s: k3s.into_iter().max_by_key(|(_, age)| *age),
    }
}

#[derive(Clone, Debug, Default)]
pub struct KubeletProcess {
    pub pid: u32,
    /// `kubelet`, or a program that has one built in.
    pub name: String,
    pub command: Vec<String>,
    /// Its systemd unit, with no `.service`.
    pub service: Option<String>,
}

impl KubeletProcess {
    pub fn runs(&self) -> bool {
        name_of(self.pid) == self.name
    }
}

/// Of several, the oldest: a younger one finds the ports taken.
pub fn kubelet() -> Option<KubeletProcess> {
    let rank = |name: &str| ["kubelet", "kubelite"].iter().chain(&K3S).position(|known| *known == name);
    let found = names().filter_map(|(pid, name)| {
        let rank = rank(&name).filter(|_| can_write_rules(pid) && has_threads(pid))?;
        let words = |it: &Process| it.cmd().iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let (started, command): (_, Vec<String>) = ask(pid, |it| (it.start_time(), words(it)))?;
        if command.is_empty() || command.iter().any(|word| is_chore(&word.into())) {
            return None;
        }
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let service =
            groups.split(['/', '\n']).filter_map(|part| part.strip_suffix(".service")).next_back().map(Into::into);
        Some(((rank, started), KubeletProcess { pid, name, command, service }))
    });
    found.min_by_key(|(order, _)| *order).map(|(_, process)| process)
}

/// Having sysinfo read every process would cost four times as much, and most of the agent's time at rest.
fn names() -> impl Iterator<Item = (u32, String)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(|pid| (pid, name_of(pid)))
}

fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().into()
}

/// Whether this is a live kube-proxy that writes this node's rules.
pub fn serves(pid: u32) -> bool {
    is_named_proxy(pid) && has_threads(pid)
}

/// Whether a socket of the host's root listens on this TCP port. Whose socket it is cannot be seen.
pub fn root_listens_on(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    // Listeners come first, and the connections after them can be a million.
    let mut listeners = tables.flat_map(|table| {
        let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
        rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTEN))
    });
    listeners.any(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, _, _, _, _, uid, ..] => address.ends_with(&format!(":{port:04X}")) && uid == "0",
        _ => false,
    })
}

/// Afresh each time: a kept `System` would remember a process's name from before its `exec`.
fn ask<T>(pid: u32, question: impl FnOnce(&Process) -> T) -> Option<T> {
    let (mut system, pid) = (System::new().ok()?, Pid::from_u32(pid));
    let command = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, command);
    system.process(pid).map(question)
}

fn is_named_proxy(pid: u32) -> bool {
    let is_proxy = |it: &Process| it.name() == NAME && !it.cmd().is_empty() && !it.cmd().iter().any(is_chore);
    can_write_rules(pid) && ask(pid, is_proxy) == Some(true)
}

fn is_chore(argument: &OsString) -> bool {
    let argument = argument.to_string_lossy();
    let (flag, value) = argument.split_once('=').unwrap_or((&argument, ""));
    CHORES.contains(&flag) && value != "false"
}

/// Every Go program has several. A script or a `sleep` of that name has one, as has a fork that is to become iptables.
fn has_threads(pid: u32) -> bool {
    status(pid, "Threads:").is_some_and(|threads| threads != "1")
}

/// A nested cluster's kube-proxy has a network of its own.
fn can_write_rules(pid: u32) -> bool {
    let network = |process: &str| fs::metadata(format!("/proc/{process}/net/dev")).map(|file| file.ino()).ok();
    is_network_admin(pid) == Some(true) && network(&pid.to_string()) == network("self")
}

/// Any user has every capability in a user namespace of their own, and none of them over the host.
fn is_network_admin(pid: u32) -> Option<bool> {
    let users = |process: &str| fs::read(format!("/proc/{process}/uid_map")).ok();
    let is_hosts = users(&pid.to_string()) == users("self");
    let capabilities = u64::from_str_radix(&status(pid, "CapEff:")?, 16).ok()?;
    Some(is_hosts && capabilities & CAP_NET_ADMIN != 0)
}

/// `None` if the process, or one above it, went away meanwhile.
fn is_under_gate(mut pid: u32) -> Option<bool> {
    loop {
        let (is_gate, parent) = ask(pid, |it| (it.name() == GATE_NAME, it.parent()))?;
        if is_gate && is_network_admin(pid)? {
            return Some(true);
        }
        let Some(parent) = parent else { return Some(false) };
        pid = parent.as_u32();
    }
}

/// For what sysinfo does not read.
fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| Some(line.strip_prefix(field)?.trim().into()))
}

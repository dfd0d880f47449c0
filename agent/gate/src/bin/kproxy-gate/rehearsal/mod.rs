//! Runs the pod's kube-proxy to its first sync in a network namespace of its own. Rules, ports and sysctls are private
//! to that namespace, so it does not meet the kube-proxy that serves.

mod judge;
mod load;
mod relay;

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use kproxy_gate::{
    FailedWrites, Kubeconfig, ModeChange, ProxyMode, Rehearsal, Route, Sample, Verdict, files, reachable_at,
};
use nix::{
    sched::{CloneFlags, setns, unshare},
    sys::signal::{Signal, killpg},
    unistd::{getpgrp, getppid},
};
use serde::Deserialize;
use serde_json::Value;

use self::{judge::Observed, relay::Relay};
use crate::{
    arguments::Arguments,
    output::{self, Relayed, say},
    rules::{
        Rules, ServiceId,
        link::{self, IPVS_LINK, Link},
        tool,
    },
    switch,
};

/// The kernel kills the process with the highest score first.
const OOM_SCORE: u16 = 1000;
const GATE_CHECK: Duration = Duration::from_millis(500);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
/// They decide what kube-proxy can bind, and a new namespace does not always inherit them.
const SYSCTLS: [&str; 3] = ["ipv4/ip_nonlocal_bind", "ipv6/ip_nonlocal_bind", "ipv6/conf/all/disable_ipv6"];

pub fn run(order: &Rehearsal, arguments: &Arguments) -> Verdict {
    rehearse(order, arguments)
        .unwrap_or_else(|error| Verdict::Skipped { cause: format!("it could not be run: {error}") })
}

fn rehearse(order: &Rehearsal, arguments: &Arguments) -> io::Result<Verdict> {
    let scratch = arguments.layout.scratch(&arguments.pod);
    fs::write("/proc/self/oom_score_adj", OOM_SCORE.to_string())?;
    end_with_the_gate()?;
    // Upstream's image picks its iptables backend at first use, from the rules that it sees. Let those be the node's.
    tool::list("iptables", &["--version"]);
    let mut at_risk = 0;
    if let Some(change) = order.mode_change {
        let rules = Rules::read()?;
        if order.drains && change.to == ProxyMode::Nftables {
            at_risk = rules.established()?;
        }
        let doomed = rules.foreign_ipvs.iter().filter(|service| would_delete(change, &order.config, **service));
        let services: Vec<_> = doomed.map(ToString::to_string).collect();
        if !services.is_empty() {
            return Ok(Verdict::Refused { services });
        }
    }
    let spare = load::spare_memory();
    if spare < order.memory {
        let cause = format!("it needs {} MiB of memory, and the node can spare {}", order.memory >> 20, spare >> 20);
        return Ok(Verdict::Skipped { cause });
    }

    let node = File::open("/proc/self/ns/net")?;
    let verdict = in_new_namespace(order, arguments, &scratch, node.try_clone()?, at_risk);
    setns(node, CloneFlags::CLONE_NEWNET)?;
    verdict
}

/// A gate that is not its container's first process takes nothing with it when it is killed.
fn end_with_the_gate() -> io::Result<()> {
    let gate = getppid();
    thread::Builder::new().spawn(move || {
        while getppid() == gate {
            thread::sleep(GATE_CHECK);
        }
        killpg(getpgrp(), Signal::SIGKILL)
    })?;
    Ok(())
}

/// In nftables mode kube-proxy flushes ipvs, and in ipvs mode it deletes what it was not told to leave.
fn would_delete(change: ModeChange, config: &Value, service: ServiceId) -> bool {
    let excluded = config["ipvs"]["excludeCIDRs"].as_array().into_iter().flatten();
    let mut excluded = excluded.filter_map(|cidr| cidr.as_str()?.parse::<IpNet>().ok());
    match change.to {
        ProxyMode::Iptables => false,
        ProxyMode::Ipvs => !service.address().is_some_and(|it| excluded.any(|cidr| cidr.contains(&it.ip()))),
        ProxyMode::Nftables => true,
    }
}

/// `at_risk` are the connections that kube-proxy would reset if it flushed ipvs. A stand-in link shows whether it does.
fn in_new_namespace(
    order: &Rehearsal,
    arguments: &Arguments,
    scratch: &Path,
    node: File,
    at_risk: usize,
) -> io::Result<Verdict> {
    let mut kubeconfig: Value = files::read_json(&arguments.layout.kubeconfig())?;
    let route = Route::of(&Kubeconfig::deserialize(&kubeconfig)?, "").map_err(io::Error::other)?;
    let addresses = route.first_hop().to_socket_addrs()?.collect();
    enter_namespace()?;
    let relay = Relay::start(node, addresses)?;
    let cluster = route.through(relay.address).map_err(io::Error::other)?.to_cluster();
    for (field, value) in cluster.as_object().into_iter().flatten() {
        kubeconfig["clusters"][0]["cluster"][field] = value.clone();
    }

    let (config_path, kubeconfig_path) = (scratch.join("config.json"), scratch.join("kubeconfig"));
    files::write_json(&kubeconfig_path, &kubeconfig)?;
    files::write_json(&config_path, &adapted(order.config.clone(), &kubeconfig_path))?;
    let config_flag = [OsString::from("--config="), config_path.into()].join("".as_ref());
    let flags = arguments.command[1..].iter();
    let flags = flags.map(|flag| if flag.as_encoded_bytes().starts_with(b"--config=") { &config_flag } else { flag });

    let log = Arc::new(Mutex::new(Log::default()));
    let reader = log.clone();
    let (output, relayed) = output::relay(arguments.layout.output(&arguments.pod), move |lines| {
        reader.lock().iter_mut().for_each(|log| log.read(lines));
    })?;
    say("rehearsing kube-proxy in a network namespace of its own");
    let mut command = Command::new(&arguments.command[0]);
    command.args(flags).env("XTABLES_LOCKFILE", scratch.join("xtables.lock"));
    if at_risk > 0 {
        Link::ensure_dummy(IPVS_LINK)?;
        command.env("PATH", switch::path_that_spares_ipvs(scratch)?);
    }
    let mut proxy = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?;
    // It holds the pipe open.
    drop(command);
    let verdict = watch(order, &mut proxy, &relay, &relayed, &log);
    proxy.kill()?;
    proxy.wait()?;

    if matches!(verdict, Ok(Verdict::Passed { .. })) && order.mode_change.is_some_and(ModeChange::needs_preload) {
        if at_risk > 0 && Link::named(IPVS_LINK)?.is_none() {
            return Ok(Verdict::CannotDrain { connections: at_risk });
        }
        Rules::read()?.save(&switch::rehearsed(scratch))?;
    }
    verdict
}

/// The new namespace has the node's addresses, on its loopback link, and no route.
fn enter_namespace() -> io::Result<()> {
    let addresses = link::node_addresses()?;
    let sysctls = SYSCTLS.map(|name| Path::new("/proc/sys/net").join(name)).map(|path| (fs::read(&path), path));
    unshare(CloneFlags::CLONE_NEWNET)?;
    let loopback = Link::named("lo")?.ok_or(io::ErrorKind::NotFound)?;
    loopback.set_up()?;
    for (value, path) in sysctls {
        value.map_or(Ok(()), |value| fs::write(path, value))?;
    }
    addresses.into_iter().try_for_each(|address| loopback.add_address(address))
}

fn adapted(mut config: Value, kubeconfig: &Path) -> Value {
    config["clientConnection"]["kubeconfig"] = kubeconfig.to_string_lossy().into();
    // The table is the whole node's, and only the node's own namespace may size it.
    config["conntrack"]["maxPerCore"] = 0.into();
    config["oomScoreAdj"] = OOM_SCORE.into();
    config
}

/// What kube-proxy has printed that its metrics do not show.
#[derive(Clone, Copy, Default)]
struct Log {
    failed_writes: FailedWrites,
    token_refused: bool,
}

impl Log {
    fn read(&mut self, lines: &str) {
        self.failed_writes.add(FailedWrites::in_log(lines));
        self.token_refused |= lines.contains("Unauthorized");
    }
}

fn watch(
    order: &Rehearsal,
    proxy: &mut Child,
    relay: &Relay,
    relayed: &Relayed,
    log: &Mutex<Log>,
) -> io::Result<Verdict> {
    let (started, oom_kills) = (Instant::now(), load::oom_kills());
    let (mut seen, mut pause) = (Observed::default(), SHORTEST_INTERVAL);
    loop {
        thread::sleep(pause);
        let look = Instant::now();
        if load::is_idle() {
            seen.idle += pause;
        }
        if let Ok(metrics) = scrape(order.metrics) {
            seen.sample = Sample::parse(&metrics, &order.families);
            seen.all_synced = order.families.iter().all(|family| Sample::parse(&metrics, &[*family]).last_sync > 0.0);
            seen.synced_after = seen.synced_after.or((seen.sample.last_sync > 0.0).then(|| started.elapsed()));
        }
        // On a slow node, looking often would take the time that kube-proxy needs.
        pause = (look.elapsed() * 5).max(started.elapsed() / 20).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        (seen.elapsed, seen.exit) = (started.elapsed(), proxy.try_wait()?);
        if seen.exit.is_some() {
            relayed.wait();
        }
        let log = log.lock().map(|log| *log).unwrap_or_default();
        seen.sample.failed_writes += log.failed_writes.of(&order.families);
        seen.token_refused = log.token_refused;
        (seen.relay_used, seen.relay_failed) = (relay.was_used(), relay.has_failed());
        seen.memory_short = load::spare_memory() == 0 || load::oom_kills() != oom_kills;
        if let Some(verdict) = judge::verdict(&seen, order) {
            return Ok(verdict);
        }
    }
}

fn scrape(address: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&reachable_at(address), SCRAPE_TIMEOUT)?;
    stream.set_read_timeout(Some(SCRAPE_TIMEOUT))?;
    // In this version of HTTP the answer comes in one piece, and ends with the connection.
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excluded_services_are_safe_in_ipvs_mode_but_not_in_nftables_mode() {
        let config = serde_json::json!({"ipvs": {"excludeCIDRs": ["fd00::/64", "192.0.2.0/25"]}});
        let doomed = |to, address: &str| {
            let service = ServiceId::Address { protocol: 6, address: address.parse().unwrap() };
            would_delete(ModeChange { from: ProxyMode::Iptables, to }, &config, service)
        };
        assert!(!doomed(ProxyMode::Ipvs, "192.0.2.127:80") && !doomed(ProxyMode::Ipvs, "[fd00::5]:80"));
        assert!(doomed(ProxyMode::Ipvs, "192.0.2.128:80"));
        assert!(doomed(ProxyMode::Nftables, "192.0.2.127:80"));
    }
}

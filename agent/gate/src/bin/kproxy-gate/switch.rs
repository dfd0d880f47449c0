//! What a gate does to the node's rules around a switch: before it, after it has failed, and after it has held.

use std::{
    env,
    ffi::OsString,
    fs, io,
    net::IpAddr,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use kproxy_gate::{BootTime, ModeChange, ProxyMode, Sweep, files};
use nix::unistd::alarm;

use crate::{
    output::say,
    rules::{
        Rules,
        link::{self, IPVS_LINK, Link},
    },
};

/// Within the minute that the agent allows a rehearsal for it.
const SAVE_SECONDS: u32 = 45;
const DRAIN_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_SYNC_INTERVAL: Duration = Duration::from_secs(3);
/// kube-proxy syncs each IP family by itself.
const OTHER_FAMILY_WITHIN: Duration = Duration::from_secs(60);
/// For requests that are under way through a failed trial's ipvs services. Its fallback is waiting.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

/// The node's rules from before the switch.
pub fn saved(scratch: &Path) -> PathBuf {
    scratch.join("saved.json")
}

/// The rules that the rehearsal wrote.
pub fn rehearsed(scratch: &Path) -> PathBuf {
    scratch.join("rehearsed.json")
}

/// For a trial that is cut off. If it takes too long, the process ends.
pub fn save(scratch: &Path) -> io::Result<()> {
    alarm::set(SAVE_SECONDS);
    let present = Rules::read()?;
    // A working node has rules. If none were read, putting that back would leave it with none.
    present.mode().map_or(Ok(()), |_| present.save(&saved(scratch)))
}

/// The loaded rules have the names of the real ones, so kube-proxy's first sync replaces them and leaves no copy.
pub fn preload(scratch: &Path, change: ModeChange) -> io::Result<()> {
    let present = Rules::read()?;
    // Only a gate that was started again in mid-trial finds the new mode's rules, and they are newer than ours.
    if present.serves(change.to) && !present.serves(change.from) {
        return Ok(());
    }
    present.save(&saved(scratch)).unwrap_or_else(say);
    if let (true, Ok(rules)) = (change.needs_preload(), files::read_json::<Rules>(&rehearsed(scratch))) {
        rules.of_mode(change.to).load(&present)?;
        say(format_args!("loaded the {} rules from the rehearsal", change.to));
    }
    set_sources(change.to == ProxyMode::Ipvs)
}

/// The node reaches an address of its own from that same address. Such a connection would die with the ipvs link,
/// so while that link is on its way out, new ones come from one of the node's real addresses.
fn set_sources(link_stays: bool) -> io::Result<()> {
    let Some(link) = Link::named(IPVS_LINK)? else { return Ok(()) };
    let ipv4 = |address| if let IpAddr::V4(address) = address { Some(address) } else { None };
    let node = link::node_addresses()?.into_iter().filter_map(ipv4).find(|address| !address.is_link_local());
    let source = node.filter(|_| !link_stays);
    link.addresses()?.into_iter().filter_map(ipv4).try_for_each(|it| link.set_source(it, source.unwrap_or(it)))
}

/// The old rules come back before the trial's go, so that traffic always has some.
pub fn restore(scratch: &Path, cut_off: bool) -> io::Result<()> {
    let Ok(before) = files::read_json::<Rules>(&saved(scratch)) else {
        say("no rules were saved before the switch, so those of the trial stay");
        return Ok(());
    };
    let (present, was_ipvs) = (Rules::read()?, before.mode() == Some(ProxyMode::Ipvs));
    // The kernel drops an address's route with the address only if the route is as it made it.
    let loaded = set_sources(true).and(before.load(&present)).and(set_sources(was_ipvs));
    // Rules that cut the node off are worse than none.
    if loaded.is_ok() || cut_off {
        let extra = present.without(&before);
        if !cut_off && !was_ipvs {
            drain(&extra, BootTime::now() + LAST_REQUESTS)?;
        }
        extra.delete()?;
    }
    loaded.inspect(|()| say("put back the rules from before the switch"))
}

/// Says what it did, if anything.
pub fn sweep(order: &Sweep, draining_mark: &Path) -> io::Result<String> {
    let mut first_synced = None;
    let mut extra = loop {
        let present = Rules::read()?;
        // A fallback may not have synced yet, and until then any rules are better than none.
        if present.serves(order.keep) {
            let waited = BootTime::now().since(*first_synced.get_or_insert_with(BootTime::now));
            if !present.awaits_sync(order.keep) || waited > OTHER_FAMILY_WITHIN {
                break leftovers(&present, order.keep);
            }
        }
        thread::sleep(FIRST_SYNC_INTERVAL);
    };
    let mut cut = 0;
    if extra.established()? > 0 {
        files::write(draining_mark, b"", files::PRIVATE).unwrap_or_else(say);
        cut = drain(&extra, order.drain_until)?;
        extra = leftovers(&Rules::read()?, order.keep);
    }
    extra.delete()?;
    Ok(match (extra.describe().join(", "), cut) {
        (removed, _) if removed.is_empty() => removed,
        (removed, 0) => format!("removed {removed}"),
        (removed, cut) => format!("removed {removed}; connections that outlasted the drain and were cut: {cut}"),
    })
}

/// Answers the agent's request, which names the mode that runs.
pub fn inspect(mode: ProxyMode, answer: &Path) -> io::Result<()> {
    files::write_json(answer, &leftovers(&Rules::read()?, mode).describe())
}

fn leftovers(present: &Rules, mode: ProxyMode) -> Rules {
    present.without(&present.of_mode(mode))
}

/// Returns how many connections are left.
fn drain(rules: &Rules, until: BootTime) -> io::Result<usize> {
    loop {
        let look = BootTime::now();
        let established = rules.established()?;
        if established == 0 || BootTime::now() >= until {
            return Ok(established);
        }
        // A busy node's table takes seconds to read.
        thread::sleep(DRAIN_INTERVAL.max(BootTime::now().since(look) * 10).min(until.since(look)));
    }
}

/// A `PATH` that keeps a kube-proxy in nftables mode from flushing ipvs as it starts. From
/// 1.34 it leaves ipvs alone if `modprobe` fails, and the gate fails when it is called by that name.
pub fn path_that_spares_ipvs(scratch: &Path) -> io::Result<OsString> {
    let folder = scratch.join("bin");
    files::remove(&folder)?;
    fs::create_dir_all(&folder)?;
    std::os::unix::fs::symlink(env::current_exe()?, folder.join("modprobe"))?;
    Ok([folder.into(), env::var_os("PATH").unwrap_or_default()].join(":".as_ref()))
}

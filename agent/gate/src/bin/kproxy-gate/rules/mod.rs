//! Everything that kube-proxy keeps in the kernel, in any mode, as a value: read, loaded and deleted.

mod ipset;
mod iptables;
mod ipvs;
pub mod link;
mod netlink;
mod nftables;
pub mod tool;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::Path,
};

use kproxy_gate::{ProxyMode, files};
use serde::{Deserialize, Serialize};

pub use self::ipvs::ServiceId;
use self::{
    ipset::Sets,
    iptables::Tables,
    ipvs::{Ipvs, Service},
    link::{IPVS_LINK, Link},
};

/// The iptables program and the nftables family, for IPv4 and IPv6.
const FAMILIES: [(&str, &str); 2] = [("iptables", "ip"), ("ip6tables", "ip6")];
const USUAL_NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    iptables: [Tables; 2],
    /// Each family's table as `nft` lists it, or empty. Its chains have their rules only once it has been saved.
    nftables: [String; 2],
    ipsets: Sets,
    ipvs: Vec<Service>,
    /// `None` if there is no such link.
    ipvs_addresses: Option<BTreeSet<IpAddr>>,
    /// Only ever read.
    pub foreign_ipvs: Vec<ServiceId>,
}

impl Rules {
    /// Of this process's network namespace.
    pub fn read() -> io::Result<Self> {
        let mut rules = Self {
            iptables: FAMILIES.map(|(program, _)| Tables::parse(&tool::list(&format!("{program}-save"), &[]))),
            nftables: FAMILIES.map(|(_, family)| nftables::chains(family)),
            ipsets: Sets::parse(&tool::list("ipset", &["save"])),
            ipvs_addresses: Link::named(IPVS_LINK)?.map(|link| link.addresses()).transpose()?,
            ..Self::default()
        };
        let node = link::node_addresses()?;
        let is_ours = |service: &Service| service.id.address().is_some_and(|it| rules.is_a_service(it, &node));
        let (ours, foreign): (Vec<_>, Vec<_>) = ipvs::services()?.into_iter().partition(is_ours);
        (rules.ipvs, rules.foreign_ipvs) = (ours, foreign.iter().map(|service| service.id).collect());
        Ok(rules)
    }

    /// ipvs does not say whose a service is, but kube-proxy leaves other traces of its own.
    fn is_a_service(&self, address: SocketAddr, node: &[IpAddr]) -> bool {
        let (ip, port) = (address.ip(), address.port());
        // The ipsets are written late in a sync, which may have been cut short.
        let is_node_port =
            self.ipsets.has(&port.to_string()) || self.ipvs_addresses.is_some() && USUAL_NODE_PORTS.contains(&port);
        self.ipvs_addresses.as_ref().is_some_and(|addresses| addresses.contains(&ip))
            || node.contains(&ip) && is_node_port
            || ["tcp", "udp", "sctp"].iter().any(|protocol| self.ipsets.has(&format!("{ip},{protocol}:{port}")))
    }

    /// This may never end while a kube-proxy runs: see [`nftables::table`].
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut whole = self.clone();
        for (table, (_, family)) in whole.nftables.iter_mut().zip(FAMILIES).filter(|(table, _)| !table.is_empty()) {
            *table = nftables::table(family)?;
        }
        files::write(path, &serde_json::to_vec(&whole)?, files::PRIVATE)
    }

    /// Whether this mode's rules are hooked in.
    pub fn serves(&self, mode: ProxyMode) -> bool {
        match mode {
            ProxyMode::Nftables => self.nftables.iter().any(|table| table.contains(" hook ")),
            ProxyMode::Iptables | ProxyMode::Ipvs => self.iptables.iter().any(|tables| tables.serves(mode)),
        }
    }

    /// The one that new connections go through.
    pub fn mode(&self) -> Option<ProxyMode> {
        [ProxyMode::Nftables, ProxyMode::Iptables, ProxyMode::Ipvs].into_iter().find(|mode| self.serves(*mode))
    }

    /// Whether some IP family's traffic still enters the chains of another mode that shares them with `mode`.
    pub fn awaits_sync(&self, mode: ProxyMode) -> bool {
        match mode {
            ProxyMode::Iptables => self.serves(ProxyMode::Ipvs),
            ProxyMode::Ipvs => self.serves(ProxyMode::Iptables),
            ProxyMode::Nftables => false,
        }
    }

    pub fn of_mode(&self, mode: ProxyMode) -> Self {
        let iptables = self.iptables.each_ref().map(|tables| tables.of_mode(mode));
        match mode {
            ProxyMode::Iptables => Self { iptables, ..Self::default() },
            ProxyMode::Ipvs => Self { iptables, nftables: Default::default(), ..self.clone() },
            ProxyMode::Nftables => Self { nftables: self.nftables.clone(), ..Self::default() },
        }
    }

    /// The chains, tables, sets, services and addresses that `kept` has none of.
    pub fn without(&self, kept: &Self) -> Self {
        let kept_services: BTreeSet<_> = kept.ipvs.iter().map(|service| service.id).collect();
        Self {
            iptables: [0, 1].map(|family| self.iptables[family].without(&kept.iptables[family])),
            nftables: [0, 1]
                .map(|it| if kept.nftables[it].is_empty() { self.nftables[it].clone() } else { String::new() }),
            ipsets: self.ipsets.without(&kept.ipsets),
            ipvs: self.ipvs.iter().filter(|service| !kept_services.contains(&service.id)).cloned().collect(),
            ipvs_addresses: self.ipvs_addresses.clone().filter(|_| kept.ipvs_addresses.is_none()),
            foreign_ipvs: Vec::new(),
        }
    }

    /// Such as "12 iptables chains".
    pub fn describe(&self) -> Vec<String> {
        let counts = [
            (self.iptables.iter().map(Tables::chains).sum(), "iptables chain"),
            (self.nftables.iter().filter(|table| !table.is_empty()).count(), "nftables table"),
            (self.ipvs.len(), "ipvs service"),
            (self.ipsets.count(), "ipset"),
        ];
        let counted = counts.into_iter().filter(|(count, _)| *count > 0);
        let counted = counted.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
        counted.chain(self.ipvs_addresses.iter().map(|_| format!("the link {IPVS_LINK}"))).collect()
    }

    /// How many connections these ipvs services carry now.
    pub fn established(&self) -> io::Result<usize> {
        ipvs::established(&self.ipvs.iter().filter_map(|service| service.id.address()).collect())
    }

    /// Puts saved rules in force, over what `present` has of the same name. One part's failure holds up no other.
    pub fn load(&self, present: &Self) -> io::Result<()> {
        let mut results = vec![
            tool::apply("ipset", &["restore"], &self.ipsets.script_to_add(&present.ipsets)),
            self.load_ipvs(present),
            self.load_addresses(present),
        ];
        for (index, (program, family)) in FAMILIES.into_iter().enumerate() {
            results.push(restore(program, &self.iptables[index].script_to_add(&present.iptables[index])));
            results.push(nftables::replace(family, &self.nftables[index], &self.nftables[index]));
        }
        results.into_iter().collect()
    }

    fn load_ipvs(&self, present: &Self) -> io::Result<()> {
        if self.ipvs.is_empty() {
            return Ok(());
        }
        // Without this, which kube-proxy sets too, what ipvs forwards is not masqueraded.
        fs::write("/proc/sys/net/ipv4/vs/conntrack", "1")?;
        let (ipvs, present) = (Ipvs::open()?, BTreeMap::from_iter(present.ipvs.iter().map(|it| (it.id, it))));
        self.ipvs.iter().try_for_each(|service| ipvs.put(service, present.get(&service.id).copied()))
    }

    fn load_addresses(&self, present: &Self) -> io::Result<()> {
        let Some(wanted) = &self.ipvs_addresses else { return Ok(()) };
        let (link, present) = (Link::ensure_dummy(IPVS_LINK)?, present.ipvs_addresses.clone().unwrap_or_default());
        present.difference(wanted).try_for_each(|address| link.delete_address(*address))?;
        wanted.difference(&present).try_for_each(|address| link.add_address(*address))
    }

    /// The ipsets go last: rules refer to them, and they tell whose the ipvs services are if this is cut short.
    pub fn delete(&self) -> io::Result<()> {
        let mut results = Vec::new();
        if !self.ipvs.is_empty() {
            results.push(Ipvs::open().and_then(|ipvs| self.ipvs.iter().try_for_each(|service| ipvs.delete(service))));
        }
        if self.ipvs_addresses.is_some() {
            results.push(Link::named(IPVS_LINK).and_then(|link| link.map_or(Ok(()), Link::delete)));
        }
        for (index, (program, family)) in FAMILIES.into_iter().enumerate() {
            results.push(restore(program, &self.iptables[index].script_to_delete()));
            results.push(nftables::replace(family, &self.nftables[index], ""));
        }
        results.push(tool::apply("ipset", &["restore"], &self.ipsets.script_to_delete()));
        results.into_iter().collect()
    }
}

fn restore(program: &str, script: &str) -> io::Result<()> {
    tool::apply(&format!("{program}-restore"), &["--noflush", "--wait", "20"], script)
}

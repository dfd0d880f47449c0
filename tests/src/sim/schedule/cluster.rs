//! The API server: the overrides, the Leases, and whether it answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kproxy_fleet::{Fleet, Progress, Report};
use kproxy_policy::{ClusterSnapshot, Overrides, files::default_node, names};
use kproxy_reconciler::{NodeInfo, Snapshot};

use crate::sim::node::SimNode;

const VERSION: &str = "v1.34.3";
/// The first three work.
pub const CHANGES: [&str; 12] = [
    "images: {kubeProxy: r.example/proxy:v1.34.0}",
    "{images: {kubeProxy: r.example/private:v1.34.1}, kubeProxy: {config: {mode: ipvs}}}",
    "{images: {kubeProxy: r.example/proxy:v1.34.2}, kubeProxy: {config: {mode: nftables}}}",
    "images: {kubeProxy: r.example/missing:v1.34.3}",
    "images: {kubeProxy: r.example/busybox:v1.34.3}",
    "images: {kubeProxy: r.example/no-iptables:v1.34.3}",
    "kubeProxy: {config: {bindAddressHardFail: true}}",
    "kubeProxy: {config: {clientConnection: {qps: 0.0001}}}",
    "kubeProxy: {config: {mode: nftables, bindAddressHardFail: true, metricsBindAddress: '127.0.0.1:22'}}",
    "kubeProxy: {config: {mode: ipvs}}",
    "images: {kubeProxy: r.example/no-traffic:v1.34.3}",
    CRASHES_LATER,
];
pub const CRASHES_LATER: &str = "images: {kubeProxy: r.example/crashes-later:v1.34.3}";
/// The first works. No change has a verbosity, so no node is ever meant to run one of these.
pub const DEBUGS: [&str; 5] = [
    "kubeProxy: {extraArgs: [--v=5]}",
    "{kubeProxy: {extraArgs: [--v=5]}, images: {kubeProxy: r.example/missing:v1.34.3}}",
    "{kubeProxy: {extraArgs: [--v=5]}, images: {kubeProxy: r.example/no-iptables:v1.34.3}}",
    "{kubeProxy: {extraArgs: [--v=5]}, images: {kubeProxy: r.example/no-traffic:v1.34.3}}",
    "{kubeProxy: {extraArgs: [--v=5]}, images: {kubeProxy: r.example/crashes-later:v1.34.3}}",
];
pub const DISABLED: &str = "kubeProxy: {enabled: false}";
pub const BROKEN: &str = "kubeProxy: {enabled: flase}";

/// What operators have written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Documents {
    pub change: &'static str,
    pub paused: bool,
    pub restarts: u32,
}

#[derive(Default)]
pub struct Cluster {
    /// Since the schedule began.
    pub now: Duration,
    pub is_down: bool,
    pub budget: usize,
    /// The last state of the overrides that worked and reached every node.
    pub ran_well: Overrides,
    pub documents: Documents,
    pub edited_at: Duration,
    pub overrides: Overrides,
    pub fleet: Fleet,
    pub writes: u64,
    /// When each halted target was first in the ledger.
    pub halted_at: BTreeMap<String, Duration>,
}

impl Cluster {
    pub fn edit(&mut self, edit: impl FnOnce(&mut Documents)) {
        edit(&mut self.documents);
        let Documents { change, paused, restarts } = self.documents;
        let stamp = if restarts > 0 { format!(", restartedAt: 's{restarts}'") } else { String::new() };
        let times = "trialTimeout: 40s, soak: 4s, canarySoak: 6s, drainTimeout: 200s";
        let rollout = format!("rollout: {{{times}, maxUnavailable: {}, paused: {paused}{stamp}}}", self.budget);
        // A mode that nothing states would not be followed.
        let mode = "{priority: -1, kubeProxy: {config: {mode: iptables}}}";
        let keys = [("change", change), ("mode", mode), ("rollout", &rollout)];
        self.overrides = Overrides::parse(&keys.map(|(key, text)| (key.into(), text.into())).into());
        self.edited_at = self.now;
    }

    pub fn snapshot(&self, node: &str, machine: &SimNode) -> Arc<Snapshot> {
        let (overrides, server_version) = (self.overrides.clone(), Some(VERSION.into()));
        let mut object = default_node(Some(VERSION));
        (object["metadata"]["name"], object["metadata"]["uid"]) = (node.into(), node.into());
        if machine.has_slots_label {
            object["metadata"]["labels"][names::LAUNCHER_LABEL] = names::SLOTS.into();
        }
        let cluster = ClusterSnapshot { overrides, server_version, ..ClusterSnapshot::default() };
        Arc::new(Snapshot {
            cluster,
            node: NodeInfo { slots_pod: machine.slots_pod.clone(), ..NodeInfo::from_object(&object) },
        })
    }

    /// Counts a write of a Lease, and returns its new version.
    pub fn write(&mut self) -> String {
        self.writes += 1;
        let halts = &self.fleet.ledger.halts;
        self.halted_at.retain(|target, _| halts.iter().any(|halt| halt.target == *target));
        for halt in halts {
            self.halted_at.entry(halt.target.clone()).or_insert(self.now);
        }
        self.writes.to_string()
    }

    /// What the webhook's pod does.
    pub fn keep_history(&mut self) {
        let is_there =
            |report: &Report| report.overrides == self.overrides.digest() && report.desired().1 == &Progress::Done;
        if CHANGES[..3].contains(&self.documents.change)
            && self.fleet.leases.values().all(|lease| is_there(&lease.report))
        {
            self.ran_well = self.overrides.clone();
        }
    }

    /// `kproxyctl rollout retry`.
    pub fn retry(&mut self) {
        self.fleet.ledger.halts.clear();
        self.fleet.ledger.retry = self.write();
        for lease in self.fleet.leases.values_mut() {
            lease.grant = lease.with_halts(&self.fleet.ledger, lease.grant.clone());
        }
    }
}

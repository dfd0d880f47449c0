//! A node in memory. Its disk, kubelet and processes are models; its gates run the real [`kproxy_gate::Supervisor`]
//! on the real record.

mod disk;
mod gate;
mod invariants;
pub mod schedule;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kproxy_gate::{BootTime, Job, Moment, PodId, Record};
use kproxy_node::{Files, Journal, PullFailure, Sample, ScrapeOrder, Target, local_flag::LocalFlag};
use kproxy_policy::Revision;

use self::gate::Gate;

/// How a revision's kube-proxy behaves. The settings that cause each are those that do so on a real node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    Works,
    /// An image with `missing` in its name.
    Missing,
    /// An image with `busybox` in its name.
    FailsCheck,
    /// `bindAddressHardFail: true`.
    Crashes,
    /// A tiny `clientConnection.qps`.
    NeverSyncs,
    /// An image with `no-iptables` in its name.
    FailsWrites,
}

impl Behaviour {
    pub fn of(revision: &Revision) -> Self {
        match &revision.image {
            image if image.contains("missing") => Self::Missing,
            image if image.contains("busybox") => Self::FailsCheck,
            image if image.contains("no-iptables") => Self::FailsWrites,
            _ if revision.config["bindAddressHardFail"] == true => Self::Crashes,
            _ if revision.config["clientConnection"]["qps"].as_f64().is_some_and(|qps| qps > 0.0 && qps < 0.01) => {
                Self::NeverSyncs
            }
            _ => Self::Works,
        }
    }
}

/// A fault put in on purpose, to show that the invariants can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    LockExcludesNobody,
    GatesIgnoreDeadline,
    EveryCheckPasses,
    EveryProcessSyncs,
    EveryPodFits,
}

#[derive(Clone)]
pub struct Folder {
    pub target: Option<Target>,
    pub files: Files,
    pub confirmed: bool,
}

#[derive(Default)]
pub struct SimNode {
    pub now: Moment,
    pub api_down: bool,
    /// Someone else's kube-proxy runs.
    pub foreign: bool,
    /// There is room for only one pod of ours.
    pub full: bool,
    pub read_only: bool,
    /// The agent dies when it has made this many more writes.
    pub writes_left: Option<u32>,
    pub sabotage: Option<Sabotage>,
    /// From a kube-proxy's start to its first sync.
    pub sync_takes: Duration,

    pub record: Option<Record>,
    pub journal: Option<Result<Journal, String>>,
    pub folders: BTreeMap<PodId, Folder>,
    pub manifests: BTreeSet<PodId>,
    pub flag: Option<LocalFlag>,
    pub images: BTreeSet<String>,

    gates: BTreeMap<PodId, Gate>,
    lock: Option<PodId>,
    /// Of kube-proxy, in any pod.
    pub starts: u32,
    pub writes: u64,
    /// Broken invariants.
    pub violations: Vec<String>,
    /// Since when a lapsed trial has gone on beside a live fallback.
    overstaying_since: Option<BootTime>,
}

impl SimNode {
    /// Lets the kubelet and each gate act once, unless it `is_late`. Says whether anything happened.
    pub fn tick(&mut self, mut is_late: impl FnMut() -> bool) -> bool {
        let mut happened = false;
        let pods: BTreeSet<_> = self.manifests.iter().chain(self.gates.keys()).cloned().collect();
        for pod in pods {
            happened |= !is_late() && self.kubelet(&pod);
            happened |= !is_late() && self.run_gate(&pod);
            self.check_running();
        }
        happened
    }

    fn kubelet(&mut self, pod: &PodId) -> bool {
        let revision = self.folders.get(pod).and_then(|folder| Some(&folder.target.as_ref()?.revision));
        let can_pull = |it: &Revision| Behaviour::of(it) != Behaviour::Missing && !it.image.contains("private");
        match (self.gates.get_mut(pod), self.manifests.contains(pod)) {
            (Some(gate), false) => gate.terminate(),
            (None, true) if revision.is_some_and(|it| can_pull(it) || self.images.contains(&it.image)) => {
                let record = Record::assumed_by(pod, self.folders[pod].confirmed);
                let gate = revision.map(|revision| Gate::new(revision.clone(), record, self.now.time));
                self.gates.extend(gate.map(|gate| (pod.clone(), gate)));
                true
            }
            _ => false,
        }
    }

    /// The pods whose kube-proxy runs. More than one is a violation.
    pub fn serving(&self) -> impl Iterator<Item = (&PodId, &Revision)> {
        self.gates.iter().filter(|(_, gate)| gate.runs(Job::Serve)).map(|(pod, gate)| (pod, &*gate.revision))
    }

    /// Whether a kube-proxy of ours keeps the rules up to date.
    pub fn is_served(&self) -> bool {
        self.gates.values().any(Gate::works)
    }

    /// Whether time alone will make something happen.
    pub fn is_busy(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.trial.is_some()) || self.gates.values().any(Gate::is_busy)
    }

    pub fn pull(&mut self, image: &str) -> Result<(), PullFailure> {
        if Behaviour::of(&Revision { image: image.into(), ..Revision::default() }) == Behaviour::Missing {
            return Err(PullFailure { cause: format!("cannot pull {image}: no such image"), missing: true });
        }
        self.images.insert(image.into());
        Ok(())
    }

    pub fn scrape(&self, order: &ScrapeOrder) -> Option<Sample> {
        self.gates.get(&order.pod)?.sample(order.started, self.sabotage)
    }

    pub fn kill_proxy(&mut self) {
        self.gates.values_mut().for_each(Gate::kill_child);
    }

    pub fn freeze_proxy(&mut self) {
        self.gates.values_mut().for_each(Gate::freeze_child);
    }

    /// Ends a pod's container, with everything in it.
    pub fn kill_gate(&mut self, pod: &PodId) {
        self.gates.remove(pod);
        self.lock.take_if(|holder| holder == pod);
    }

    pub fn reboot(&mut self) {
        self.now = Moment { boot: format!("{}'", self.now.boot), time: BootTime(10_000) };
        (self.gates, self.lock, self.overstaying_since) = Default::default();
    }
}

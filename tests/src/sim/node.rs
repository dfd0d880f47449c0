//! A node in memory. Its disk, kubelet and processes are models; its gates run the real [`kproxy_gate::Supervisor`]
//! on the real record.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kproxy_gate::{BootTime, Job, Moment, Orders, PodId, Record, slot::Slot};
use kproxy_policy::Revision;
use kproxy_reconciler::{
    Foreign, Integrity, Journal, LocalFlag, ProxyProcess, PullFailure, Sample, Scan, SlotsPod, Target,
};

use super::{
    gate::Gate,
    kernel::Kernel,
    model::{Behaviour, Sabotage},
};

#[derive(Clone, Default)]
pub struct Folder {
    pub target: Option<Target>,
    pub files: Integrity,
    pub confirmed: bool,
}

#[derive(Default)]
pub struct SimNode {
    pub now: Moment,
    pub api_down: bool,
    /// Someone else's kube-proxy runs.
    pub foreign: bool,
    /// That one has yet to write its rules.
    pub foreign_is_starting: bool,
    /// Those of its interfaces.
    pub addresses: Vec<std::net::IpAddr>,
    /// There is room for only one pod of ours.
    pub full: bool,
    /// There is no memory for a rehearsal.
    pub short_of_memory: bool,
    pub read_only: bool,
    pub unreadable: bool,
    /// The agent dies when it has made this many more writes.
    pub writes_left: Option<u32>,
    pub sabotage: Option<Sabotage>,
    /// From a kube-proxy's start to its first sync.
    pub sync_takes: Duration,

    pub record: Option<Record>,
    pub journal: Option<Result<Journal, String>>,
    pub folders: BTreeMap<PodId, Folder>,
    /// What has been launched, either way.
    pub manifests: BTreeSet<PodId>,
    /// Which of those are in slots.
    pub slots: BTreeMap<PodId, Slot>,
    pub slots_pod: Option<SlotsPod>,
    pub has_slots_label: bool,
    /// The kubelet reads no static pod folder.
    pub no_static_pods: bool,
    /// It lets no static pod use a private image.
    pub verifies_images: bool,
    pub flag: Option<LocalFlag>,
    pub images: BTreeSet<String>,
    pub has_rules: bool,
    pub kernel: Kernel,

    pub(super) gates: BTreeMap<PodId, Gate>,
    /// The pods that have had a gate in this boot.
    pub(super) started: BTreeSet<PodId>,
    pub(super) lock: Option<PodId>,
    /// Of kube-proxy, in any pod.
    pub starts: u32,
    pub writes: u64,
    /// Some pod, since the node was last yielded or disabled.
    pub has_confirmed: bool,
    /// Broken invariants.
    pub violations: Vec<String>,
    /// Since when a lapsed trial has gone on beside a live fallback.
    pub(super) overstaying_since: Option<BootTime>,
}

impl SimNode {
    /// Lets the kubelet and each gate act once, unless it `is_late`. Says whether anything happened.
    pub fn tick(&mut self, mut is_late: impl FnMut() -> bool) -> bool {
        let mut happened = !is_late() && self.run_daemon_set();
        let pods: BTreeSet<_> = self.manifests.iter().chain(self.gates.keys()).cloned().collect();
        for pod in pods {
            happened |= !is_late() && self.kubelet(&pod);
            happened |= !is_late() && self.run_gate(&pod);
            self.check_running();
        }
        self.has_rules |= self.is_served();
        happened
    }

    fn kubelet(&mut self, pod: &PodId) -> bool {
        let revision = self.folders.get(pod).and_then(|folder| Some(&folder.target.as_ref()?.revision));
        let can_pull = |it: &Revision| Behaviour::of(it) != Behaviour::Missing && !it.image.contains("private");
        let is_wanted = self.manifests.contains(pod) && self.has_container_for(pod);
        match (self.gates.get_mut(pod), is_wanted) {
            (Some(gate), false) => gate.terminate(),
            (None, true) if revision.is_some_and(|it| can_pull(it) || self.images.contains(&it.image)) => {
                let record = Record::assumed_by(pod, self.folders[pod].confirmed);
                let gate = revision.map(|revision| Gate::new(revision.clone(), record, self.now.time));
                self.gates.extend(gate.map(|gate| (pod.clone(), gate)));
                self.started.insert(pod.clone());
                true
            }
            _ => false,
        }
    }

    /// One wake-up of a gate. Says whether anything happened.
    fn run_gate(&mut self, pod: &PodId) -> bool {
        let Some(mut gate) = self.gates.remove(pod) else { return false };
        let happened = gate.run_child(self) | gate.run_sweep(self);
        if gate.wants_lock && (self.lock.is_none() || self.sabotage == Some(Sabotage::LockExcludesNobody)) {
            (self.lock, gate.wants_lock) = (Some(pod.clone()), false);
            gate.supervisor.locked();
        }
        if let Some(record) = &self.record {
            gate.supervisor.count_restarts(record.restarts);
            gate.record.clone_from(record);
        }
        let fallback_lives = gate.record.settled.as_ref().is_some_and(|it| it == pod || self.gates.contains_key(it));
        let stopped_clock = Moment { time: BootTime::default(), ..self.now.clone() };
        let clock = if self.sabotage == Some(Sabotage::GatesIgnoreDeadline) { &stopped_clock } else { &self.now };
        let orders = Orders::of(pod, &gate.record, clock, fallback_lives);
        let starts = gate.report.starts;
        let Some(moves) = gate.act(pod, orders, self) else { return true };
        self.starts += (gate.report.starts - starts) as u32;
        self.gates.insert(pod.clone(), gate);
        happened || moves > 0
    }

    /// The pods whose kube-proxy runs. More than one is a violation.
    pub fn serving(&self) -> impl Iterator<Item = (&PodId, &Revision)> {
        self.gates.iter().filter(|(_, gate)| gate.runs(Job::Serve)).map(|(pod, gate)| (pod, &*gate.revision))
    }

    /// Whether a kube-proxy of ours keeps the rules up to date.
    pub fn is_served(&self) -> bool {
        self.gates.values().any(Gate::works)
    }

    fn serves_with(&self, behaviour: Behaviour) -> bool {
        self.gates.values().any(|gate| gate.has_written_rules() && Behaviour::of(&gate.revision) == behaviour)
    }

    pub fn is_cut_off(&self) -> bool {
        self.serves_with(Behaviour::CutsOff)
    }

    /// Rules stand when their kube-proxy has gone, until the node reboots.
    pub fn passes_traffic(&self) -> bool {
        self.has_rules && !self.api_down && !self.serves_with(Behaviour::DropsTraffic)
    }

    /// Whether time alone will make something happen.
    pub fn is_busy(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.trial.is_some() || record.sweep.is_some())
            || self.gates.values().any(Gate::is_busy)
    }

    pub fn pull(&mut self, image: &str) -> Result<(), PullFailure> {
        if Behaviour::of(&Revision { image: image.into(), ..Revision::default() }) == Behaviour::Missing {
            return Err(PullFailure { cause: format!("cannot pull {image}: no such image"), missing: true });
        }
        self.images.insert(image.into());
        Ok(())
    }

    pub fn scrape(&self, process: &ProxyProcess) -> Option<Sample> {
        self.gates.get(&process.pod)?.sample(process.started, self.sabotage)
    }

    pub fn scan(&self) -> Scan {
        let our_pid = self.serving().next().map(|_| 1000 + self.starts);
        Scan {
            our_pid,
            foreign: self.foreign.then_some(Foreign::Process(999)),
            addresses: self.addresses.clone(),
            ..Scan::default()
        }
    }

    pub fn collect_images(&mut self) {
        self.images.retain(|image| self.gates.values().any(|gate| gate.revision.image == *image));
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
        self.kernel.gap_is_excused = true;
        self.lock.take_if(|holder| holder == pod);
    }

    pub fn reboot(&mut self) {
        self.now = Moment { boot: format!("{}'", self.now.boot), time: BootTime(10_000) };
        self.kernel.modes.clear();
        (self.gates, self.started, self.lock, self.overstaying_since, self.has_rules) = Default::default();
    }
}

//! Everything that the next step depends on, besides what is desired and what the journal holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kproxy_gate::{BootTime, Moment, PodId, Report, Trial, slot::Slot};
use kproxy_policy::{Halt, Overrides};

use crate::{
    attempt::{Attempt, Backoff},
    cluster::Link,
    crashes::Crashes,
    effect::Pull,
    files::{Integrity, NodeFiles, Pod},
    probe::{Answer, Probes},
    proof::{Health, NextSync, Proof},
    scan::Scans,
    target::Target,
};

/// An answer of the API server's that is older than this says nothing about now.
const ANSWER_LASTS: Duration = Duration::from_secs(2);
/// Longer than any call to the API server, or the two could take turns at being out of date.
const SYNC_LASTS: Duration = Duration::from_secs(20);
/// A restart, or catching up after an outage of the API server, is no reason to jump the queue.
const BROKEN_AFTER: Duration = Duration::from_secs(120);
const POD_STARTS_WITHIN: Duration = Duration::from_secs(180);
/// Longer than the kubelet's first two backoffs. A pod that it has evicted, or no longer admits, never returns.
const POD_RESTARTS_WITHIN: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub now: BootTime,
    pub files: NodeFiles,
    /// Up while the watches are, unless the last probe found the API server unreachable.
    pub link: Link,
    pub probes: Probes,
    /// When kube-proxy's token was written, if it has a good one.
    pub token_since: Option<BootTime>,
    pub scans: Scans,
    /// Since when the files have been read without a long break.
    pub awake_since: BootTime,
    /// About the process that runs now, if one does.
    pub proof: Option<Proof>,
    /// One of our kube-proxies was seen to sync, and nothing has cleared its rules since.
    pub has_rules: bool,
    /// Since when the serving pod has had no working kube-proxy.
    pub troubled_since: Option<BootTime>,
    /// Launched pods whose gate does not live.
    pub gateless_since: BTreeMap<PodId, BootTime>,
    pub pull: Option<Attempt<Pull, Result<(), PullFailure>>>,
    pub count: Option<Attempt<PodId, Result<Capacity, String>>>,
    pub fleet_read: Option<Attempt<(), Result<FleetRecord, String>>>,
    /// Images that did not start while the node had no working kube-proxy.
    pub unstartable: BTreeSet<String>,
    /// While edits keep coming, no pod is made for any of them.
    pub debounce_until: BootTime,
    pub interruption: Option<Interruption>,
    pub heals: Backoff,
    /// When kube-proxy was last restarted, and for which trouble.
    pub healed: Option<(BootTime, Health)>,
    pub crashes: Crashes,
    /// The key of a target that an operator wants tried on this very node, whatever the fleet says of it.
    pub forced: Option<String>,
}

/// Who may use an image that is on the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulled {
    ForAnyPod,
    /// The kubelet starts it only for a pod that names a pull secret.
    NeedsSecret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullFailure {
    pub cause: String,
    /// The registry says that there is no such image, so the kubelet's credentials would not help.
    pub missing: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FleetRecord {
    pub halts: Vec<Halt>,
    /// States of the overrides, newest first. No agent can write them.
    pub ran_well: Vec<Overrides>,
}

/// Where a new pod fits without the kubelet evicting anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    Beside,
    InPlace,
    Nowhere,
}

/// A try at a target that came to nothing, through no known fault of the target's.
#[derive(Clone, Debug)]
pub struct Interruption {
    pub target: String,
    pub cause: String,
    pub retry: Backoff,
}

impl Observed {
    pub fn moment(&self) -> Moment {
        Moment { boot: self.files.boot.clone(), time: self.now }
    }

    pub fn gate(&self, pod: &PodId) -> Option<&Report> {
        self.files.pods.get(pod)?.gate.as_ref()
    }

    pub fn pods_in_slots(&self) -> impl Iterator<Item = &Pod> {
        self.files.pods.values().filter(|pod| pod.slot.is_some())
    }

    pub fn slot_of(&self, pod: &PodId) -> Option<Slot> {
        self.files.pods.get(pod)?.slot
    }

    pub fn target_of(&self, pod: &PodId) -> Option<&Target> {
        self.files.pods.get(pod)?.target.as_ref()
    }

    /// The pod whose kube-proxy runs, and since when.
    pub fn running(&self) -> Option<(&PodId, BootTime)> {
        let started = self.files.pods.keys().filter_map(|pod| Some((pod, self.gate(pod)?.running_since?)));
        // Reports trail the lock, so for a moment two may claim it.
        started.max_by_key(|(_, since)| *since)
    }

    /// The pod that the record names outside a trial.
    pub fn settled(&self) -> Option<(&PodId, &Pod)> {
        self.files.pods.get_key_value(self.files.record.as_ref()?.settled.as_ref()?)
    }

    /// What the settled pod runs, if it has proved itself. Under a debug override, what that was laid over.
    pub fn confirmed(&self) -> Option<&Target> {
        self.before_debug().or(self.settled()).filter(|(_, pod)| pod.confirmed)?.1.target.as_ref()
    }

    /// What the settled pod runs, if that is a debug override.
    pub fn settled_debug(&self) -> Option<&Target> {
        self.settled()?.1.target.as_ref().filter(|target| target.is_debug)
    }

    /// The pod that stays parked while a debug pod is settled, so that going back needs no API server.
    pub fn before_debug(&self) -> Option<(&PodId, &Pod)> {
        self.settled_debug()?;
        let is_sound = |pod: &Pod| pod.confirmed && pod.files != Integrity::Edited;
        let own = self.files.pods.iter().filter(|(_, pod)| pod.target.as_ref().is_some_and(|it| !it.is_debug));
        own.filter(|(_, pod)| is_sound(pod)).max_by_key(|(id, _)| id.serial())
    }

    /// The pod whose kube-proxy runs, or else should.
    pub fn serving(&self) -> Option<(&PodId, &Pod)> {
        let named = || {
            let record = self.files.record.as_ref()?;
            record.who_runs(&self.moment(), record.settled.as_ref().is_some_and(|pod| self.gate(pod).is_some()))
        };
        self.files.pods.get_key_value(self.running().map(|(pod, _)| pod).or_else(named)?)
    }

    /// The pod whose kube-proxy runs, or is between a crash and its next start.
    pub fn running_or_crashed(&self) -> Option<(&PodId, &Pod)> {
        let has_crashed = |pod: &Pod| pod.gate.as_ref().map_or(self.crashes.has_exited(), |gate| gate.crashes > 0);
        self.serving().filter(|(_, pod)| self.running().is_some() || has_crashed(pod))
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.files.record.as_ref()?.trial.as_ref()
    }

    pub fn foreign_runs(&self) -> bool {
        self.scans.last.foreign.is_some()
    }

    /// Whether the last scan began after our kube-proxy was known to run.
    pub fn scan_is_current(&self) -> bool {
        self.scans.at.is_some_and(|at| self.proof.as_ref().is_none_or(|proof| proof.watched_since() <= at))
    }

    pub fn health(&self) -> Health {
        self.proof.as_ref().map_or(Health::NotRunning, |proof| proof.health(self.now))
    }

    pub fn proof_of(&self, pod: &PodId) -> Option<&Proof> {
        self.proof.as_ref().filter(|proof| proof.pod == *pod)
    }

    /// A kube-proxy that does not work has nothing to finish.
    pub fn next_sync(&self) -> NextSync {
        match self.proof.as_ref().filter(|_| self.health() == Health::Working).map(|proof| proof.next_sync) {
            Some(NextSync::Ended(at)) if self.now.since(at) > SYNC_LASTS => NextSync::Unasked,
            Some(next_sync) => next_sync,
            None => NextSync::Ended(self.now),
        }
    }

    /// For how long the API server has answered since `since` without a break.
    pub fn api_up_for(&self, since: BootTime) -> Duration {
        self.link.up_since().map_or(Duration::ZERO, |up| self.now.since(up.max(since)))
    }

    pub fn api_just_answered(&self) -> bool {
        let has_answered = self.probes.last().is_some_and(|probe| !matches!(probe.api, Answer::Unreachable(_)));
        has_answered && self.now.since(self.probes.ended_at) < ANSWER_LASTS
    }

    /// Whether a switch would put something at stake, so that it must wait for its turn.
    pub fn has_working_proxy(&self) -> bool {
        let Some((_, pod)) = self.settled() else { return false };
        self.troubled_since.is_none_or(|since| pod.confirmed && self.api_up_for(since) < BROKEN_AFTER)
    }

    /// When the kubelet will have had long enough to start the pod, unless it has.
    pub fn start_due(&self, pod: &PodId) -> Option<BootTime> {
        self.gateless_since.get(pod).map(|since| *since + POD_STARTS_WITHIN)
    }

    pub fn will_not_start(&self, pod: &PodId) -> bool {
        self.start_due(pod).is_some_and(|due| self.now >= due)
    }

    /// The kubelet ran it, and has given it up.
    pub fn will_not_restart(&self, id: &PodId) -> bool {
        let since = self.gateless_since.get(id).filter(|_| self.files.pods.get(id).is_some_and(|pod| pod.has_started));
        since.is_some_and(|since| self.now.since(*since) >= POD_RESTARTS_WITHIN)
    }

    /// Takes in a new reading of the files.
    pub fn absorb(&mut self, files: NodeFiles) {
        let now = self.now;
        let gateless = files.pods.iter().filter(|(_, pod)| pod.launched && pod.gate.is_none());
        self.gateless_since =
            gateless.map(|(id, _)| (id.clone(), *self.gateless_since.get(id).unwrap_or(&now))).collect();
        let served_by = self.serving().map(|(pod, _)| pod.clone());
        self.files = files;
        if self.serving().map(|(pod, _)| pod) != served_by.as_ref() {
            self.troubled_since = None;
        }
        let known = self.proof.take();
        self.proof = self.running().map(|(pod, started)| {
            let same = known.filter(|proof| proof.pod == *pod && proof.started == started);
            same.unwrap_or_else(|| Proof::new(pod.clone(), started, now))
        });
        let has_synced = self.proof.as_ref().is_some_and(|proof| proof.first_sync.is_some());
        let keeps_mode = self.trial().is_none_or(|trial| trial.mode_change.is_none());
        self.has_rules = has_synced || self.has_rules && keeps_mode && self.serving().is_some();
        let is_troubled = !matches!(self.health(), Health::Working | Health::Disconnected);
        self.troubled_since = is_troubled.then(|| self.troubled_since.unwrap_or(now));

        match self.settled().map(|(id, pod)| (id.clone(), pod.launched, pod.gate.clone())) {
            Some((id, true, Some(gate))) => self.crashes.follow(&id, &gate, now),
            // Its container ends as it was meant to, as on a full node in each trial.
            Some((_, false, _)) => self.crashes = Crashes::default(),
            _ => {}
        }
        // What kube-proxy does without the API server or a token says nothing of its revision.
        if self.link.up_since().is_none() || self.token_since.is_none() {
            self.crashes.forget();
        }
    }
}

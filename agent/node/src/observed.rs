//! Everything that the next step depends on, besides what is wanted and what the journal holds.

use std::{collections::BTreeMap, time::Duration};

use kproxy_gate::{BootTime, PodId, Report};

use crate::{Health, Pod, Survey, proof::Proof};

/// An answer of the API server's that is older than this says nothing about now.
const ANSWER_LASTS: Duration = Duration::from_secs(2);
/// A restart, or catching up after an outage of the API server, is no reason to jump the queue.
const BROKEN_AFTER: Duration = Duration::from_secs(60);
const POD_STARTS_WITHIN: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub survey: Survey,
    pub outside: Outside,
    /// Since when the keeper has looked without a long break.
    pub awake_since: BootTime,
    /// About the process that runs now, if one does.
    pub proof: Option<Proof>,
    /// Since when the serving pod has had no working kube-proxy.
    pub troubled_since: Option<BootTime>,
    /// Published pods whose gate does not live.
    pub gateless_since: BTreeMap<PodId, BootTime>,
    pub pull: Option<Pull>,
    pub room: Option<RoomCount>,
    pub probing: bool,
    /// While edits keep coming, no pod is made for any of them.
    pub calm_at: BootTime,
    pub setback: Option<Setback>,
    pub heals: Backoff,
    /// The key of a target that an operator wants tried on this very node, whatever the fleet says of it.
    pub insisted: Option<String>,
}

/// What the keeper's caller knows of the world beyond the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outside {
    pub api_up_since: Option<BootTime>,
    pub api_answered: BootTime,
    /// When kube-proxy's token was written, if it has a valid one.
    pub token_since: Option<BootTime>,
    pub foreign_runs: bool,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub image: String,
    pub secrets: Vec<String>,
    pub running: bool,
    /// Of the last attempt that ended.
    pub outcome: Option<Result<(), PullFailure>>,
    pub retry: Backoff,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullFailure {
    pub cause: String,
    /// The registry says that there is no such image, so the kubelet's credentials would not help.
    pub missing: bool,
}

#[derive(Clone, Debug)]
pub struct RoomCount {
    pub pod: PodId,
    pub running: bool,
    pub outcome: Option<Result<Room, String>>,
    pub retry: Backoff,
}

/// Where a new pod fits without the kubelet evicting anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Beside,
    InPlace,
    Nowhere,
}

/// An attempt at a target that came to nothing, through no known fault of the target's.
#[derive(Clone, Debug)]
pub struct Setback {
    pub target: String,
    pub cause: String,
    pub retry: Backoff,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub until: BootTime,
    failures: u32,
}

impl Backoff {
    pub fn fail(&mut self, now: BootTime, first: Duration, longest: Duration) {
        // After a long calm the next trouble is a new one.
        if now.since(self.until) > longest {
            self.failures = 0;
        }
        self.until = now + first.saturating_mul(2u32.saturating_pow(self.failures)).min(longest);
        self.failures = self.failures.saturating_add(1);
    }
}

impl Observed {
    pub fn now(&self) -> BootTime {
        self.survey.now.time
    }

    pub fn gate(&self, pod: &PodId) -> Option<&Report> {
        self.survey.pods.get(pod)?.gate.as_ref()
    }

    /// The pod whose kube-proxy runs, and since when.
    pub fn running(&self) -> Option<(&PodId, BootTime)> {
        let started = self.survey.pods.keys().filter_map(|pod| Some((pod, self.gate(pod)?.running_since?)));
        // Reports trail the lock, so for a moment two may claim it.
        started.max_by_key(|(_, since)| *since)
    }

    /// The pod that the record names outside a trial.
    pub fn settled(&self) -> Option<(&PodId, &Pod)> {
        self.survey.pods.get_key_value(self.survey.record.as_ref()?.settled.as_ref()?)
    }

    /// The pod whose kube-proxy runs, or else should.
    pub fn serving(&self) -> Option<(&PodId, &Pod)> {
        let named = || {
            let record = self.survey.record.as_ref()?;
            record.who_runs(&self.survey.now, record.settled.as_ref().is_some_and(|pod| self.gate(pod).is_some()))
        };
        self.survey.pods.get_key_value(self.running().map(|(pod, _)| pod).or_else(named)?)
    }

    pub fn in_trial(&self) -> bool {
        self.survey.record.as_ref().is_some_and(|record| record.trial.is_some())
    }

    pub fn health(&self) -> Health {
        self.proof.as_ref().map_or(Health::NotRunning, |proof| proof.health(self.now()))
    }

    pub fn proof_of(&self, pod: &PodId) -> Option<&Proof> {
        self.proof.as_ref().filter(|proof| proof.pod == *pod)
    }

    /// For how long the API server has answered since `since` without a break.
    pub fn api_up_for(&self, since: BootTime) -> Duration {
        self.outside.api_up_since.map_or(Duration::ZERO, |up| self.now().since(up.max(since)))
    }

    pub fn api_just_answered(&self) -> bool {
        self.outside.api_up_since.is_some() && self.now().since(self.outside.api_answered) < ANSWER_LASTS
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
        self.start_due(pod).is_some_and(|due| self.now() >= due)
    }
}

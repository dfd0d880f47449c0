//! A trial: how long it may take, and how it ends.

use std::time::Duration;

use kproxy_gate::{PodId, Trial};

use super::{Inputs, Step};
use crate::{
    files::{Integrity, Pod},
    proof::Health,
    reason::Reason,
    spec::Desired,
};

/// Between the last moment for a verdict and the gates' own deadline.
const MARGIN: Duration = Duration::from_secs(15);
/// A trial gets at least this many times what its rehearsal took: it also loads rules, and shares the processor.
const REHEARSALS_IN_A_TRIAL: u32 = 4;
/// On a full node, the time that the kubelet takes over the pods is not the revision's.
const POD_REPLACEMENT: Duration = Duration::from_secs(60);
/// A gate lets go within a second or so, unless it is frozen or its folder was replaced under it.
const HANDOVER_WITHIN: Duration = Duration::from_secs(15);
/// A trial that has not synced by then makes way for a newer target. An earlier one is cheaper to finish.
const SUPERSEDED_AFTER: Duration = Duration::from_secs(20);

impl Inputs<'_> {
    pub(super) fn trial_of(self, pod: &PodId, in_place: bool) -> Trial {
        let measured = self.measured_start(pod).unwrap_or_default().saturating_mul(REHEARSALS_IN_A_TRIAL);
        let timeout = self.spec.rollout.trial_timeout.max(measured);
        let sync_by = self.now + timeout + if in_place { POD_REPLACEMENT } else { Duration::ZERO };
        let deadline = sync_by + self.spec.rollout.soak + MARGIN;
        Trial {
            boot: self.observed.files.boot.clone(),
            began: self.now,
            sync_by,
            deadline,
            in_place,
            mode_change: self.mode_change(pod),
            ..Trial::of(pod.clone())
        }
    }

    pub(super) fn judge(self, trial: &Trial) -> Step {
        if matches!(self.spec.desired, Desired::Yielded { .. }) {
            return Step::Stop { cleanup: false };
        }
        let pod = self.observed.files.pods.get(&trial.pod);
        let target = pod.and_then(|pod| pod.target.as_ref());
        let rejected = target.is_some_and(|target| self.is_ruled_out(target));
        match pod {
            _ if trial.is_closed() => self.go_back(trial),
            _ if rejected => Step::Close { interruption: None },
            Some(pod) if !trial.is_open(&self.observed.moment()) => self.lapsed(trial, pod),
            Some(pod) if target.is_some() && pod.files != Integrity::Edited => self.watch(trial, pod),
            _ => interrupted("the new pod's files were changed during its trial"),
        }
    }

    /// No verdict came in time, as the agent was away or the node rebooted.
    fn lapsed(self, trial: &Trial, pod: &Pod) -> Step {
        let runs = pod.gate.as_ref().is_some_and(|gate| gate.running_since.is_some());
        let has_no_fallback =
            self.record.settled.as_ref().is_none_or(|fallback| self.observed.gate(fallback).is_none());
        if runs && has_no_fallback && !trial.in_place {
            Step::Begin(self.trial_of(&trial.pod, false))
        } else {
            interrupted("the agent was away, or the node rebooted, during the trial")
        }
    }

    fn go_back(self, trial: &Trial) -> Step {
        match self.observed.settled() {
            Some((fallback, pod)) if pod.files == Integrity::Lost => Step::Restore(fallback.clone()),
            Some((fallback, pod)) if !pod.launched && pod.target.is_some() => {
                Step::Swap { out: trial.pod.clone(), into: fallback.clone() }
            }
            _ if self.is_restoring(trial) => Step::Wait(Reason::Restoring),
            _ => Step::Settle,
        }
    }

    fn watch(self, trial: &Trial, pod: &Pod) -> Step {
        let id = &trial.pod;
        if pod.files == Integrity::Lost {
            return Step::Restore(id.clone());
        }
        match (&self.record.settled, pod.launched) {
            (Some(fallback), false) if trial.in_place => return Step::Swap { out: fallback.clone(), into: id.clone() },
            (_, false) => return Step::Launch(id.clone()),
            (_, true) if !trial.in_place && pod.gate.as_ref().is_none_or(|gate| gate.since > trial.began) => {
                return interrupted("the new pod's container ended during its trial");
            }
            (_, true) => {}
        }
        let soak = trial.deadline.since(trial.sync_by).saturating_sub(MARGIN);
        let proof = self.observed.proof_of(id);
        let health = proof.map_or(Health::NotRunning, |proof| proof.health(self.now));
        let synced = proof.is_some_and(|proof| proof.first_sync.is_some());
        let crash = pod.gate.as_ref().and_then(|gate| gate.last_crash.as_ref()).filter(|crash| crash.at >= trial.began);
        let waiting = self.unproven(id);

        if let Some(crash) = crash {
            self.blame(trial, health, format!("kube-proxy {} during its trial", crash.how))
        } else if health == Health::Failing {
            Step::Reject { pod: id.clone(), cause: format!("kube-proxy {}", health.describe()), trial: true }
        } else if self.record.settled.is_some() && proof.is_some_and(|proof| self.is_cut_off(proof)) {
            interrupted("the node lost the API server after the switch")
        } else if proof.is_some_and(|proof| self.has_lost_service(proof)) {
            self.blame(
                trial,
                health,
                "traffic to the `kubernetes` Service passed before the switch, and not after it".into(),
            )
        } else if let Some(step) = proof.and_then(|proof| self.confirm_on_evidence(id, proof, soak)) {
            step
        } else if !synced && self.now >= trial.sync_by {
            let timeout = trial.sync_by.since(trial.began).as_secs();
            match health {
                Health::NotRunning if !trial.in_place => interrupted("the old kube-proxy did not make way"),
                _ => self.blame(trial, health, format!("kube-proxy did not sync within {timeout}s")),
            }
        } else if self.now >= trial.sync_by + soak + MARGIN / 2 {
            self.blame(trial, health, "kube-proxy did not stay healthy for `rollout.soak`".into())
        } else if !synced && self.now.since(trial.began) > SUPERSEDED_AFTER && self.is_superseded(pod) {
            Step::Close { interruption: None }
        } else {
            let withdraw = self.deaf_fallback(trial).map(Step::Withdraw);
            withdraw.or_else(|| self.keep_image(pod)).unwrap_or(Step::Wait(waiting))
        }
    }

    /// Rejects the revision, unless the trouble may have been the API server's or the token's.
    fn blame(self, trial: &Trial, health: Health, cause: String) -> Step {
        if self.observed.link.up_since().is_none_or(|since| since.max(self.observed.awake_since) > trial.began) {
            interrupted(&format!("{cause}, but the API server or the agent was away meanwhile"))
        } else if health == Health::Refused || self.observed.token_since.is_none() {
            interrupted(&format!("kube-proxy {}", Health::Refused.describe()))
        } else {
            self.if_api_answers(Step::Reject { pod: trial.pod.clone(), cause, trial: true }, Reason::Switching)
        }
    }

    fn is_superseded(self, pod: &Pod) -> bool {
        let is_repair = self.observed.settled().is_some_and(|(_, settled)| settled.target == pod.target);
        !is_repair && self.target().zip(pod.target.as_ref()).is_some_and(|(target, tried)| !target.is_met_by(tried))
    }

    /// A fallback that does not heed the record. The kubelet can still stop it.
    fn deaf_fallback(self, trial: &Trial) -> Option<PodId> {
        let (id, pod) = self.observed.settled()?;
        let still_runs = self.observed.running().is_some_and(|(running, since)| running == id && since <= trial.began);
        (still_runs && pod.launched && self.now.since(trial.began) > HANDOVER_WITHIN).then(|| id.clone())
    }
}

fn interrupted(cause: &str) -> Step {
    Step::Close { interruption: Some(cause.into()) }
}

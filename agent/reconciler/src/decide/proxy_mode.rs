//! A change of proxy mode. The gates load, restore and sweep the rules; this says when.

use std::time::Duration;

use kproxy_gate::{ModeChange, PodId, ProxyMode, Sweep, Swept, Trial};

use super::{Inputs, Step};
use crate::reason::Reason;

/// Beyond the drain, for a gate to read the rules and delete some.
const SWEEP_MARGIN: Duration = Duration::from_secs(120);
/// Beyond a trial's time to sync. Only a gate that is frozen takes so long to put the rules back.
const RESTORE_WITHIN: Duration = Duration::from_secs(300);

impl<'a> Inputs<'a> {
    fn mode_of(self, pod: &PodId) -> Option<ProxyMode> {
        ProxyMode::named(self.observed.target_of(pod)?.revision.proxy_mode())
    }

    pub(super) fn mode_change(self, pod: &PodId) -> Option<ModeChange> {
        let (from, to) = (self.mode_of(self.record.settled.as_ref()?)?, self.mode_of(pod)?);
        (from != to).then_some(ModeChange { from, to })
    }

    /// The pod of a closed trial, and its files, must stay until its gate has seen why and has put the rules back.
    pub(super) fn is_restoring(self, trial: &Trial) -> bool {
        let holds_on = self.observed.gate(&trial.pod).is_some_and(|gate| gate.on_trial);
        let must_restore = trial.cut_off || trial.mode_change.is_some();
        let fallback_lives = self.record.settled.as_ref().is_some_and(|pod| self.observed.gate(pod).is_some());
        holds_on && must_restore && fallback_lives && self.now < trial.sync_by + self.spec.rollout.soak + RESTORE_WITHIN
    }

    /// What the record asks for once `pod` is settled. A failed trial's gate may have died before it could tidy up,
    /// and a fleet-wide restart is how an operator has leftovers removed.
    pub fn sweep_for(self, pod: &PodId) -> Option<Sweep> {
        let (keep, boot) = (self.mode_of(pod)?, self.observed.files.boot.clone());
        let stamps = |pod| self.observed.target_of(pod).map(|target| target.stamps()).unwrap_or_default();
        let is_new = |(old, new): (Option<&str>, Option<&str>)| new.is_some() && old != new;
        let is_restart =
            self.record.settled.as_ref().is_some_and(|old| stamps(old).into_iter().zip(stamps(pod)).any(is_new));
        let changes_mode = self.record.trial.as_ref().is_some_and(|trial| trial.mode_change.is_some());
        let drain_until = self.now + self.spec.rollout.drain_timeout;
        match &self.record.sweep {
            Some(sweep) if sweep.keep == keep && !changes_mode => Some(sweep.clone()),
            _ => (changes_mode || is_restart).then_some(Sweep { keep, boot, asked: self.now, drain_until }),
        }
    }

    pub fn swept(self) -> Option<&'a Swept> {
        let (order, (_, pod)) = (self.record.sweep.as_ref()?, self.observed.settled()?);
        pod.gate.as_ref()?.swept.as_ref().filter(|swept| swept.asked == order.asked)
    }

    pub(super) fn end_sweep(self) -> Option<Step> {
        let order = self.record.sweep.as_ref()?;
        let gate = self.observed.settled().and_then(|(_, pod)| pod.gate.as_ref());
        let is_moot = order.boot != self.observed.files.boot || gate.is_some_and(|gate| !gate.handles_rules);
        // A gate sweeps only beside a kube-proxy that has synced.
        let first_sync = self.observed.proof.as_ref().and_then(|proof| proof.first_sync);
        let is_overdue = first_sync.is_some_and(|synced| self.now > order.drain_until.max(synced) + SWEEP_MARGIN);
        (self.swept().is_some() || is_moot || is_overdue).then_some(Step::EndSweep)
    }

    pub(super) fn sweeping(self) -> Option<Reason> {
        let (order, (_, pod)) = (self.record.sweep.as_ref()?, self.observed.settled()?);
        let is_draining = pod.gate.as_ref().is_some_and(|gate| gate.draining);
        Some(if is_draining { Reason::Draining(order.drain_until.since(order.asked)) } else { Reason::Sweeping })
    }

    /// How much longer than `trialTimeout` and `soak` the node's present stage may rightly take.
    pub fn overtime(self, reason: &Reason) -> Duration {
        let usual = self.spec.rollout.trial_timeout;
        match (reason, &self.record.trial, &self.record.sweep) {
            (_, Some(trial), _) => trial.sync_by.since(trial.began).saturating_sub(usual),
            (Reason::Rehearsing, ..) => usual,
            (Reason::Draining(_) | Reason::Sweeping, _, Some(sweep)) => sweep.drain_until.since(sweep.asked),
            _ => Duration::ZERO,
        }
    }
}

//! Keeping the settled pod whole and its kube-proxy working.

use kproxy_gate::{BootTime, PodId};

use super::{Case, Step};
use crate::{Files, Health, Pod, Reason, Target};

impl Case<'_> {
    pub(super) fn heal(self, id: &PodId, pod: &Pod, aim: Option<&Target>) -> Option<Step> {
        if pod.target.is_none() {
            let known = aim.into_iter().chain(&self.journal.confirmed).find(|known| known.revision.id == id.revision());
            return known.map(|target| Step::Recover(id.clone(), target.clone()));
        }
        if pod.files == Files::Lost {
            return Some(Step::Restore(id.clone()));
        }
        if !pod.published {
            // There may be room for only one.
            let rival = self.spare_pods().find(|(_, spare)| spare.published);
            return Some(rival.map_or_else(|| Step::Publish(id.clone()), |(rival, _)| Step::Discard(rival.clone())));
        }
        // Its trial was cut short with nothing to go back to, so it is still owed a verdict.
        let is_unjudged =
            !pod.confirmed && pod.target.as_ref().is_some_and(|own| self.journal.rejection(own).is_none());
        let is_serving = self.seen.serving().is_some_and(|(serving, _)| serving == id);
        let troubled_since = self
            .seen
            .troubled_since
            .filter(|_| is_serving)
            .zip(pod.gate.as_ref())
            .map(|(since, gate)| since.max(gate.since));
        if is_unjudged && self.is_overdue(troubled_since) && self.seen.health() != Health::Refused {
            let cause = format!("kube-proxy {}", self.seen.health().describe());
            return Some(Step::Reject { pod: id.clone(), cause, trial: true });
        }
        let proof = self.seen.proof_of(id)?;
        if !pod.confirmed && proof.has_soaked(self.want.rollout.soak, self.now) {
            return Some(Step::Confirm(id.clone()));
        }
        let health = proof.health(self.now);
        let restart_helps = match health {
            Health::Silent | Health::Stalled | Health::CutOff => true,
            // It would find the new token by itself, but takes a minute over that.
            Health::Refused => self.seen.outside.token_since.is_some_and(|written| written > proof.started),
            Health::Starting => self.is_overdue(proof.unsynced_since()),
            Health::Working | Health::Failing | Health::NotRunning => false,
        };
        let step = self.if_api_answers(Step::Heal(health), Reason::Settled);
        (restart_helps && self.now >= self.seen.heals.until && !matches!(step, Step::Wait(_))).then_some(step)
    }

    fn is_overdue(self, since: Option<BootTime>) -> bool {
        since.is_some_and(|since| {
            self.seen.api_up_for(since.max(self.seen.awake_since)) > self.want.rollout.trial_timeout
        })
    }
}

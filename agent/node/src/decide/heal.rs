//! Keeping the settled pod whole and its kube-proxy working.

use std::time::Duration;

use kproxy_gate::{BootTime, PodId};

use super::{Case, Step};
use crate::{Files, Health, Pod, Reason, Target};

/// kube-proxy opens them only once it has read its Node, so a token that is dead at its start shows in no metric.
const PORTS_OPEN_WITHIN: Duration = Duration::from_secs(10);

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
        // It would find a new token by itself, but takes a minute over that.
        let has_old_token = self.seen.outside.token_since.is_some_and(|written| written > proof.started);
        let is_stuck = proof.sample.is_none() && self.now.since(proof.started) > PORTS_OPEN_WITHIN;
        let restart_helps = match health {
            Health::Silent | Health::Stalled | Health::CutOff => true,
            Health::Refused => has_old_token,
            Health::Starting => has_old_token && is_stuck || self.is_overdue(proof.unsynced_since()),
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

#[cfg(test)]
mod tests {
    use kproxy_gate::{Record, Report};

    use super::*;
    use crate::{Goal, Journal, Observed, Outside, Sample, Want, next_step, proof::Proof};

    /// For a confirmed kube-proxy that started at second 5 and has not synced.
    fn step_at(second: u64, token_second: u64, sample: Option<Sample>) -> Step {
        let (id, started, now) = (PodId::new("", 1), BootTime(5000), BootTime(second * 1000));
        let target = Target { revision: Default::default(), restarted_at: None, user_fields: Vec::new() };
        let pod = Pod {
            target: Some(target.clone()),
            files: Files::Intact,
            published: true,
            confirmed: true,
            gate: Some(Report { running_since: Some(started), ..Report::default() }),
            image: String::new(),
            metrics: None,
        };
        let token_since = Some(BootTime(token_second * 1000));
        let outside = Outside { api_up_since: Some(started), api_answered: now, token_since, foreign_runs: false };
        let mut seen = Observed { outside, ..Observed::default() };
        seen.proof.insert(Proof::new(id.clone(), started, started)).add(sample, now, outside.api_up_since);
        seen.survey.record = Some(Record { settled: Some(id.clone()), ..Record::default() });
        (seen.survey.pods, seen.survey.now.time) = ([(id, pod)].into(), now);
        next_step(&Want { goal: Goal::Run(target), ..Want::default() }, &Journal::default(), &seen)
    }

    #[test]
    fn one_that_started_with_a_dead_token_is_restarted_once_there_is_a_new_one() {
        assert_eq!(step_at(20, 8, None), Step::Heal(Health::Starting));
        for is_merely_starting in [step_at(20, 1, None), step_at(9, 8, None), step_at(20, 8, Some(Sample::default()))] {
            assert_eq!(is_merely_starting, Step::Wait(Reason::Settled));
        }
    }
}

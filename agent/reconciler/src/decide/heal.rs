//! Keeping the settled pod whole and its kube-proxy working.

use std::time::Duration;

use kproxy_gate::{BootTime, PodId};

use super::{Inputs, Step};
use crate::{
    files::{Integrity, Pod},
    proof::Health,
    reason::Reason,
    target::Target,
};

/// kube-proxy opens them only once it has read its Node, so a token that is dead at its start shows in no metric.
const PORTS_OPEN_WITHIN: Duration = Duration::from_secs(10);

impl Inputs<'_> {
    pub(super) fn heal(self, id: &PodId, pod: &Pod, target: Option<&Target>) -> Option<Step> {
        if pod.target.is_none() {
            let known =
                target.into_iter().chain(&self.journal.confirmed).find(|known| known.revision.id == id.revision());
            return known.map(|target| Step::Recover(id.clone(), target.clone()));
        }
        if pod.files == Integrity::Lost {
            return Some(Step::Restore(id.clone()));
        }
        if !pod.launched {
            // There may be room for only one.
            let rival = self.spare_pods().find(|(_, spare)| spare.launched);
            return Some(rival.map_or_else(|| Step::Launch(id.clone()), |(rival, _)| Step::Discard(rival.clone())));
        }
        // Its trial was cut short with nothing to go back to, so it is still owed a verdict.
        let is_unjudged = !pod.confirmed && pod.target.as_ref().is_some_and(|own| !self.is_ruled_out(own));
        let is_serving = self.observed.serving().is_some_and(|(serving, _)| serving == id);
        let troubled_since = self
            .observed
            .troubled_since
            .filter(|_| is_serving)
            .zip(pod.gate.as_ref())
            .map(|(since, gate)| since.max(gate.since));
        if is_unjudged && self.is_overdue(troubled_since) && self.observed.health() != Health::Refused {
            let cause = format!("kube-proxy {}", self.observed.health().describe());
            return Some(Step::Reject { pod: id.clone(), cause, trial: true });
        }
        let Some(proof) = self.observed.proof_of(id) else { return self.revert(false) };
        if !pod.confirmed
            && let Some(step) = self.confirm_on_evidence(id, proof, self.spec.rollout.soak)
        {
            return Some(step);
        }
        let health = proof.health(self.now);
        // It would find a new token by itself, but takes a minute over that.
        let has_old_token = self.observed.token_since.is_some_and(|written| written > proof.started);
        let is_stuck = proof.sample.is_none() && self.now.since(proof.started) > PORTS_OPEN_WITHIN;
        let restart_helps = match health {
            Health::Silent | Health::Stalled | Health::CutOff => true,
            Health::Refused => has_old_token,
            Health::Starting => has_old_token && is_stuck || self.is_overdue(proof.unsynced_since()),
            Health::Failing => self.keeps_failing_on_probation(),
            Health::Working | Health::Disconnected | Health::NotRunning => false,
        };
        if let Some(revert) = self.revert(restart_helps) {
            return Some(revert);
        }
        let step = self.if_able_to_sync(Step::Heal(health), Reason::Settled);
        (restart_helps && self.now >= self.observed.heals.until && !matches!(step, Step::Wait(_))).then_some(step)
    }

    fn is_overdue(self, since: Option<BootTime>) -> bool {
        since.is_some_and(|since| {
            self.observed.api_up_for(since.max(self.observed.awake_since)) > self.spec.rollout.trial_timeout
        })
    }
}

#[cfg(test)]
mod tests {
    use kproxy_gate::{Record, Report};

    use super::*;
    use crate::{
        cluster::Link,
        journal::Journal,
        metrics::Sample,
        observed::Observed,
        probe::{Answer, Probe},
        proof::Proof,
        spec::{Desired, Spec},
    };

    /// For a confirmed kube-proxy that started at second 5 and has not synced.
    fn step_at(second: u64, token_second: u64, sample: Option<Sample>) -> Step {
        let (id, started, now) = (PodId::new("", 1), BootTime(5000), BootTime(second * 1000));
        let gate = Some(Report { running_since: Some(started), ..Report::default() });
        let pod = Pod { target: Some(Target::default()), launched: true, confirmed: true, gate, ..Pod::default() };
        let (link, token_since) = (Link::Up { since: started }, Some(BootTime(token_second * 1000)));
        let mut observed = Observed { now, link, token_since, ..Observed::default() };
        observed.probes.end(Probe { api: Answer::Accepted, service: true }, now);
        observed.proof.insert(Proof::new(id.clone(), started, started)).add(sample, now, Some(started));
        observed.files.record = Some(Record { settled: Some(id.clone()), ..Record::default() });
        observed.files.pods = [(id, pod)].into();
        let spec = Spec { desired: Desired::Managed(Target::default()), ..Spec::default() };
        Inputs::new(&spec, &Journal::default(), &observed).next_step()
    }

    #[test]
    fn a_pod_that_the_kubelet_has_given_up_is_replaced_sooner_than_one_that_is_slow_to_start() {
        let is_replaced = |has_started, second: u64| {
            let (id, target) = (PodId::new("", 1), Some(Target::default()));
            let pod = Pod { target, launched: true, confirmed: true, has_started, ..Pod::default() };
            let mut observed = Observed { now: BootTime(second * 1000), ..Observed::default() };
            observed.gateless_since.insert(id.clone(), BootTime(0));
            observed.files.record = Some(Record { settled: Some(id.clone()), ..Record::default() });
            observed.files.pods = [(id, pod)].into();
            let spec = Spec { desired: Desired::Managed(Target::default()), ..Spec::default() };
            matches!(Inputs::new(&spec, &Journal::default(), &observed).next_step(), Step::Pull(_))
        };
        assert_eq!([is_replaced(true, 44), is_replaced(true, 45)], [false, true]);
        assert_eq!([is_replaced(false, 179), is_replaced(false, 180)], [false, true]);
    }

    #[test]
    fn one_that_started_with_a_dead_token_is_restarted_once_there_is_a_new_one() {
        assert_eq!(step_at(20, 8, None), Step::Heal(Health::Starting));
        for is_merely_starting in [step_at(20, 1, None), step_at(9, 8, None), step_at(20, 8, Some(Sample::default()))] {
            assert_eq!(is_merely_starting, Step::Wait(Reason::Settled));
        }
    }
}

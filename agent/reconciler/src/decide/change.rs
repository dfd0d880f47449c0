//! The way to a new pod: pull, stage, park, check, and begin its trial.

use std::time::Duration;

use kproxy_gate::{Check, PodId};

use super::{Inputs, Step};
use crate::{
    attempt::Attempt,
    effect::Pull,
    files::{Integrity, Pod},
    observed::{Capacity, PullFailure},
    reason::Reason,
    spec::Desired,
    target::Target,
};

const SLOW_START: Duration = Duration::from_secs(60);
/// While a full node waits for its turn, the kubelet may collect the unused image and other pods may come.
const FINDING_LASTS: Duration = Duration::from_secs(10);

impl Inputs<'_> {
    pub(super) fn change_to(self, target: &Target) -> Step {
        if let Some(reason) = self.obstacle(target) {
            return self.tidy_then(reason);
        }
        let is_sound = |pod: &Pod| pod.files != Integrity::Edited && !self.is_misplaced(pod);
        let fits = |pod: &Pod| is_sound(pod) && pod.target.as_ref().is_some_and(|it| target.is_met_by(it));
        let candidate = self.spare_pods().filter(|(_, pod)| fits(pod)).max_by_key(|(id, _)| id.serial());
        if let Some((stray, _)) = self.spare_pods().find(|(id, _)| candidate.is_none_or(|(wanted, _)| wanted != *id)) {
            return Step::Discard(stray.clone());
        }
        match candidate {
            None if self.now < self.observed.debounce_until => Step::Wait(Reason::Debouncing),
            None => match self.pull(target) {
                None => Step::Stage(target.clone()),
                // The kubelet may have credentials that a pull over CRI does not.
                Some(Step::Wait(Reason::PullFailed(failure))) if !failure.missing => Step::Stage(target.clone()),
                Some(step) => step,
            },
            Some((id, pod)) if pod.gate.is_none() && self.is_missing(target) => Step::Discard(id.clone()),
            Some((id, pod)) if pod.files == Integrity::Lost => Step::Restore(id.clone()),
            Some((id, pod)) if !pod.launched => self.place(id, target),
            Some((id, pod)) => match pod.gate.as_ref().map(|gate| &gate.check) {
                None => self.pull(target).or_else(|| self.keep_image(pod)).unwrap_or_else(|| self.await_start(id)),
                Some(Check::Pending) => Step::Wait(Reason::Checking),
                Some(check) => match check_failure(check, target) {
                    Some(cause) => Step::Reject { pod: id.clone(), cause, trial: false },
                    None => self.switch(id, target, false),
                },
            },
        }
    }

    fn obstacle(self, target: &Target) -> Option<Reason> {
        let interruption = self.observed.interruption.as_ref();
        let interruption = interruption.filter(|it| it.target == target.key() && self.now < it.retry.until);
        self.hold(target).or_else(|| Some(Reason::Interrupted(interruption?.cause.clone())))
    }

    fn is_missing(self, target: &Target) -> bool {
        matches!(self.pull(target), Some(Step::Wait(Reason::PullFailed(PullFailure { missing: true, .. }))))
    }

    fn pull_of(self, target: &Target) -> Pull {
        let of_debug = self.journal.debug.iter().flat_map(|debug| &debug.pull_secrets);
        let secrets = self.spec.pull_secrets.iter().chain(of_debug).cloned().collect();
        Pull { image: target.revision.image.clone(), secrets, for_release: false }
    }

    /// `None` once the image is on the node.
    pub(super) fn pull(self, target: &Target) -> Option<Step> {
        let wanted = self.pull_of(target);
        let Some(pull) = self.observed.pull.as_ref().filter(|pull| pull.subject == wanted) else {
            return Some(Step::Pull(wanted));
        };
        match &pull.outcome {
            Some(Ok(())) => None,
            None => Some(Step::Wait(Reason::Pulling)),
            Some(Err(_)) if pull.may_retry(self.now) => Some(Step::Pull(wanted)),
            Some(Err(failure)) => Some(Step::Wait(Reason::PullFailed(failure.clone()))),
        }
    }

    fn place(self, id: &PodId, target: &Target) -> Step {
        let is_preparing = matches!(self.spec.desired, Desired::Yielded { .. });
        if self.record.settled.is_none() && !is_preparing {
            // No pod on a node is of use without kube-proxy.
            return Step::Launch(id.clone());
        }
        if let Some(launch) = self.launch_in_free_slot(id) {
            return launch;
        }
        let Some(count) = self.observed.count.as_ref().filter(|count| count.subject == *id) else {
            return Step::Count(id.clone());
        };
        let step = match &count.outcome {
            None => return Step::Wait(Reason::Parking),
            Some(Ok(Capacity::Beside)) => return Step::Launch(id.clone()),
            Some(Ok(Capacity::InPlace)) if !is_preparing => {
                return self.pull(target).unwrap_or_else(|| self.switch(id, target, true));
            }
            Some(Ok(Capacity::InPlace | Capacity::Nowhere)) => Step::Wait(Reason::NoCapacity),
            Some(Err(cause)) => Step::Wait(Reason::CountFailed(cause.clone())),
        };
        if count.may_retry(self.now) { Step::Count(id.clone()) } else { step }
    }

    fn await_start(self, id: &PodId) -> Step {
        match self.observed.gateless_since.get(id) {
            _ if self.observed.will_not_start(id) => Step::GiveUp(id.clone()),
            Some(since) if self.now.since(*since) > SLOW_START => Step::Wait(Reason::NotStarting),
            _ => Step::Wait(Reason::Parking),
        }
    }

    fn switch(self, id: &PodId, target: &Target, in_place: bool) -> Step {
        if self.observed.token_since.is_none() {
            return Step::Wait(Reason::NoToken);
        }
        if matches!(self.spec.desired, Desired::Yielded { .. }) {
            return Step::Wait(Reason::Prepared);
        }
        let begin = Step::Begin(self.trial_of(id, in_place));
        if self.record.settled.is_none() {
            // With no rules at all, every moment counts. A token that was accepted once will do.
            let is_known =
                self.observed.token_since.is_some_and(|it| self.observed.probes.accepted_since(it).is_some());
            return if is_known { begin } else { self.probe(Reason::NoToken) };
        }
        if let Some(reason) = self.awaited_turn(&target.key(), in_place).filter(|_| self.needs_turn(target)) {
            return Step::Wait(reason);
        }
        if let Some(step) = self.rehearse(id, target) {
            return step;
        }
        let is_rehearsed = self.rehearsed(id).is_some();
        let meanwhile = if is_rehearsed { Reason::Rehearsing } else { Reason::Turn { in_place, paused: false } };
        let findings = in_place.then(|| self.renew_findings(id, target, &meanwhile)).flatten();
        findings.unwrap_or_else(|| self.when_safe_to_stop(begin, meanwhile))
    }

    fn is_stale<S, T>(self, finding: &Attempt<S, T>) -> bool {
        !finding.running && self.now.since(finding.ended_at) > FINDING_LASTS
    }

    /// Until a container uses the image the kubelet may collect it, and could not pull a private one again.
    pub(super) fn keep_image(self, pod: &Pod) -> Option<Step> {
        let is_at_risk = pod.gate.is_none() && self.observed.pull.as_ref().is_none_or(|pull| self.is_stale(pull));
        pod.target.as_ref().filter(|_| is_at_risk).map(|target| Step::Pull(self.pull_of(target)))
    }

    /// Nothing is parked on a full node, so only a fresh pull and count show that the new pod can start.
    fn renew_findings(self, id: &PodId, target: &Target, meanwhile: &Reason) -> Option<Step> {
        let (pull, count) = (self.observed.pull.as_ref()?, self.observed.count.as_ref()?);
        if self.is_stale(pull) {
            Some(Step::Pull(self.pull_of(target)))
        } else if self.is_stale(count) {
            Some(Step::Count(id.clone()))
        } else {
            (pull.running || count.running).then(|| Step::Wait(meanwhile.clone()))
        }
    }
}

fn check_failure(check: &Check, target: &Target) -> Option<String> {
    match check {
        Check::Pending => None,
        Check::Failed { cause } => Some(format!("in its check, kube-proxy {cause}")),
        // The provider's configuration may hold fields that kube-proxy has dropped. A user's must take effect.
        Check::Passed { ignored } => {
            let mut unknown = ignored.iter().flat_map(|line| line.split(r#"unknown field \""#).skip(1));
            let field = unknown.find_map(|rest| {
                let unknown = rest.split('\\').next()?;
                let is_within = |field: &&String| {
                    field.strip_prefix(unknown).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
                };
                target.user_fields.iter().find(is_within)
            })?;
            Some(format!("this kube-proxy does not know `config.{field}`, and would ignore it"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_users_field_must_be_known_to_kube_proxy() {
        let line = r#""Using lenient decoding as strict decoding failed" err="strict decoding error: unknown field \"udp\", unknown field \"nftables\"""#;
        let failure = |field: &str| {
            let target = Target { user_fields: vec![field.into()], ..Target::default() };
            check_failure(&Check::Passed { ignored: vec![line.into()] }, &target)
        };
        assert_eq!(failure("udpTimeout"), None);
        assert!(failure("nftables.syncPeriod").unwrap().contains("`config.nftables.syncPeriod`"));
    }
}

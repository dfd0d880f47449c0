//! The way to a new pod: pull, stage, park, check, and begin its trial.

use std::time::Duration;

use kproxy_gate::{Check, PodId};

use super::{Case, Errand, Step};
use crate::{Files, Goal, Pod, PullFailure, Reason, Room, ScrapeOrder, Target, lull::Lull};

const SLOW_START: Duration = Duration::from_secs(60);

impl Case<'_> {
    pub(super) fn change_to(self, target: &Target) -> Step {
        if let Some(reason) = self.obstacle(target) {
            return self.tidy_then(reason);
        }
        let fits = |pod: &Pod| pod.files != Files::Edited && pod.target.as_ref().is_some_and(|it| target.is_met_by(it));
        let candidate = self.spare_pods().filter(|(_, pod)| fits(pod)).max_by_key(|(id, _)| id.serial());
        if let Some((stray, _)) = self.spare_pods().find(|(id, _)| candidate.is_none_or(|(wanted, _)| wanted != *id)) {
            return Step::Discard(stray.clone());
        }
        match candidate {
            None if self.now < self.seen.calm_at => Step::Wait(Reason::Calming),
            None => match self.pull(target) {
                None => Step::Stage(target.clone()),
                // The kubelet may have credentials that a pull over CRI does not.
                Some(Step::Wait(Reason::PullFailed(failure))) if !failure.missing => Step::Stage(target.clone()),
                Some(step) => step,
            },
            Some((id, pod)) if pod.gate.is_none() && self.is_missing(target) => Step::Discard(id.clone()),
            Some((id, pod)) if pod.files == Files::Lost => Step::Restore(id.clone()),
            Some((id, pod)) if !pod.published => self.place(id, target),
            Some((id, pod)) => match pod.gate.as_ref().map(|gate| &gate.check) {
                None => self.pull(target).unwrap_or_else(|| self.await_start(id)),
                Some(Check::Pending) => Step::Wait(Reason::Checking),
                Some(check) => match check_failure(check, target) {
                    Some(cause) => Step::Reject { pod: id.clone(), cause, trial: false },
                    None => self.switch(id, target, false),
                },
            },
        }
    }

    fn obstacle(self, target: &Target) -> Option<Reason> {
        let key = target.key();
        let setback = self.seen.setback.as_ref().filter(|it| it.target == key && self.now < it.retry.until);
        let halt = self.want.halt.as_ref().filter(|halt| halt.target == key);
        (self.journal.rejection(target).map(Reason::from))
            .or_else(|| setback.map(|setback| Reason::Setback(setback.cause.clone())))
            .or_else(|| {
                halt.filter(|_| self.needs_turn(target) && self.seen.has_working_proxy()).cloned().map(Reason::Halted)
            })
    }

    /// A repair changes nothing that the fleet has not seen. A rollback or a retry was asked for on this very node.
    fn needs_turn(self, target: &Target) -> bool {
        let own = self.seen.settled().and_then(|(_, pod)| pod.target.as_ref());
        let is_asked_for = self.journal.rollback.is_some() || self.seen.insisted == Some(target.key());
        !is_asked_for && !own.is_some_and(|own| target.is_met_by(own))
    }

    fn is_missing(self, target: &Target) -> bool {
        matches!(self.pull(target), Some(Step::Wait(Reason::PullFailed(PullFailure { missing: true, .. }))))
    }

    /// `None` once the image is on the node.
    fn pull(self, target: &Target) -> Option<Step> {
        let (image, secrets) = (&target.revision.image, &self.want.pull_secrets);
        let ask = || Step::Ask(Errand::Pull { image: image.clone(), secrets: secrets.clone() });
        let Some(pull) = self.seen.pull.as_ref().filter(|pull| pull.image == *image && pull.secrets == *secrets) else {
            return Some(ask());
        };
        match &pull.outcome {
            Some(Ok(())) => None,
            None => Some(Step::Wait(Reason::Pulling)),
            Some(Err(_)) if !pull.running && self.now >= pull.retry.until => Some(ask()),
            Some(Err(failure)) => Some(Step::Wait(Reason::PullFailed(failure.clone()))),
        }
    }

    fn place(self, id: &PodId, target: &Target) -> Step {
        let is_preparing = matches!(self.want.goal, Goal::Yield { .. });
        if self.record.settled.is_none() && !is_preparing {
            // No pod on a node is of use without kube-proxy.
            return Step::Publish(id.clone());
        }
        let Some(count) = self.seen.room.as_ref().filter(|count| count.pod == *id) else {
            return Step::Ask(Errand::CountRoom(id.clone()));
        };
        let step = match &count.outcome {
            None => return Step::Wait(Reason::Parking),
            Some(Ok(Room::Beside)) => return Step::Publish(id.clone()),
            Some(Ok(Room::InPlace)) if !is_preparing => {
                return self.pull(target).unwrap_or_else(|| self.switch(id, target, true));
            }
            Some(Ok(Room::InPlace | Room::Nowhere)) => Step::Wait(Reason::NoRoom),
            Some(Err(cause)) => Step::Wait(Reason::CountFailed(cause.clone())),
        };
        if !count.running && self.now >= count.retry.until { Step::Ask(Errand::CountRoom(id.clone())) } else { step }
    }

    fn await_start(self, id: &PodId) -> Step {
        match self.seen.gateless_since.get(id) {
            _ if self.seen.will_not_start(id) => Step::GiveUp(id.clone()),
            Some(since) if self.now.since(*since) > SLOW_START => Step::Wait(Reason::NotStarting),
            _ => Step::Wait(Reason::Parking),
        }
    }

    fn switch(self, id: &PodId, target: &Target, in_place: bool) -> Step {
        if self.seen.outside.token_since.is_none() {
            return Step::Wait(Reason::NoToken);
        }
        if matches!(self.want.goal, Goal::Yield { .. }) {
            return Step::Wait(Reason::Prepared);
        }
        let begin = Step::Begin(self.trial_of(id, in_place));
        if self.record.settled.is_none() {
            return begin;
        }
        if let Some(reason) = self.awaited_turn(&target.key(), in_place).filter(|_| self.needs_turn(target)) {
            return Step::Wait(reason);
        }
        let meanwhile = Reason::Turn { in_place, paused: false };
        let order = ScrapeOrder::of(self.seen, self.journal).filter(|_| self.seen.outside.api_up_since.is_some());
        match (self.seen.lull(), order) {
            (Lull::Unasked, Some(order)) => Step::Ask(Errand::AwaitLull(order)),
            (Lull::Awaited, Some(_)) => Step::Wait(meanwhile),
            (Lull::Came(_), _) | (_, None) => self.if_api_answers(begin, meanwhile),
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
            let target = Target { revision: Default::default(), restarted_at: None, user_fields: vec![field.into()] };
            check_failure(&Check::Passed { ignored: vec![line.into()] }, &target)
        };
        assert_eq!(failure("udpTimeout"), None);
        assert!(failure("nftables.syncPeriod").unwrap().contains("`config.nftables.syncPeriod`"));
    }
}

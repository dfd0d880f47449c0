//! A confirmed revision may still turn out bad. While it is on probation, the node goes back from it, once.

use std::time::Duration;

use super::{Inputs, Step};
use crate::{proof::Health, reason::Reason, spec::Desired, target::Target};

/// kube-proxy tries a failed write again by itself, within its sync period.
const FAILING_FOR: Duration = Duration::from_secs(45);
/// With the trial's timeout, the longest that a restarted kube-proxy takes to show the same trouble.
const RELAPSE_WITHIN: Duration = Duration::from_secs(180);

impl<'a> Inputs<'a> {
    /// What the node would go back to, if what it runs is on probation.
    pub fn probation_fallback(self) -> Option<&'a Target> {
        let is_managed = matches!(self.spec.desired, Desired::Managed(_) | Desired::Invalid { .. });
        let is_own_choice = self.journal.rollback.is_none() && !self.is_debugging();
        let own = &self.observed.confirmed().filter(|_| is_managed && is_own_choice)?.revision.id;
        self.journal.probation.as_ref().filter(|it| it.revision == *own && !it.is_over)?;
        let is_good = |it: &&Target| self.rejection(it).is_none() && self.spec.grant.halt_of(&it.key(), own).is_none();
        self.journal.confirmed.iter().rev().filter(|it| it.revision.id != *own).find(is_good)
    }

    /// Off probation, a restart is not worth trying for this.
    pub(super) fn keeps_failing_on_probation(self) -> bool {
        let has_lasted = self.observed.troubled_since.is_some_and(|it| self.observed.api_up_for(it) > FAILING_FOR);
        has_lasted && self.probation_fallback().is_some()
    }

    /// `needs_restart` says that kube-proxy is in a trouble which a restart might end.
    pub(super) fn revert(self, needs_restart: bool) -> Option<Step> {
        let (to, health) = (self.probation_fallback()?.clone(), self.observed.health());
        let restart_failed = self.observed.healed.is_some_and(|(at, trouble)| {
            is_relapse(trouble, health)
                && self.observed.proof.as_ref().is_some_and(|proof| proof.started >= at)
                && self.now.since(at) < self.spec.rollout.trial_timeout + RELAPSE_WITHIN
                && self.observed.link.up_since().is_some_and(|since| since <= at)
        });
        let cause = if self.observed.crashes.is_loop() {
            "kube-proxy passed its trial, and then kept crashing".into()
        } else if needs_restart && restart_failed && health != Health::Refused {
            format!("kube-proxy passed its trial, and now {}, even after a restart", health.describe())
        } else {
            return None;
        };
        self.observed.token_since?;
        Some(self.if_api_answers(Step::Revert { to, cause }, Reason::Settled)).filter(|it| !matches!(it, Step::Wait(_)))
    }

    /// The revision that has given this node reason for doubt, and should go no further until that is settled.
    pub fn suspected(self) -> Option<&'a str> {
        let is_ill = self.observed.crashes.has_exited()
            || matches!(self.observed.health(), Health::Failing | Health::Silent | Health::Stalled | Health::CutOff);
        let on_probation = self.probation_fallback().and(self.observed.confirmed()).filter(|_| is_ill);
        let reverted = self.journal.rollback.as_ref().and_then(|rollback| rollback.blames.as_ref());
        (reverted.map(|rejection| kproxy_fleet::revision_of(&rejection.target)))
            .or(on_probation.map(|own| own.revision.id.as_str()))
            .or(self.journal.suspicion.as_ref().map(|suspicion| suspicion.revision.as_str()))
    }
}

/// Another trouble after a restart that helped is a new one, and gets a restart of its own.
fn is_relapse(before: Health, now: Health) -> bool {
    now == before || now == Health::Starting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_has_failed_only_if_the_trouble_returns_or_kube_proxy_never_syncs() {
        let after_cut_off = [Health::CutOff, Health::Starting, Health::Silent].map(|it| is_relapse(Health::CutOff, it));
        assert_eq!(after_cut_off, [true, true, false]);
    }
}

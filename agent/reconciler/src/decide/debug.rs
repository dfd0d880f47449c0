//! A debug override comes like any change, but with no turn. It goes at the first trouble, and blames nothing.

use kproxy_policy::Mode;

use super::{Inputs, Step};
use crate::{cluster::Link, files::Integrity, reason::Reason, spec::Desired, target::Target};

/// Half a minute's worth, in which the kubelet may pull with credentials of its own.
const MOST_FAILED_PULLS: u32 = 5;

impl<'a> Inputs<'a> {
    /// From the request until the node is back on what it ran.
    pub fn is_debugging(self) -> bool {
        let tried = self.record.trial.as_ref().and_then(|trial| self.observed.target_of(&trial.pod));
        self.journal.debug.is_some() || self.observed.settled_debug().is_some() || tried.is_some_and(|it| it.is_debug)
    }

    /// The override while it lasts, and then what it was laid over.
    pub(super) fn debug_target(self) -> Option<&'a Target> {
        let parked = self.observed.before_debug().and_then(|(_, pod)| pod.target.as_ref());
        let remembered = || self.journal.confirmed.last().filter(|it| self.rejection(it).is_none());
        let wanted = self.journal.debug.as_ref().map(|debug| &debug.target);
        wanted.or_else(|| self.observed.settled_debug().and(parked.or_else(remembered)))
    }

    pub(super) fn is_ended_debug(self, target: &Target) -> bool {
        target.is_debug && self.journal.debug.as_ref().is_none_or(|debug| debug.target != *target)
    }

    /// What a settled debug pod calls for, before anything else.
    pub(super) fn watch_debug(self) -> Option<Step> {
        let (own, (id, pod)) = (self.observed.settled_debug()?, self.observed.settled()?);
        match self.spec.desired {
            Desired::Managed(_) | Desired::Invalid { .. } => {}
            Desired::Unknown if self.journal.last_status.mode == Some(Mode::Managed) => {}
            _ => return None,
        }
        if let Some((parked, _)) = self.observed.before_debug().filter(|(_, parked)| parked.files == Integrity::Lost) {
            return Some(Step::Restore(parked.clone()));
        }
        if self.is_ended_debug(own) {
            return self.leave_debug();
        }
        let cause = if pod.files == Integrity::Edited {
            "its pod was edited by hand".into()
        } else if self.must_move(pod) {
            "its pod cannot start where it is".into()
        } else if self.observed.crashes.is_loop() {
            "kube-proxy kept crashing".into()
        } else if !self.observed.has_working_proxy() || self.observed.will_not_start(id) {
            format!("kube-proxy {}", self.observed.health().describe())
        } else {
            return None;
        };
        Some(Step::EndDebug(cause))
    }

    /// With no parked pod to go back to, the way back is an ordinary change.
    fn leave_debug(self) -> Option<Step> {
        let (id, pod) = self.observed.before_debug()?;
        let back = Step::Return(id.clone());
        Some(match (&pod.gate, pod.launched) {
            (None, true) if self.observed.will_not_start(id) => Step::Discard(id.clone()),
            (None, true) => Step::Wait(Reason::Parking),
            (None, false) if let Some(pull) = self.pull(pod.target.as_ref()?) => pull,
            // The override may be why, and the rules stand through the switch.
            _ if matches!(self.observed.link, Link::Down { .. }) => back,
            _ => self.when_safe_to_stop(back, Reason::Switching),
        })
    }

    /// An operator is waiting, so an override that cannot come now is not left to come later.
    pub(super) fn unless_debug_is_stuck(self, step: Step) -> Step {
        if self.journal.debug.is_none() || self.observed.settled_debug().is_some() {
            return step;
        }
        let failed_pulls = self.observed.pull.as_ref().map_or(0, |pull| pull.retry.failures);
        match &step {
            _ if self.observed.confirmed().is_none() => Step::EndDebug("the node has lost its kube-proxy pod".into()),
            Step::Wait(Reason::PullFailed(failure)) if !failure.missing && failed_pulls < MOST_FAILED_PULLS => step,
            Step::Wait(Reason::ApiServerDown) => Step::EndDebug("the API server went away before it began".into()),
            Step::Wait(reason) if reason.is_trouble() => Step::EndDebug(reason.to_string()),
            _ => step,
        }
    }
}

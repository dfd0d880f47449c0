//! What the node heads for. That is the desired revision, unless something holds the node back from it.

use kproxy_fleet::rules_out;

use super::Inputs;
use crate::{journal::Rejection, reason::Reason, spec::Desired, target::Target};

/// Worked out once, for the status and the report.
pub struct Course {
    pub target: Option<Target>,
    pub held: Option<Reason>,
    pub held_restart: Option<Target>,
}

impl<'a> Inputs<'a> {
    pub fn course(self) -> Course {
        Course { target: self.target(), held: self.held(), held_restart: self.held_restart() }
    }

    pub fn target(self) -> Option<Target> {
        let rolled_back = self.journal.rollback.as_ref().map(|rollback| &rollback.to);
        let target = match (&self.spec.desired, self.observed.settled()) {
            (Desired::Unknown | Desired::Unmanaged | Desired::Disabled, _) => None,
            (Desired::Yielded { prepare }, _) => prepare.as_ref().map(|it| self.starting_point(it)),
            _ if let Some(target) = self.debug_target() => Some(target),
            (Desired::Managed(_), _) if let Some(restart) = self.held_restart() => return Some(restart),
            (Desired::Managed(desired), _) => rolled_back.or(Some(self.starting_point(desired))),
            (Desired::Invalid { otherwise }, None) => {
                rolled_back.or(otherwise.as_ref().map(|it| self.starting_point(it)))
            }
            // A first revision that never worked is nothing to keep.
            (Desired::Invalid { otherwise: Some(target) }, Some((_, pod)))
                if !pod.confirmed && !self.observed.has_working_proxy() =>
            {
                Some(self.starting_point(target))
            }
            (Desired::Invalid { .. }, Some((_, pod))) => rolled_back.or(pod.target.as_ref().filter(|it| !it.is_debug)),
        };
        target.cloned()
    }

    /// A fleet-wide restart reaches a node that is held back too. It restarts what it runs.
    fn held_restart(self) -> Option<Target> {
        let (Desired::Managed(desired), Some(_)) = (&self.spec.desired, self.held()) else { return None };
        let unmet = |stamp: &Option<String>, met: &Option<String>| stamp.clone().filter(|_| stamp != met);
        let restarted_at = unmet(&self.spec.rollout.restarted_at, &self.journal.restarted_at);
        let provider_restarted_at = unmet(&desired.provider_restarted_at, &self.journal.provider_restarted_at);
        restarted_at.as_ref().or(provider_restarted_at.as_ref())?;
        let own = self.observed.confirmed().filter(|own| own.revision.id != desired.revision.id)?;
        let has_arrived = self.journal.rollback.as_ref().is_none_or(|rollback| rollback.to.is_met_by(own));
        has_arrived.then(|| Target { restarted_at, provider_restarted_at, ..own.clone() })
    }

    /// What keeps the node from the desired revision until someone acts.
    pub fn held(self) -> Option<Reason> {
        match &self.spec.desired {
            _ if self.journal.rollback.is_some() => Some(Reason::RolledBack),
            Desired::Managed(desired) if self.observed.confirmed().is_none_or(|own| !desired.is_met_by(own)) => {
                self.hold(desired)
            }
            _ => None,
        }
    }

    pub(super) fn hold(self, target: &Target) -> Option<Reason> {
        let halt = self.spec.grant.halt_of(&target.key(), self.proven_revision());
        let halt = halt.filter(|_| self.needs_turn(target) && self.observed.has_working_proxy());
        self.rejection(target).map(Reason::from).or_else(|| halt.cloned().map(Reason::Halted))
    }

    pub fn rejection(self, target: &Target) -> Option<&'a Rejection> {
        let key = target.key();
        self.journal
            .rejections
            .iter()
            .find(|rejection| !target.is_debug && rules_out(&rejection.target, &key, self.proven_revision()))
    }

    /// Its trial would be closed at once.
    pub(super) fn is_ruled_out(self, target: &Target) -> bool {
        self.rejection(target).is_some() || self.is_ended_debug(target)
    }

    fn proven_revision(self) -> &'a str {
        self.observed.confirmed().map_or("", |own| &own.revision.id)
    }

    /// A repair changes nothing that the fleet has not seen. A rollback, a retry or a debug override was asked for on this very node.
    pub(super) fn needs_turn(self, target: &Target) -> bool {
        let own = self.observed.settled().and_then(|(_, pod)| pod.target.as_ref());
        let is_rollback = self.journal.rollback.as_ref().is_some_and(|rollback| rollback.to == *target);
        !is_rollback
            && self.debug_target() != Some(target)
            && self.observed.forced != Some(target.key())
            && !own.is_some_and(|own| target.is_same_for_fleet(own))
    }
}

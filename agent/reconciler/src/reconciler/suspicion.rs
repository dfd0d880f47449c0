//! Blame that takes longer than a trial: for cutting the node off, and for failing on probation.

use std::time::Duration;

use kproxy_fleet::PROBATION;
use kproxy_gate::PodId;

use super::{Reconciler, Return};
use crate::{
    journal::{Entry, Kind, Probation, Rejection, Rollback, Suspicion},
    spec::Desired,
    target::Target,
};

/// From the fallback's start. If the API server answers again only later, it was away for everyone.
const LINK_RETURNS_WITHIN: Duration = Duration::from_secs(10);
const FALLBACK_STARTS_WITHIN: Duration = Duration::from_secs(90);
const CUT_OFFS_TO_BLAME: u32 = 2;

impl Reconciler {
    /// The pod's trial ended with the node cut off or rebooted. Until that is explained, no other node is to try it.
    pub(super) fn suspect(&mut self, pod: &PodId) {
        if self.observed.target_of(pod).is_some_and(|target| target.is_debug) {
            return;
        }
        if self.journal.suspicion.as_ref().is_none_or(|suspicion| suspicion.revision != pod.revision()) {
            self.edit_journal().suspicion = Some(Suspicion { revision: pod.revision().into(), cut_offs: 0 });
        }
        let is_this_boot = self.observed.trial().is_some_and(|trial| trial.boot == self.observed.files.boot);
        let has_run = is_this_boot && self.observed.proof_of(pod).is_some();
        let tried = self.observed.files.pods.get(pod).filter(|_| has_run && self.observed.settled().is_some());
        self.going_back = tried.map(|tried| Return { from: tried.clone(), began: self.observed.now });
    }

    pub(super) fn review_suspicions(&mut self) {
        self.judge_return();
        let desired = self.cluster.as_ref().and_then(|cluster| cluster.target.as_ref()).map(|it| &it.revision.id);
        let is_pursued = match self.spec.desired {
            Desired::Unknown => true,
            Desired::Managed(_) => {
                self.journal.suspicion.as_ref().map(|it| &it.revision) == desired && self.inputs().held().is_none()
            }
            _ => false,
        };
        if !is_pursued && self.journal.suspicion.is_some() {
            self.edit_journal().suspicion = None;
        }
        let is_due = |it: &&mut Probation| !it.is_over && self.wall.duration_since(it.since).unsigned_abs() > PROBATION;
        if let Some(probation) = self.journal.probation.as_mut().filter(is_due) {
            (probation.is_over, self.disk.unsaved) = (true, true);
        }
    }

    /// Whether going back brought the API server back.
    fn judge_return(&mut self) {
        let Some(Return { began, .. }) = self.going_back else { return };
        let restarted = self.observed.running().map(|(_, since)| since).filter(|since| *since >= began);
        let deadline = restarted.map_or(began + FALLBACK_STARTS_WITHIN, |since| since + LINK_RETURNS_WITHIN);
        let probes = &self.observed.probes;
        let (is_back, is_late) = (probes.accepted_since(began).is_some(), probes.since(deadline).is_some());
        let Some(Return { from, .. }) = self.going_back.take_if(|_| is_back || is_late) else { return };
        let Some(suspicion) = self.journal.suspicion.as_mut().filter(|_| !is_late) else { return };
        (suspicion.cut_offs, self.disk.unsaved) = (suspicion.cut_offs + 1, true);
        if suspicion.cut_offs >= CUT_OFFS_TO_BLAME {
            let cause = "it cut the node off from the API server twice, and each time going back restored the link";
            self.journal.suspicion = None;
            self.reject(from, cause.into(), true);
        }
    }

    pub(super) fn revert(&mut self, to: Target, cause: String) {
        let Some((_, pod)) = self.observed.settled() else { return };
        let (own, detail) = (pod.target.clone().unwrap_or_default(), pod.output.clone());
        let message = format!("going back to revision {}: {cause}", to.revision.id);
        self.note(Entry { detail, ..Entry::new(Kind::Reverted, message, Some(&own)) });
        let blames = Some(Rejection { target: own.key(), cause, trial: true });
        self.journal.rollback = Some(Rollback { blames, ..self.journal.rollback_to(to) });
        self.journal.probation.iter_mut().for_each(|probation| probation.is_over = true);
    }

    /// `target` is about to be confirmed.
    pub(super) fn confirm(&mut self, target: &Target) {
        let old = self.observed.confirmed().filter(|old| old.revision.id != target.revision.id).cloned();
        self.edit_journal().confirm(target);
        self.journal.suspicion = None;
        let cure = self.journal.rollback.take_if(|it| it.to == *target && it.blames.is_some());
        if let Some(rejection) = cure.and_then(|cure| cure.blames) {
            let message =
                format!("revision {} was rejected, as going back cured it: {}", rejection.target, rejection.cause);
            self.totals.rejections += 1;
            self.note(Entry::new(Kind::Rejected, message, old.as_ref()));
            self.journal.reject(rejection);
        } else if old.is_some() {
            let is_over = self.journal.rollback.is_some();
            self.journal.probation =
                Some(Probation { revision: target.revision.id.clone(), since: self.wall, is_over });
            self.observed.healed = None;
        }
    }
}

//! What must hold of the agent's decisions, and of a node at rest.

use std::collections::BTreeSet;

use kproxy_gate::{PodId, Record};
use kproxy_node::{Entry, Files, Goal, Kind, Reason};

use super::{LATEST_NEWS, Schedule, target};
use crate::sim::Behaviour;

impl Schedule {
    pub(super) fn check_pass(&mut self, (record, manifests): (Option<Record>, BTreeSet<PodId>), reason: &Reason) {
        let Some((before, after)) = record.zip(self.node.record.clone()) else { return };
        let Some(settled) = before.settled.as_ref().filter(|_| before.trial.is_none()) else { return };
        let is_undisturbed = after.trial.is_none() && after.restarts == before.restarts;
        if matches!(self.want.goal, Goal::HandsOff | Goal::Unknown) {
            let is_left_alone = after == before && manifests.contains(settled) == self.node.manifests.contains(settled);
            self.node.require(is_left_alone, "an unmanaged node's kube-proxy is left alone");
        }
        let api_is_long_down = self.node.api_down && self.node.now.time.since(self.api_changed) > LATEST_NEWS;
        self.node.require(is_undisturbed || !api_is_long_down, "nothing is restarted while the API server is down");
        let is_stopped = after.settled.is_none() || matches!(reason, Reason::DiskFailed(_));
        self.node.require(is_stopped || !self.node.foreign, "ours stops as soon as another is noticed");
    }

    pub(super) fn check_entry(&mut self, entry: &Entry) {
        self.tell(format!("{:?}: {}", entry.kind, entry.message));
        self.tally.confirmations += u64::from(entry.kind == Kind::Confirmed);
        self.tally.interruptions += u64::from(entry.kind == Kind::Interrupted);
        if entry.kind == Kind::Rejected {
            self.tally.rejections += 1;
            let is_good = (0..3).any(|number| target(number).revision.id == entry.revision);
            self.node.require(!is_good || self.proxy_was_harmed, "a passing trouble is never blamed on the revision");
        }
    }

    pub(super) fn has_converged(&self) -> bool {
        let (node, Some(agent)) = (&self.node, &self.agent) else { return false };
        let serving: Vec<_> = node.serving().collect();
        let is_whole = |pod: &PodId| node.folders.get(pod).is_some_and(|it| it.confirmed && it.files == Files::Intact);
        match (&self.want.goal, &serving[..]) {
            (Goal::Run(target), [(pod, revision)]) => {
                let is_explained = match agent.reason() {
                    Reason::Settled => revision.id == target.revision.id,
                    Reason::RolledBack => true,
                    Reason::Rejected { .. } => {
                        Behaviour::of(&target.revision) != Behaviour::Works || self.proxy_was_harmed
                    }
                    Reason::PullFailed(_) => Behaviour::of(&target.revision) == Behaviour::Missing,
                    _ => false,
                };
                is_explained
                    && node.is_served()
                    && is_whole(pod)
                    && node.manifests.iter().eq([*pod])
                    && node.folders.len() == 1
            }
            (Goal::Run(_), _) => false,
            _ => serving.is_empty() && node.manifests.is_empty() && node.folders.is_empty(),
        }
    }
}

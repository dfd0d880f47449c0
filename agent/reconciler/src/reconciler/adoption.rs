//! A node that joins after `adopt ALL` adopts itself, by the steps of `kproxyctl adopt`; and what can go wrong with any
//! adoption.

use std::time::Duration;

use kproxy_proto::Problem;

use super::{Cluster, Reconciler};
use crate::{
    journal::{Entry, Kind},
    reason::Reason,
    spec::Desired,
};

/// The provider's pod may never start, as when its image is not mirrored, and then ours is the node's only hope.
const PROVIDER_STARTS_WITHIN: Duration = Duration::from_secs(20);
const PROVIDER_SYNCS_WITHIN: Duration = Duration::from_secs(120);

impl Reconciler {
    /// Nobody else is moving the node, and nobody has given it back.
    fn is_newcomer(&self, Cluster { snapshot, desired, .. }: &Cluster) -> bool {
        let node = &snapshot.node;
        let was_adopted = self.journal.adopted_as.as_ref() == Some(&node.uid);
        desired.adopts_new_nodes && node.prepare.is_none() && !node.released && !was_adopted
    }

    pub(super) fn adopts_itself(&self, cluster: &Cluster) -> bool {
        let could_serve = self.observed.scans.last.foreign_static_pod.is_none();
        self.is_newcomer(cluster) && !cluster.snapshot.node.adopted && could_serve
    }

    /// The provider's kube-proxy has a head start, so Services work soonest if it is left to finish its first sync.
    pub(super) fn provider_has_had_its_time(&self) -> bool {
        let (observed, probe) = (&self.observed, &self.service_probe);
        let limit = if observed.foreign_runs() { PROVIDER_SYNCS_WITHIN } else { PROVIDER_STARTS_WITHIN };
        let has_begun = !observed.files.pods.is_empty();
        has_begun || probe.passed() == Some(true) || probe.waited(observed.now) >= limit
    }

    /// The provider's pod is sent away only for one that is parked and checked, and called back if that fails.
    pub(super) fn label_to_set(&self, cluster: &Cluster) -> Option<bool> {
        let serves = matches!(self.spec.desired, Desired::Managed(_)) && self.observed.confirmed().is_some();
        if self.adopts_itself(cluster) {
            (self.reason == Reason::Prepared || serves).then_some(true)
        } else {
            (self.is_newcomer(cluster) && self.adoption_has_failed(cluster)).then_some(false)
        }
    }

    pub(super) fn follow_adoption(&mut self) {
        let Some(cluster) = &self.cluster else { return };
        let (node, undone) = (&cluster.snapshot.node, self.undone_adoption(cluster));
        let is_adopted = node.adopted && self.observed.confirmed().is_some();
        if is_adopted && self.journal.adopted_as.as_ref() != Some(&node.uid) {
            let uid = node.uid.clone();
            self.edit_journal().adopted_as = Some(uid);
        }
        let was_undone = std::mem::replace(&mut self.published.adoption_undone, undone.is_some());
        if let Some(Problem { message, remedy, .. }) = undone.filter(|_| !was_undone) {
            self.note(Entry::new(Kind::AdoptionUndone, format!("{message}; {remedy}"), None));
        }
    }

    pub(super) fn adoption_problem(&self) -> Option<Problem> {
        let cluster = self.cluster.as_ref()?;
        // `adopt` would give the node back by itself, but it may have been interrupted.
        let failed = self.adoption_has_failed(cluster).then(|| {
            let remedy = format!("run `kproxyctl release {}`", self.config.node);
            let message = format!("the adoption has left no working kube-proxy here, so {remedy}");
            Problem { kind: "AdoptionFailed".into(), message, remedy }
        });
        self.undone_adoption(cluster).or(failed)
    }

    fn adoption_has_failed(&self, cluster: &Cluster) -> bool {
        let can_release = cluster.snapshot.node.adopted && cluster.desired.provider_image.is_some();
        let never_worked = !self.observed.foreign_runs() && self.observed.confirmed().is_none();
        can_release && never_worked && self.reason.is_trouble()
    }

    /// While `adopt` is at work, the news of the label can overtake that of the DaemonSet.
    pub(super) fn undone_adoption(&self, Cluster { snapshot, desired, .. }: &Cluster) -> Option<Problem> {
        let name =
            desired.covered_by.as_ref().filter(|_| desired.adoption_undone && snapshot.node.prepare.is_none())?;
        Some(Problem {
            kind: "AdoptionUndone".into(),
            message: format!(
                "the adoption was undone: DaemonSet {name} has been put back, as by `kubeadm upgrade` or an add-on \
                 manager, and its kube-proxy follows no override"
            ),
            remedy: "run `kproxyctl adopt ALL`, or the narrower command that `kproxyctl nodes` prints".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use kproxy_gate::BootTime;

    use super::*;
    use crate::scan::Foreign;

    #[test]
    fn a_provider_that_never_serves_is_not_waited_for_forever() {
        for (foreign, limit) in [(None, 20), (Some(Foreign::Process(7)), 120)] {
            let mut reconciler = Reconciler::default();
            reconciler.observed.scans.last.foreign = foreign;
            reconciler.probe_service(true);
            reconciler.service_probe.end(false, BootTime::default());
            let has_had_its_time = [limit - 1, limit].map(|seconds| {
                reconciler.observed.now = BootTime::default() + Duration::from_secs(seconds);
                reconciler.provider_has_had_its_time()
            });
            assert_eq!(has_had_its_time, [false, true]);
        }
    }
}

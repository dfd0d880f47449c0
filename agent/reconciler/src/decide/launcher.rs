//! Static pods wherever they work, and slots elsewhere.

use kproxy_gate::PodId;
use kproxy_policy::StaticPodLimits;

use super::{Inputs, Step};
use crate::{effect::LauncherKind, files::Pod, spec::Desired, target::Target};

impl Inputs<'_> {
    pub fn static_pod_limits(self) -> StaticPodLimits {
        StaticPodLimits {
            unusable: self.observed.files.no_static_pods.clone(),
            images_needing_secret: self.journal.images_needing_secret.clone(),
        }
    }

    pub fn launcher_for(self, target: &Target) -> LauncherKind {
        match self.static_pod_limits().why_slots(&target.revision.image) {
            Some(_) => LauncherKind::Slots,
            None => LauncherKind::StaticPods,
        }
    }

    pub fn launcher_of(self, pod: &PodId) -> LauncherKind {
        self.observed.target_of(pod).map_or(LauncherKind::StaticPods, |target| self.launcher_for(target))
    }

    pub(super) fn is_misplaced(self, pod: &Pod) -> bool {
        let wants_slot = |own| self.launcher_for(own) == LauncherKind::Slots;
        pod.launched && pod.target.as_ref().is_some_and(|own| wants_slot(own) != pod.slot.is_some())
    }

    /// A pod that works moves only when nothing else is to be done: the next change would move it too.
    pub(super) fn must_move(self, pod: &Pod) -> bool {
        let is_desired = |own| matches!(&self.spec.desired, Desired::Managed(desired) if desired.is_met_by(own));
        self.is_misplaced(pod) && (pod.gate.is_none() || pod.target.as_ref().is_some_and(is_desired))
    }

    /// Once the slots' pod is on the node, a second revision takes no more room than the first.
    pub(super) fn launch_in_free_slot(self, pod: &PodId) -> Option<Step> {
        let has_slots = self.observed.pods_in_slots().next().is_some();
        (has_slots && self.launcher_of(pod) == LauncherKind::Slots).then(|| Step::Launch(pod.clone()))
    }
}

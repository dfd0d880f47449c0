//! Keeping the slots' pod in step with what the slots have been given.

use std::time::Duration;

use kproxy_policy::names::{NAMESPACE, SLOTS_DAEMON_SET};
use kproxy_proto::Problem;

use super::Reconciler;
use crate::{
    attempt::Attempt,
    effect::{Effect, LauncherKind, Task},
    files::Pod,
    observed::Pulled,
    slots::{SlotImages, SlotsPod},
    spec::Desired,
};

/// For the DaemonSet's controller and the scheduler.
const POD_COMES_WITHIN: Duration = Duration::from_secs(30);

impl Reconciler {
    pub(super) fn tend_slots(&mut self) {
        let Some(wanted) = self.slot_images_to_set() else {
            self.slot_images.take_if(|attempt| !attempt.running);
            return;
        };
        let is_due = self.slot_images.as_ref().is_none_or(|last| match &last.outcome {
            _ if last.subject != wanted => !last.running,
            // The watch is late, or a webhook rewrites images.
            Some(Ok(())) => false,
            _ => last.may_retry(self.observed.now),
        });
        if is_due && self.observed.link.up_since().is_some() {
            Attempt::start(&mut self.slot_images, wanted.clone());
            self.effects.push(Effect::Start(Task::SetSlotImages(wanted)));
        }
    }

    fn slot_images_to_set(&self) -> Option<SlotImages> {
        let image = |pod: &Pod| Some((pod.slot?, pod.target.as_ref()?.revision.image.clone()));
        let assigned = self.observed.pods_in_slots().map(image).collect::<Option<_>>()?;
        self.slots_pod().filter(|_| self.may_change_slots())?.change_for(&assigned)
    }

    /// The label stays between two pods, as its removal deletes the slots.
    pub(super) fn slots_label_to_set(&self) -> Option<bool> {
        let (has_label, inputs) = (self.cluster.as_ref()?.facts.has_slots_label(), self.inputs());
        let will_be_used = || inputs.target().is_some_and(|target| inputs.launcher_for(&target) == LauncherKind::Slots);
        let wanted = self.observed.pods_in_slots().next().is_some() || has_label && will_be_used();
        (wanted != has_label && self.may_change_slots()).then_some(wanted)
    }

    fn may_change_slots(&self) -> bool {
        !matches!(self.spec.desired, Desired::Unknown | Desired::Unmanaged)
    }

    /// Remembered for as long as the node has a pod of the image, or could roll back to one.
    pub(super) fn remember_access(&mut self, image: &str, pulled: Pulled) {
        let targets = self.observed.files.pods.values().flat_map(|pod| &pod.target).chain(&self.journal.confirmed);
        let in_use = Vec::from_iter(targets.map(|target| &target.revision.image));
        let mut images = self.journal.images_needing_secret.clone();
        images.retain(|known| known != image && in_use.contains(&known));
        images.extend((pulled == Pulled::NeedsSecret).then(|| image.to_owned()));
        if images != self.journal.images_needing_secret {
            self.edit_journal().images_needing_secret = images;
        }
    }

    pub(super) fn slots_pod(&self) -> Option<&SlotsPod> {
        self.watches.snapshot.as_ref()?.node.slots_pod.as_ref()
    }

    /// What really runs there, if someone has set another image.
    pub(super) fn image_of(&self, pod: &Pod) -> String {
        let container = pod.slot.and_then(|slot| self.slots_pod()?.containers.get(&slot));
        container.filter(|it| it.annotation == pod.image).map_or(&pod.image, |it| &it.image).clone()
    }

    pub(super) fn slots_note(&self, pod: &Pod) -> Option<String> {
        let why = self.inputs().static_pod_limits().why_slots(&pod.image)?;
        Some(format!("kube-proxy runs in slot {} of an ordinary pod: {why}", pod.slot?))
    }

    /// Why a slot does not run what it has been given.
    pub(super) fn slots_problem(&self) -> Option<Problem> {
        let observed = &self.observed;
        let (slot, since) = observed.gateless_since.iter().find_map(|(id, since)| {
            Some((observed.files.pods.get(id)?.slot?, *since)).filter(|_| observed.link.up_since().is_some())
        })?;
        let failure = self.slot_images.as_ref().and_then(|attempt| attempt.outcome.clone()?.err());
        let (message, remedy) = match (failure, self.slots_pod()) {
            (Some(cause), _) => (
                format!("the slots' images cannot be set: {cause}"),
                "install the chart again; see that no admission webhook refuses the change".into(),
            ),
            (None, Some(pod)) => (
                format!(
                    "slot {slot} of pod {} does not start: {}",
                    pod.name,
                    pod.trouble.as_ref().or(pod.containers.get(&slot)?.trouble.as_ref())?
                ),
                "the kubelet pulls this image itself, so a private one needs its Secret in the chart's \
                 `imagePullSecrets`; after adding it, delete that pod"
                    .into(),
            ),
            (None, None) if observed.now.since(since) > POD_COMES_WITHIN => (
                format!("DaemonSet {SLOTS_DAEMON_SET} has put no pod on this node, which cannot use a static pod"),
                format!("`kubectl -n {NAMESPACE} describe daemonset {SLOTS_DAEMON_SET}` says why"),
            ),
            (None, None) => return None,
        };
        Some(Problem { kind: "SlotNotStarting".into(), message, remedy })
    }
}

//! The model of the slots: their DaemonSet, their pod, and which kind of pod the kubelet starts.

use kproxy_gate::{PodId, slot::Slot};
use kproxy_reconciler::{Pulled, SlotContainer, SlotImages, SlotsPod};

use super::node::SimNode;

impl SimNode {
    fn image_of(&self, pod: &PodId) -> Option<&String> {
        Some(&self.folders.get(pod)?.target.as_ref()?.revision.image)
    }

    pub fn access_to(&self, image: &str) -> Pulled {
        if self.verifies_images && image.contains("private") { Pulled::NeedsSecret } else { Pulled::ForAnyPod }
    }

    fn can_be_static(&self, pod: &PodId) -> bool {
        !self.no_static_pods && self.image_of(pod).is_none_or(|image| self.access_to(image) == Pulled::ForAnyPod)
    }

    /// Static pods are used wherever they work, and only a node that needs the slots' pod has it.
    pub fn is_well_placed(&self, pod: &PodId) -> bool {
        self.can_be_static(pod) == self.slots_pod.is_none()
    }

    pub(super) fn has_container_for(&self, pod: &PodId) -> bool {
        let Some(slot) = self.slots.get(pod) else { return self.can_be_static(pod) };
        let container = self.slots_pod.as_ref().and_then(|it| it.containers.get(slot));
        container.is_some_and(|it| self.image_of(pod).is_none_or(|image| it.annotation == *image))
    }

    pub(super) fn assign(&mut self, pod: &PodId) {
        let free = Slot::BOTH.into_iter().find(|slot| !self.slots.values().any(|taken| taken == slot));
        self.require(free.is_some(), "two slots are enough");
        self.slots.extend(free.map(|slot| (pod.clone(), slot)));
    }

    pub fn withdraw(&mut self, pod: &PodId) {
        self.manifests.remove(pod);
        self.slots.remove(pod);
    }

    /// Says whether the pod came or went. A new one restores its images by itself.
    pub(super) fn run_daemon_set(&mut self) -> bool {
        if self.api_down || self.has_slots_label == self.slots_pod.is_some() {
            return false;
        }
        self.slots_pod =
            self.has_slots_label.then(|| SlotsPod { name: self.now.time.0.to_string(), ..Default::default() });
        let assigned = self.slots.iter().filter_map(|(pod, slot)| Some((*slot, self.image_of(pod)?.clone()))).collect();
        if let Some(change) = self.slots_pod.as_ref().and_then(|pod| pod.change_for(&assigned)) {
            self.set_slot_images(change).expect("the pod is there");
        }
        true
    }

    pub fn set_slot_images(&mut self, SlotImages { pod, images }: SlotImages) -> Result<(), String> {
        let pod = self.slots_pod.as_mut().filter(|it| it.name == pod).ok_or("no such pod")?;
        for (slot, image) in images {
            pod.containers.insert(slot, SlotContainer { annotation: image.clone(), image, trouble: None });
        }
        Ok(())
    }

    pub fn delete_slots_pod(&mut self) {
        self.slots_pod = None;
        self.slots.clone().keys().for_each(|pod| self.kill_gate(pod));
    }

    /// The folder goes with what is in it.
    pub fn toggle_static_pods(&mut self) {
        self.no_static_pods = !self.no_static_pods;
        for pod in
            self.manifests.clone().iter().filter(|pod| !self.slots.contains_key(pod)).cloned().collect::<Vec<_>>()
        {
            self.withdraw(&pod);
            self.kill_gate(&pod);
        }
    }
}

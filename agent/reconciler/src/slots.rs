//! The pod that holds a node's two slots, and the images that it should have.

use std::collections::BTreeMap;

use kproxy_gate::slot::Slot;
use kproxy_policy::names::SLOT_ANNOTATION;
use serde_json::Value;

/// The kubelet gives these as reasons while all is well.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotsPod {
    pub name: String,
    pub containers: BTreeMap<Slot, SlotContainer>,
    /// Why the pod as a whole does not start.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotContainer {
    pub image: String,
    /// The image that the slot is told it has. It differs after `kubectl set image`.
    pub annotation: String,
    pub trouble: Option<String>,
}

/// New images for some of a pod's slots.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotImages {
    pub pod: String,
    pub images: BTreeMap<Slot, String>,
}

impl SlotsPod {
    /// `None` for a pod that is on its way out.
    pub fn from_object(pod: &Value) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let find = |list: &Value, key: &str, name: &str| {
            list.as_array().into_iter().flatten().find(|item| item[key] == name).cloned().unwrap_or_default()
        };
        let waiting = |container: &Value| {
            let waiting = &container["state"]["waiting"];
            let reason = waiting["reason"].as_str().filter(|reason| !STARTING.contains(reason))?;
            Some(format!("{reason}: {}", text(&waiting["message"])))
        };
        let container = |slot: Slot| SlotContainer {
            image: text(&find(&pod["spec"]["containers"], "name", slot.name())["image"]),
            annotation: text(&metadata["annotations"][format!("{SLOT_ANNOTATION}{slot}")]),
            trouble: waiting(&find(&status["containerStatuses"], "name", slot.name())),
        };
        (metadata["deletionTimestamp"].is_null() && status["phase"] != "Failed").then(|| Self {
            name: text(&metadata["name"]),
            containers: Slot::BOTH.map(|slot| (slot, container(slot))).into(),
            trouble: waiting(&status["initContainerStatuses"][0]),
        })
    }

    /// What gives each slot the image that it has been `assigned`. An idle slot gets the other's, so that the next
    /// change of configuration need not wait for the kubelet.
    pub fn change_for(&self, assigned: &BTreeMap<Slot, String>) -> Option<SlotImages> {
        let other = assigned.values().next()?;
        let wanted = Slot::BOTH.map(|slot| (slot, assigned.get(&slot).unwrap_or(other).clone()));
        let differs = |(slot, image): &(Slot, String)| {
            self.containers.get(slot).is_none_or(|found| found.image != *image || found.annotation != *image)
        };
        let images: BTreeMap<_, _> = wanted.into_iter().filter(differs).collect();
        (!images.is_empty()).then(|| SlotImages { pod: self.name.clone(), images })
    }
}

//! The writes that bring a node its slots' pod, and give that its images.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod};
use kproxy_gate::slot::Slot;
use kproxy_policy::names::{LAUNCHER_LABEL, NAMESPACE, SLOT_ANNOTATION, SLOTS};
use kproxy_reconciler::SlotsChange;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::client::{Api, call};

pub async fn change(api: &Api, node: &str, change: &SlotsChange) -> anyhow::Result<()> {
    match change {
        SlotsChange::Label(wanted) => {
            let patch = Patch::Merge(json!({"metadata": {"labels": {LAUNCHER_LABEL: wanted.then_some(SLOTS)}}}));
            let nodes = kube::Api::<Node>::all(api.client());
            call(nodes.patch_metadata(node, &PatchParams::default(), &patch)).await.map(drop)
        }
        SlotsChange::Images { pod, images } => set_images(api, pod, images).await,
    }
}

/// Image and annotation change as one, so a container never starts with a false annotation.
pub async fn set_images(api: &Api, pod: &str, images: &BTreeMap<Slot, String>) -> anyhow::Result<()> {
    let annotations =
        BTreeMap::from_iter(images.iter().map(|(slot, image)| (format!("{SLOT_ANNOTATION}{slot}"), image)));
    let containers = Vec::from_iter(images.iter().map(|(slot, image)| json!({"name": slot.name(), "image": image})));
    let patch = Patch::Strategic(json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}}));
    let pods = kube::Api::<Pod>::namespaced(api.client(), NAMESPACE);
    call(pods.patch_metadata(pod, &PatchParams::default(), &patch)).await.map(drop)
}

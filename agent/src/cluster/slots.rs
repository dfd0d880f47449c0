//! Giving the slots their images.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kproxy_policy::names::{NAMESPACE, SLOT_ANNOTATION};
use kproxy_reconciler::SlotImages;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::client::{Api, call};

/// Image and annotation change as one, so a container never starts with a false annotation.
pub async fn set_images(api: &Api, SlotImages { pod, images }: &SlotImages) -> anyhow::Result<()> {
    let annotations =
        BTreeMap::from_iter(images.iter().map(|(slot, image)| (format!("{SLOT_ANNOTATION}{slot}"), image)));
    let containers = Vec::from_iter(images.iter().map(|(slot, image)| json!({"name": slot.name(), "image": image})));
    let patch = Patch::Strategic(json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}}));
    let pods = kube::Api::<Pod>::namespaced(api.client(), NAMESPACE);
    call(pods.patch_metadata(pod, &PatchParams::default(), &patch)).await.map(drop)
}

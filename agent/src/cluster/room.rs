//! Whether a new static pod fits. The kubelet takes every static pod for critical, and evicts others to admit it.

use kproxy_node::Room;
use kproxy_policy::{names, thousandths};
use serde::Deserialize;
use serde_json::Value;

use super::Api;

const RESOURCES: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];

/// Only what is counted: a node's pods can run to megabytes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    labels: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Value,
    overhead: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Value,
    restart_policy: Option<String>,
}

/// `ours` are the pods of ours that the kubelet has, and `new` the one to come, as manifests.
pub async fn count(api: &Api, node: &str, allocatable: &Value, ours: &[Value], new: &Value) -> anyhow::Result<Room> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Pod>,
    }
    let selector = format!("spec.nodeName%3D{node},status.phase!%3DSucceeded,status.phase!%3DFailed");
    let List { items: mut others } =
        api.get(&format!("/api/v1/pods?resourceVersion=0&fieldSelector={selector}")).await?;
    // Their mirrors come and go late.
    others.retain(|pod| {
        pod.metadata.namespace != names::KUBE_SYSTEM || pod.metadata.labels[names::REVISION_LABEL].is_null()
    });
    let ours = ours.iter().map(Pod::deserialize).collect::<Result<Vec<_>, _>>()?;
    Ok(room(allocatable, &others, &ours, &Pod::deserialize(new)?))
}

fn room(allocatable: &Value, others: &[Pod], ours: &[Pod], new: &Pod) -> Room {
    let fits_beside = |ours: &[Pod]| {
        RESOURCES.iter().filter(|resource| new.request(resource) > 0).all(|resource| {
            let requested: u128 = others.iter().chain(ours).chain([new]).map(|pod| pod.request(resource)).sum();
            thousandths(&allocatable[resource]).is_none_or(|allocatable| requested <= allocatable)
        })
    };
    let needs_no_more = || RESOURCES.iter().all(|it| new.request(it) <= ours.iter().map(|pod| pod.request(it)).sum());
    if fits_beside(ours) {
        Room::Beside
    } else if fits_beside(&[]) || needs_no_more() {
        Room::InPlace
    } else {
        Room::Nowhere
    }
}

impl Pod {
    fn request(&self, resource: &str) -> u128 {
        if resource == "pods" {
            return 1000;
        }
        // A manifest has not been through the defaulting that makes a lone limit the request.
        let stated = |resources: &Value| {
            thousandths(&resources["requests"][resource]).or(thousandths(&resources["limits"][resource]))
        };
        let of = |container: &Container| stated(&container.resources).unwrap_or_default();
        let (mut sidecars, mut starting) = (0, 0);
        for container in &self.spec.init_containers {
            starting = starting.max(sidecars + of(container));
            sidecars += if container.restart_policy.is_some() { of(container) } else { 0 };
        }
        let running = sidecars + self.spec.containers.iter().map(of).sum::<u128>();
        stated(&self.spec.resources).unwrap_or(running.max(starting))
            + thousandths(&self.spec.overhead[resource]).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(cpu: &str) -> Pod {
        Pod::deserialize(json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}})).unwrap()
    }

    #[test]
    fn the_pod_count_and_the_requests_both_limit() {
        let room = |pods: &str, other: &str, new: &str| {
            room(&json!({"pods": pods, "cpu": "1", "memory": "1Gi"}), &[pod(other)], &[pod("100m")], &pod(new))
        };
        assert_eq!(room("3", "0.8", "100m"), Room::Beside);
        assert_eq!(room("2", "0.8", "100m"), Room::InPlace);
        assert_eq!(room("1", "0.8", "100m"), Room::InPlace);
        assert_eq!(room("3", "801m", "100m"), Room::InPlace);
        assert_eq!(room("3", "801m", "200m"), Room::Nowhere);
        assert_eq!(room("3", "2", "0"), Room::Beside);
    }

    #[test]
    fn init_containers_sidecars_and_overhead_count_as_the_kubelet_counts_them() {
        let asks = |memory: &str| json!({"requests": {"memory": memory}});
        let spec = json!({"spec": {
            "initContainers": [{"resources": asks("1Ki"), "restartPolicy": "Always"}, {"resources": asks("5e3")}],
            "containers": [{"resources": asks("2k")}],
            "overhead": {"memory": 6},
        }});
        assert_eq!(Pod::deserialize(spec).unwrap().request("memory"), (1024 + 5000 + 6) * 1000);
    }
}

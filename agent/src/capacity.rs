//! Whether a new static pod fits. The kubelet takes every static pod for critical, and evicts others to admit it.

use kproxy_policy::thousandths;
use kproxy_reconciler::Capacity;
use serde_json::Value;

use crate::host::Load;

const RESOURCES: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];

/// In thousandths, for each of [`RESOURCES`].
type Requests = [u128; RESOURCES.len()];

/// `ours` are the pods of ours that the kubelet has, and `new` the one to come, as manifests.
pub fn count(load: Load, allocatable: &Value, ours: &[Value], new: &Value) -> Capacity {
    let new = requests(new);
    let ours: Requests = std::array::from_fn(|index| ours.iter().map(|pod| requests(pod)[index]).sum());
    // What a node-critical pod requests of memory does not show in the load, so ours is not taken out of that.
    let others = [
        (u128::from(load.pods) * 1000).saturating_sub(ours[0]),
        u128::from(load.milli_cpu).saturating_sub(ours[1]),
        u128::from(load.memory_bytes) * 1000,
        0,
    ];
    let needs = || new.into_iter().enumerate().filter(|(_, amount)| *amount > 0);
    let fits_beside = |ours: Requests| {
        needs().all(|(index, amount)| {
            let requested = others[index] + ours[index] + amount;
            thousandths(&allocatable[RESOURCES[index]]).is_none_or(|allocatable| requested <= allocatable)
        })
    };
    if fits_beside(ours) {
        Capacity::Beside
    } else if fits_beside(Requests::default()) || needs().all(|(index, amount)| amount <= ours[index]) {
        Capacity::InPlace
    } else {
        Capacity::Nowhere
    }
}

/// Our pod has one container. A manifest has not been through the defaulting that makes a lone limit the request.
fn requests(manifest: &Value) -> Requests {
    let resources = &manifest["spec"]["containers"][0]["resources"];
    RESOURCES.map(|resource| {
        let stated = ["requests", "limits"].into_iter().find_map(|list| thousandths(&resources[list][resource]));
        if resource == "pods" { 1000 } else { stated.unwrap_or_default() }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(resources: Value) -> Value {
        json!({"spec": {"containers": [{"resources": resources}]}})
    }

    #[test]
    fn the_pod_count_and_the_requests_both_limit() {
        let cpu = |cpu: &str| pod(json!({"requests": {"cpu": cpu}}));
        let fits = |pods: &str, milli_cpu: u64, new: &str| {
            let load = Load { pods: 2, milli_cpu, memory_bytes: 0 };
            count(load, &json!({"pods": pods, "cpu": "1", "memory": "1Gi"}), &[cpu("100m")], &cpu(new))
        };
        assert_eq!(fits("3", 900, "100m"), Capacity::Beside);
        assert_eq!(fits("2", 900, "100m"), Capacity::InPlace);
        assert_eq!(fits("1", 900, "100m"), Capacity::InPlace);
        assert_eq!(fits("3", 901, "100m"), Capacity::InPlace);
        assert_eq!(fits("3", 901, "200m"), Capacity::Nowhere);
        assert_eq!(fits("3", 2100, "0"), Capacity::Beside);
    }

    #[test]
    fn a_lone_limit_is_the_request() {
        let limited = pod(json!({"limits": {"memory": "1Mi"}}));
        let fits =
            |memory_bytes| count(Load { memory_bytes, ..Load::default() }, &json!({"memory": "2Mi"}), &[], &limited);
        assert_eq!((fits(1 << 20), fits((1 << 20) + 1)), (Capacity::Beside, Capacity::Nowhere));
    }
}

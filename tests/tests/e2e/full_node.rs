//! A node with no room for a parked pod.

use kproxy_tests::lab::{Lab, N1, REGISTRY, fault, sh, until_sh};

#[tokio::test]
async fn the_change_arrives_and_no_pod_is_evicted() {
    let _lab = Lab::baseline().await;
    let tenant = format!(
        r#"kubectl run tenant --image {REGISTRY}/pause:3.10 --overrides '{{"spec": {{"nodeName": "n1"}}}}'
        kubectl wait pod/tenant --for condition=Ready --timeout 2m"#
    );
    fault::inject(&tenant, "kubectl delete pod tenant --ignore-not-found --now").await;
    let state = "kubectl get pod tenant -o 'jsonpath={.status.phase} {.status.containerStatuses[0].containerID}'";
    let running = sh(state).await;

    // The tenant, the agent and kube-proxy.
    N1.add_kubelet_flags("--max-pods=3").await;
    until_sh("the limit", "kubectl wait node/n1 --for 'jsonpath={.status.allocatable.pods}=3'").await;

    N1.change(&[]).await;
    let after = N1.converges().await;
    // The idle slot takes no room.
    assert_eq!(after.says("rehearsal was skipped: the node has no room"), after.slot().is_none(), "{after:#?}");
    assert_eq!(sh(state).await, running);
}

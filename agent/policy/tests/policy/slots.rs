//! Nodes that run kube-proxy in slots.

use kproxy_gate::PodId;

use crate::cluster::{TestCluster, assert_has, container_patch, spec_patch};

fn node() -> TestCluster {
    TestCluster::of("eks").label("kproxy/launcher", "slots")
}

#[test]
fn a_slot_gets_the_static_pods_command_and_variables() {
    let variables =
        "{name: A, value: '$(NODE)/$$(NODE)'}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}";
    let rendered = node().with(&container_patch(&format!("env: [{variables}], args: ['--vmodule=a$$b=2']"))).rendered();
    let assignment = kproxy_policy::assignment(&PodId::new("r", 1), &rendered.pod, "node", "");
    assert_eq!(assignment.env["A"], "node/$(NODE)");
    assert!(assignment.command[0].ends_with("/0123/kproxy-gate") && assignment.command.ends_with(&rendered.command));
    assert_eq!(assignment.image, node().image());
}

#[test]
fn a_patch_that_needs_a_pod_of_its_own_is_refused_there_alone() {
    for (patch, setting) in [
        (spec_patch("volumes: [{name: extra, emptyDir: {}}]"), "pod.spec.volumes[extra]"),
        (spec_patch("hostIPC: true"), "pod.spec.hostIPC"),
        (container_patch("resources: {requests: {memory: 1Gi}}"), "requests.memory"),
        (container_patch("env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]"), "env[IP]"),
    ] {
        assert_has(&node().with(&patch).errors(), &[setting, "runs in a slot", "`nodeSelector`"]);
        assert_eq!(TestCluster::of("eks").with(&patch).errors(), "");
    }
}

//! What an operator does with kubectl, and what the Node shows.

use kproxy_tests::lab::{Lab, N1, N2, N3, fault, sh, try_sh, until_sh};

fn condition(node: &str) -> String {
    format!(r#"kubectl get node {node} -o 'jsonpath={{.status.conditions[?(@.type=="KubeProxyReady")]}}'"#)
}

#[tokio::test]
async fn deleting_a_pod_is_refused_and_a_rollout_restart_shows_one_pod_a_node_throughout() {
    let _lab = Lab::baseline().await;
    until_sh("the condition", "kubectl wait node/n1 --for condition=KubeProxyReady").await;
    let (before, shown) = ([N1.now().await, N2.now().await], sh(&condition("n1")).await);
    let doctor = N1.ctl("doctor").await.stdout;
    assert!(doctor.contains("pods request up to"), "{doctor}");

    let refusal = try_sh("kubectl -n kube-system delete pod -l kproxy/revision").await.stderr;
    assert!(refusal.contains("kproxyctl restart --node n1"), "{refusal}");

    let pods = |selector: &str| format!("kubectl -n kube-system get pods -l {selector} --no-headers | wc -l");
    let count = |selector: &str, number: u8| format!("[[ $({}) == {number} ]]", pods(selector));
    sh("kubectl -n kube-system rollout restart daemonset/kube-proxy").await;
    until_sh("a twin", &format!("[[ $({}) != 0 ]]", pods("k8s-app=kube-proxy.twin"))).await;
    until_sh("one pod a node", &count("k8s-app=kube-proxy", 2)).await;
    for (node, before) in [N1, N2].into_iter().zip(&before) {
        node.until("a new pod", |sight| sight.pod() != before.pod() && sight.manifests.len() == 1).await;
        assert_eq!(node.works().await.status.revision, before.status.revision);
    }
    until_sh("the old mirrors to go", &count("kproxy/revision", 2)).await;
    until_sh("the new ones to show", &count("k8s-app=kube-proxy", 2)).await;
    assert_eq!(sh(&condition("n1")).await, shown);
}

#[tokio::test]
async fn a_node_that_joins_is_adopted_and_loses_its_taint() {
    let _lab = Lab::baseline().await;
    sh("kproxyctl adopt ALL").await;

    fault::inject("lab join n3; kubectl taint node n3 kproxy/not-ready:NoSchedule", "lab remove n3").await;
    N3.until_mode("Managed").await;
    N3.converges().await;
    let node = sh("kubectl get node n3 -o 'jsonpath={.metadata.labels} {.spec.taints}'").await;
    assert!(node.contains("kproxy/managed") && !node.contains("kproxy/not-ready"), "{node}");
    until_sh("the condition", "kubectl wait node/n3 --for condition=KubeProxyReady").await;
    sh("lab remove n3").await;
}

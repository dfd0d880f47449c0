//! Moving nodes between the provider's DaemonSet and kproxy.

use kproxy_tests::lab::{Lab, N1, N2, N3, fault, pod_ranges, provider_image, sh, traffic};

#[tokio::test]
async fn release_and_adopt_lose_no_request_and_leave_the_other_node_alone() {
    let _lab = Lab::baseline().await;

    for node in [N2, N1] {
        traffic::undisturbed(node, sh(&format!("kproxyctl release {node}"))).await;
        assert_eq!(node.works().await.status.mode, "Yielded");
    }
    let bystander = N2.now().await;

    traffic::undisturbed(N1, sh("kproxyctl adopt n1")).await;
    assert_eq!(N1.converges().await.status.image_source, "discovered");
    traffic::undisturbed(N1, sh("kproxyctl release n1")).await;
    N1.until("our pod to go", |sight| sight.manifests.is_empty()).await;
    assert_eq!(N1.works().await.status.mode, "Yielded");
    N2.works_as(&bystander).await;
}

#[tokio::test]
async fn kubeadm_putting_its_daemon_set_back_ends_with_one_kube_proxy() {
    let _lab = Lab::baseline().await;

    sh("lab phase addon kube-proxy").await;
    for node in [N1, N2] {
        node.until("the provider's kube-proxy alone", |sight| sight.pid().is_some() && sight.pod().is_none()).await;
        let sight = node.works().await;
        assert!(sight.status.reason.contains("kube-proxy"), "{sight:#?}");
    }
}

#[tokio::test]
async fn a_new_node_gets_the_settings_of_a_retired_provider() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    fault::inject("kproxyctl adopt ALL --retire-provider", "kproxyctl release ALL || lab phase addon kube-proxy").await;
    assert_eq!(sh("kubectl -n kube-system get daemonsets -o name").await, "");

    fault::inject("lab join n3", "lab remove n3").await;
    let sight = N3.converges().await;
    assert_eq!((&sight.status.revision, &sight.status.image), (&before.status.revision, &provider_image()));
    assert!(N3.sh(&format!("cat {}", sight.config())).await.contains(&pod_ranges()));
    N1.works_as(&before).await;

    sh("lab remove n3; kproxyctl release ALL").await;
    assert_eq!(N1.works().await.status.mode, "Yielded");
}

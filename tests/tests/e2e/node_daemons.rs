//! The kubelet and the runtime come and go.

use kproxy_tests::lab::{Lab, N1, REGISTRY, overrides, provider_version, sh, unique};

#[tokio::test]
async fn restarting_containerd_or_the_kubelet_keeps_the_process() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    for daemon in ["containerd", "kubelet"] {
        N1.restart_daemon(daemon).await;
        N1.keeps("its kube-proxy", 20, |sight| sight.proxies == before.proxies).await;
        N1.works_as(&before).await;
    }

    // The agent has to pull a new tag, through the runtime's new socket.
    let tag = format!("{}-{}", provider_version(), unique());
    sh(&format!("crane tag {REGISTRY}/kube-proxy:{} {tag}", provider_version())).await;
    N1.change(&[&overrides::image(&format!("{REGISTRY}/kube-proxy:{tag}"))]).await;
    N1.converges().await;
    N1.ctl("doctor").await.success();
}

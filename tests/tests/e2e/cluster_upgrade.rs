//! Kubernetes is upgraded under kproxy.

use kproxy_tests::lab::{Lab, N1, N2, outage::Outage, provider_image, sh, traffic, until_sh};

#[tokio::test]
async fn from_1_33_to_1_34_with_kubeadms_add_on_phase_loses_no_request() {
    let _lab = Lab::baseline_on("1.33").await;
    assert_eq!(N1.proxy_version().await, "v1.33.4");

    let upgrade = async {
        Outage::during(N1, "lab upgrade 1.34").await.assert_none();
        // kubeadm has put its DaemonSet back on every node.
        for node in [N1, N2] {
            node.until("the provider's kube-proxy alone", |sight| sight.pid().is_some() && sight.pod().is_none()).await;
            assert_eq!(node.works().await.status.mode, "Yielded");
        }
        until_sh("both agents to be known", "kproxyctl adopt ALL --dry-run").await;
        sh("kproxyctl adopt ALL").await;
        for node in [N1, N2] {
            assert_eq!(node.converges().await.status.image, provider_image());
            assert_eq!(node.proxy_version().await, "v1.34.3");
        }
    };
    traffic::undisturbed(N1, traffic::undisturbed(N2, upgrade)).await;
}

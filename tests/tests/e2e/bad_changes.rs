//! A change that cannot work is found out before the old kube-proxy is stopped.

use kproxy_tests::lab::{Lab, N1, REGISTRY, fault, overrides, provider_image, provider_version};

#[tokio::test]
async fn core_a_missing_tag_a_malformed_digest_and_an_unknown_field_are_named() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;
    fault::suspend_admission().await;
    let missing = format!("{}99", provider_version());

    for (document, cause) in [
        (overrides::image(&format!("{}99", provider_image())), missing.as_str()),
        (overrides::image("registry.k8s.io/kube-proxy@sha256:abc"), "digest"),
        ("kubeProxy: {config: {mdoe: nftables}}".into(), "mdoe"),
    ] {
        N1.change(&[&document]).await;
        let sight = N1.until(&format!("a reason with {cause:?}"), |sight| sight.status.reason.contains(cause)).await;
        assert_eq!(sight.status.image, provider_image());
        N1.works_as(&before).await;
    }
}

#[tokio::test]
async fn what_fails_its_check_is_rejected() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    // Each is well formed, so only the node can tell.
    let no_kube_proxy = overrides::image(&format!("{REGISTRY}/busybox:lab"));
    let bad_flag = r#"kubeProxy: {extraArgs: ["--feature-gates=NoSuchGate=true"]}"#;
    let bad_config = "kubeProxy: {config: {iptables: {syncPeriod: 1s, minSyncPeriod: 10s}}}";
    for document in [&no_kube_proxy, bad_flag, bad_config] {
        N1.change(&[document]).await;
        N1.rejects_plan().await;
        N1.works_as(&before).await;
    }
}

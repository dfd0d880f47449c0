//! `kubeProxy.enabled`.

use kproxy_tests::lab::{Lab, N1, REGISTRY, fault, overrides, quote, sh, traffic};

#[tokio::test]
async fn core_a_node_with_no_rules_gets_kube_proxy_and_a_pod_reaches_a_cluster_ip() {
    let _lab = Lab::baseline().await;

    overrides::set(&[&N1.only("kubeProxy: {enabled: false}")]).await;
    N1.until("no kube-proxy, as intended", |sight| {
        sight.status.mode == "Disabled"
            && sight.status.healthy
            && sight.proxies.is_empty()
            && sight.manifests.is_empty()
    })
    .await;
    N1.until_sh("the rules to go", "! { iptables-save -t nat; ip6tables-save -t nat; } | grep -q KUBE-SVC-").await;
    assert!(!traffic::flows_through(N1).await);

    overrides::clear().await;
    N1.converges().await;
    let client = format!(
        r#"kubectl run client --image {REGISTRY}/busybox:lab --restart Never --overrides '{{"spec": {{"nodeName": "n1"}}}}' \
            --command -- wget -q -O - {}"#,
        traffic::cluster_ip_urls().iter().map(|url| quote(url)).collect::<Vec<_>>().join(" ")
    );
    fault::inject(&client, "kubectl delete pod client --ignore-not-found").await;
    sh("kubectl wait pod/client --for 'jsonpath={.status.phase}=Succeeded' --timeout 2m").await;
}

//! A likeness of a control-plane node, whose kubelet names an API server at the node's own address.

use std::net::SocketAddr;

use kproxy_tests::lab::{Lab, N1, families, traffic};

const SHARED: &str = "/etc/kubernetes/admin.conf";

async fn until_kube_proxy_is_given(words: &str) {
    N1.until_sh(words, &format!("grep -qF '{words}' /var/lib/kproxy/credentials/kubeconfig")).await;
}

async fn inject_rule(table: &str, rule: &str) {
    let iptables = families()[0].iptables;
    let command = |verb| format!("{iptables} -t {table} {verb} OUTPUT -p tcp {rule}");
    N1.inject(&command("-I"), &command("-D")).await;
}

#[tokio::test]
async fn neither_the_agent_nor_kube_proxy_depends_on_the_nodes_own_api_server() {
    let _lab = Lab::baseline().await;
    let own = SocketAddr::new(N1.addresses()[0], 16443);
    let real = SocketAddr::new(families()[0].lab.parse().unwrap(), 6443);
    inject_rule("nat", &format!("--dport 16443 -j DNAT --to {real}")).await;
    // The kubelet has read its kubeconfig already, and goes on as it was.
    let kubeconfigs = format!(
        "cp $KUBELET_KUBECONFIG /run/kubeconfig; echo 'clusters: [{{cluster: {{server: \"https://{real}\", tls-server-name: kubernetes.default}}}}]' >{SHARED}; \
        echo 'clusters: [{{cluster: {{server: \"https://{own}\", tls-server-name: kubernetes}}}}]' >$KUBELET_KUBECONFIG"
    );
    N1.inject(&kubeconfigs, &format!("rm -f {SHARED}; mv /run/kubeconfig $KUBELET_KUBECONFIG")).await;
    until_kube_proxy_is_given("kubernetes.default\"").await;
    assert!(N1.ctl("doctor").await.success().contains(SHARED));

    N1.sh(&format!("rm {SHARED}")).await;
    until_kube_proxy_is_given(&own.to_string()).await;
    N1.ctl("restart").await.success();
    let before = N1.now().await;

    inject_rule("filter", "-m conntrack --ctorigdstport 16443 -j REJECT --reject-with tcp-reset").await;
    // A server that ends also closes its idle connections, which the rule alone leaves open for minutes.
    N1.sh("ss --kill dport = :16443").await;
    until_kube_proxy_is_given("kubernetes.default.svc").await;
    N1.until("a kube-proxy that takes the new way", |sight| sight.proxies != before.proxies && sight.status.healthy)
        .await;
    traffic::is_followed_by(N1).await;
}

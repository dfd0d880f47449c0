//! The two ways to remove kproxy.

use kproxy_tests::lab::{self, Lab, N1, N2, sh, traffic, until_sh};

#[tokio::test]
async fn helm_uninstall_leaves_kube_proxy_syncing_and_a_later_install_takes_it_back() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    sh("helm -n kproxy-system uninstall kproxy").await;
    N1.until_sh("the agent to end", "! pidof kproxy-agent").await;
    traffic::is_followed_by(N1).await;
    // An open watch outlives its token, so only a new process shows that the token is still good.
    N1.signal("KILL", &before).await;
    let alone = N1.until("the gate to restart it", |sight| sight.pod().is_some() && sight.pid() != before.pid()).await;
    traffic::is_followed_by(N1).await;

    lab::install().await;
    N1.reaches_plan().await;
    N1.works_as(&alone).await;
}

#[tokio::test]
async fn kproxyctl_uninstall_leaves_no_trace() {
    let _lab = Lab::baseline().await;

    traffic::undisturbed(N1, sh("kproxyctl uninstall")).await;

    for node in [N1, N2] {
        node.until("the provider's kube-proxy alone", |sight| {
            sight.pid().is_some() && sight.pod().is_none() && sight.manifests.is_empty()
        })
        .await;
        traffic::is_followed_by(node).await;
        assert_eq!(node.sh("find /var/lib/kproxy /run/kproxy ! -type d 2>/dev/null; true").await, "");
    }
    let kinds = "namespaces,clusterroles,clusterrolebindings,roles,rolebindings,validatingwebhookconfigurations,\
        validatingadmissionpolicies,validatingadmissionpolicybindings";
    until_sh("our objects to go", &format!("names=$(kubectl get {kinds} -A -o name); ! grep kproxy <<<\"$names\""))
        .await;
    let rest = sh("kubectl -n kube-system get nodes,daemonsets -o yaml").await;
    assert!(!rest.contains("kproxy/") && rest.contains("type: RollingUpdate"), "{rest}");
}

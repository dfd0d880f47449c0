//! Removal by accident is refused, and the documented ways still work.

use anyhow::ensure;
use http::Method;
use kproxy_tests::{
    api_server::ApiServer,
    program::{in_repository, on_path, run},
    wait,
};
use serde_json::Value;

const SAVED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kproxy-provider, namespace: kproxy-system}, \
    data: {objects.json: '{\"items\": []}'}}";
const NEEDED: [&str; 5] = [
    "namespace/kproxy-system",
    "serviceaccount/kube-proxy",
    "clusterrolebinding/kproxy-kube-proxy",
    "configmap/kproxy-provider",
    "daemonset/kproxy-slots",
];

async fn assert_guarded(server: &ApiServer) {
    wait::until("the policy", async || {
        let ended = server.kubectl(&["delete", "--dry-run=server", NEEDED[0]]).await;
        ensure!(ended.code == Some(1), "{ended:?}");
        Ok(())
    })
    .await;
    for object in NEEDED {
        let ended = server.kubectl(&["delete", "-n", "kproxy-system", object]).await;
        assert!(ended.code == Some(1) && ended.stderr.contains("`kproxyctl uninstall`"), "{object}: {ended:?}");
    }
}

async fn assert_uninstalls(server: &ApiServer) {
    server.kproxyctl(&["uninstall"]).await.success();
    let kinds = "namespaces,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let left = server.kubectl(&["get", kinds, "-oname"]).await.success();
    assert!(!left.contains("kproxy"), "{left}");
}

#[tokio::test]
async fn what_kube_proxy_needs_outlasts_kubectl_delete_in_any_order() {
    let mut server = ApiServer::start().await;
    server.start_controllers(&["namespace"]);
    let manifests = in_repository("deploy/manifests");
    let manifests = manifests.to_str().unwrap();
    let installed = server.kubectl(&["apply", "-k", manifests]).await;
    assert_eq!((installed.code, installed.stderr.as_str()), (Some(0), ""));
    server.apply(SAVED).await;
    assert_guarded(&server).await;
    let token = server.kubectl(&["create", "token", "kube-proxy", "-n", "kproxy-system"]).await.success();
    for kind in ["configmaps", "serviceaccounts"] {
        let all =
            server.request(Method::DELETE, &format!("/api/v1/namespaces/kproxy-system/{kind}"), &Value::Null).await;
        assert!(all.unwrap_err().to_string().contains("kproxyctl uninstall"));
    }

    // The worst order: every policy goes first, and the API server has noticed before the rest is deleted.
    let policies = "validatingadmissionpolicybindings,validatingadmissionpolicies";
    server.kubectl(&["delete", policies, "--all", "--wait=false"]).await.success();
    server.restart().await;
    let deleted = server.kubectl(&["delete", "-k", manifests, "--ignore-not-found"]).await;
    assert!(deleted.code == Some(1) && deleted.stderr.matches("`kproxyctl uninstall`").count() == 4, "{deleted:?}");
    assert_guarded(&server).await;
    server.kubectl(&["get", "services", "-A", "--token", token.trim()]).await.success();

    server.kubectl(&["apply", "-k", manifests]).await.success();
    assert_guarded(&server).await;
    assert_uninstalls(&server).await;

    // The way without kproxyctl, as the manual has it.
    server.kubectl(&["apply", "-k", manifests]).await.success();
    let unguard = r#"{"metadata": {"finalizers": null}}"#;
    server.kubectl(&["patch", policies, "kproxy-removal", "--type", "merge", "-p", unguard]).await.success();
    server.kubectl(&["delete", policies, "kproxy-removal", "--ignore-not-found"]).await.success();
    wait::until("the deletion", async || {
        let deleted = server.kubectl(&["delete", "-k", manifests, "--ignore-not-found"]).await;
        ensure!(deleted.code == Some(0), "{deleted:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn helm_uninstall_leaves_the_guard_and_a_later_install_takes_it_over() {
    let mut server = ApiServer::start().await;
    server.start_controllers(&["namespace"]);
    let chart = in_repository("deploy/chart");
    let helm = async |arguments: &[&str]| {
        run(server.command(on_path("helm")).args(arguments).arg("--namespace=kproxy-system"), "").await.success()
    };
    let install = ["install", "kproxy", chart.to_str().unwrap(), "--create-namespace"];
    helm(&install).await;
    server.apply(SAVED).await;
    helm(&["uninstall", "kproxy", "--wait"]).await;
    assert_guarded(&server).await;
    helm(&install).await;
    helm(&["upgrade", "kproxy", install[2], "--set=log.format=json"]).await;
    assert_guarded(&server).await;
    assert_uninstalls(&server).await;
}

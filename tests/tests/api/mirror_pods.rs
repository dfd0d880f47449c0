//! The mirrors of kproxy's static pods: who may delete them, and which of a node's Prometheus finds.

use anyhow::ensure;
use http::Method;
use kproxy_tests::{api_server::ApiServer, wait};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";

/// One of ours, unless it is named `theirs`.
async fn create(server: &ApiServer, name: &str, node: &str) {
    let mut pod = json!({
        "metadata": {"name": name, "labels": {"k8s-app": "kube-proxy"}, "annotations": {"prometheus.io/scrape": "true"}},
        "spec": {"nodeName": node, "containers": [{"name": "kube-proxy", "image": "kube-proxy"}]},
    });
    if name != "theirs" {
        pod["metadata"]["labels"]["kproxy/revision"] = "0123456789".into();
        pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "hash".into();
    }
    server.request(Method::POST, PODS, &pod).await.unwrap();
    let running = json!({"status": {"phase": "Running"}});
    server.request(Method::PATCH, &format!("{PODS}/{name}/status"), &running).await.unwrap();
}

async fn delete_as_a_kubelet(server: &ApiServer, name: &str) {
    server.request(Method::DELETE, &format!("{PODS}/{name}"), &json!({"gracePeriodSeconds": 0})).await.unwrap();
}

/// By the label, and by the annotation.
async fn until_found(server: &ApiServer, names: &[&str]) {
    wait::until("one pod a node", async || {
        let pods = server.request(Method::GET, PODS, &Value::Null).await?["items"].take();
        for (field, key, value) in
            [("labels", "k8s-app", "kube-proxy"), ("annotations", "prometheus.io/scrape", "true")]
        {
            let found = pods.as_array().unwrap().iter().filter(|pod| pod["metadata"][field][key] == value);
            let found: Vec<_> = found.filter_map(|pod| pod["metadata"]["name"].as_str()).collect();
            ensure!(found == names, "{found:?} by their {field}");
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn one_pod_of_each_node_can_be_selected_through_an_adoption_and_a_switch() {
    let server = ApiServer::shared().await;
    for (name, node) in [("theirs", "a"), ("a-1", "a"), ("b-1", "b")] {
        create(&server, name, node).await;
    }
    let _webhook = server.start_webhook().await;
    until_found(&server, &["b-1", "theirs"]).await;
    delete_as_a_kubelet(&server, "theirs").await;
    until_found(&server, &["a-1", "b-1"]).await;
    create(&server, "a-2", "a").await;
    until_found(&server, &["a-1", "b-1"]).await;
    delete_as_a_kubelet(&server, "a-1").await;
    until_found(&server, &["a-2", "b-1"]).await;
}

#[tokio::test]
async fn an_operator_is_told_to_restart_and_kubernetes_may_delete() {
    let server = ApiServer::shared().await;
    for name in ["ours", "theirs"] {
        create(&server, name, "a").await;
    }
    let delete = async |more: &str| {
        let words = format!("-n kube-system delete pod --wait=false {more}");
        server.kubectl(&words.split(' ').collect::<Vec<_>>()).await
    };
    wait::until("the policy", async || {
        ensure!(delete("ours --dry-run=server").await.code == Some(1));
        Ok(())
    })
    .await;
    for how in ["ours", "ours --now", "ours --force", "-l k8s-app=kube-proxy"] {
        let ended = delete(how).await;
        assert!(ended.code == Some(1) && ended.stderr.contains("`kproxyctl restart --node a`"), "{ended:?}");
    }
    delete("theirs").await.success();
    for who in [
        "system:node:a --as-group=system:nodes",
        "system:kube-controller-manager",
        "system:serviceaccount:kube-system:generic-garbage-collector",
    ] {
        delete(&format!("ours --dry-run=server --as-group=system:masters --as={who}")).await.success();
    }
    delete_as_a_kubelet(&server, "ours").await;
}

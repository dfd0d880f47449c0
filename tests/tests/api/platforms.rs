//! The chart on nodes and platforms that differ, and what is said of an agent that cannot start.

use anyhow::ensure;
use http::Method;
use kproxy_tests::{api_server::ApiServer, wait};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/kproxy-system/pods";

/// Waits until the agent's pods are meant for exactly these nodes.
async fn until_placed(server: &ApiServer, nodes: &str) -> Vec<Value> {
    wait::until("the agent's pods", async || {
        let pods = server
            .request(Method::GET, &format!("{PODS}?labelSelector=controller-revision-hash"), &Value::Null)
            .await?;
        let mut pods = pods["items"].as_array().cloned().unwrap_or_default();
        let node = |pod: &Value| {
            let terms = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
            pod.pointer(&format!("{terms}/0/matchFields/0/values/0"))
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned()
        };
        pods.sort_by_key(node);
        ensure!(pods.iter().map(node).collect::<Vec<_>>().join(" ") == nodes, "{pods:?}");
        Ok(pods)
    })
    .await
}

#[tokio::test]
async fn virtual_nodes_get_no_pod_and_each_node_without_an_agent_says_why() {
    let mut server = ApiServer::start().await;
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    server.install_chart(&[&format!("--set-json=affinity={affinity}")]).await;
    for (node, label) in [
        ("fargate", ("eks.amazonaws.com/compute-type", "fargate")),
        ("full", ("eks.amazonaws.com/compute-type", "hybrid")),
        ("spare", ("spare", "")),
        ("virtual", ("type", "virtual-kubelet")),
    ] {
        server.create_node(node, &[label]).await;
    }
    server.start_controllers(&["daemonset", "resourcequota"]);
    let pod = until_placed(&server, "full").await.remove(0);
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": "no free ports."});
    let path = format!("{PODS}/{}/status", pod["metadata"]["name"].as_str().unwrap());
    server.request(Method::PATCH, &path, &json!({"status": {"conditions": [unscheduled]}})).await.unwrap();

    let nodes = server.kproxyctl(&["nodes"]).await.success();
    let told = |node: &str, words: &str| nodes.lines().any(|line| line.contains(node) && line.contains(words));
    assert!(told("fargate", "needs none") && told("spare", "`affinity`"), "{nodes}");
    assert!(told("full", "no free ports; make room"), "{nodes}");
    let status = server.kproxyctl(&["status", "--node=full"]).await;
    assert!(status.code == Some(1) && status.stderr.contains("no free ports; make room"), "{status:?}");

    let review = |account: &str, constraint: &str| {
        let asked = json!({"group": "security.openshift.io", "resource": "securitycontextconstraints", "name": constraint, "verb": "use", "namespace": "kproxy-system"});
        json!({"spec": {"user": format!("system:serviceaccount:kproxy-system:kproxy-{account}"), "resourceAttributes": asked}})
    };
    for (account, constraint, allowed) in [
        ("agent", "privileged", true),
        ("slots", "privileged", true),
        ("admission", "nonroot-v2", true),
        ("admission", "privileged", false),
    ] {
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let answer = server.request(Method::POST, path, &review(account, constraint)).await.unwrap();
        assert_eq!(answer["status"]["allowed"], allowed, "{account} {constraint}");
    }
}

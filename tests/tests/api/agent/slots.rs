//! A node that cannot use static pods, with the real DaemonSet controller and the chart's admission policy.

use anyhow::{Context, ensure};
use http::Method;
use kproxy_reconciler::SlotsPod;
use kproxy_tests::{
    agent::Agent,
    api_server::{ApiServer, json_request},
    wait,
};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/kproxy-system/pods";

async fn slots_pods(server: &ApiServer) -> Vec<Value> {
    let list = server.request(Method::GET, &format!("{PODS}?labelSelector=k8s-app"), &Value::Null).await.unwrap();
    list["items"].as_array().unwrap().clone()
}

#[tokio::test]
async fn the_agent_asks_for_the_pod_sets_its_images_and_may_change_no_more() {
    let mut server = ApiServer::shared().await;
    server.start_controllers(&["daemonset"]);
    server.create_node("bystander", &[]).await;
    server.create_node("a", &[]).await;
    let mut agent = Agent::prepare(&server, "a").await;
    agent.with_node(|node| (node.no_static_pods, node.has_slots_label) = (true, true));
    agent.with_node(|node| node.slots_pod = Some(SlotsPod::default()));
    agent.start().await;

    let pod = wait::until("the pod", async || slots_pods(&server).await.pop().context("there is none")).await;
    let path = format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap());
    let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "a"}});
    server.request(Method::POST, &format!("{path}/binding"), &binding).await.unwrap();
    let patched = wait::until("its images", async || {
        let pod = SlotsPod::from_object(&server.request(Method::GET, &path, &Value::Null).await?).context("gone")?;
        let is_set =
            pod.containers.values().all(|it| it.image.ends_with("kube-proxy:v1.34.3") && it.annotation == it.image);
        ensure!(is_set, "{pod:?}");
        Ok(pod)
    })
    .await;

    let waiting = json!({"name": "a", "state": {"waiting": {"reason": "ErrImagePull", "message": "401"}}});
    let status = json!({"status": {"containerStatuses": [waiting]}});
    server.request(Method::PATCH, &format!("{path}/status"), &status).await.unwrap();
    agent
        .until("the kubelet's complaint", |it| it.problems.iter().any(|it| it.message.contains("ErrImagePull: 401")))
        .await;
    agent.with_node(|node| node.slots_pod = Some(patched.clone()));
    let proxy = agent.until_running("kube-proxy:v1.34.3").await.kube_proxy.clone().unwrap();
    assert_eq!((proxy.pod, proxy.slot.as_str()), (patched.name, "a"));
    assert_eq!(slots_pods(&server).await.len(), 1);

    let restart = server.kubectl(&["-n", "kproxy-system", "rollout", "restart", "daemonset/kproxy-slots"]).await;
    assert!(restart.stderr.contains("`kproxyctl rollout restart`"), "{restart:?}");

    server.create_agent_pod("a").await;
    let (own, other) = (server.agent_client("a").await, server.agent_client("bystander").await);
    let annotate = |key: &str| json!({"metadata": {"annotations": {key: "x"}}});
    for (client, path, patch, why) in [
        (&other, &path, annotate("kproxy/slot-a"), "its own slots"),
        (&own, &format!("{PODS}/agent-a"), annotate("kproxy/slot-a"), "its own slots"),
        (&own, &path, annotate("other"), "only its slots' images"),
        (
            &own,
            &path,
            json!({"metadata": {"labels": {"app.kubernetes.io/name": "kproxy-admission"}}}),
            "only its slots' images",
        ),
    ] {
        let refusal = client.request_text(json_request(Method::PATCH, path, &patch)).await.unwrap_err().to_string();
        assert!(refusal.contains(why), "{patch}: {refusal}");
    }

    agent.with_node(|node| (node.no_static_pods, node.has_slots_label) = (false, true));
    wait::until("the move to a static pod", async || {
        let node = server.request(Method::GET, "/api/v1/nodes/a", &Value::Null).await?;
        ensure!(node["metadata"]["labels"]["kproxy/launcher"].is_null(), "{:#?}", agent.status());
        Ok(())
    })
    .await;
    assert_eq!(agent.until_running("kube-proxy:v1.34.3").await.kube_proxy.as_ref().unwrap().slot, "");
}

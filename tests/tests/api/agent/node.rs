//! The Node's condition and its start-up taint.

use anyhow::ensure;
use http::Method;
use kproxy_agent::handle::Action;
use kproxy_tests::wait;
use serde_json::{Value, json};

use super::*;

async fn node(server: &ApiServer, name: &str) -> Value {
    server.request(Method::GET, &format!("/api/v1/nodes/{name}"), &Value::Null).await.unwrap()
}

pub async fn until_condition(server: &ApiServer, status: &str) -> Value {
    wait::until(status, async || {
        let conditions = node(server, "n1").await["status"]["conditions"].take();
        let ours =
            conditions.as_array().unwrap().iter().find(|it| it["type"] == "KubeProxyReady" && it["status"] == status);
        ours.cloned().ok_or_else(|| anyhow::anyhow!("{conditions}"))
    })
    .await
}

#[tokio::test]
async fn the_condition_follows_health_and_a_good_change_writes_nothing() {
    let (server, mut agent) = managed_node().await;
    assert_eq!(until_condition(&server, "True").await["reason"], "Managed");

    let mut audit = server.audit();
    agent.with_node(|node| node.sync_takes = std::time::Duration::from_secs(1));
    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until_running("second:v1.34.0").await;
    assert_eq!(agent.act(Action::Restart { force: false }).await, Ok(()));
    agent.start().await;
    agent.until("the cluster", |it| it.api_server_reachable && it.healthy).await;
    let requests = audit.take();
    assert!(!requests.iter().any(|it| it.is_write() && it.uri.contains("/nodes/")), "{requests:#?}");

    agent.with_node(|node| node.sync_takes = std::time::Duration::from_secs(3600));
    agent.with_node(|node| node.kill_proxy());
    let condition = until_condition(&server, "False").await;
    assert!(condition["reason"] == "KubeProxyUnhealthy" && condition["lastTransitionTime"].is_string(), "{condition}");
    agent.with_node(|node| node.sync_takes = Default::default());
    agent.with_node(|node| node.kill_proxy());
    until_condition(&server, "True").await;
}

#[tokio::test]
async fn the_taint_is_lifted_only_once_services_work_whoever_serves_them() {
    let server = ApiServer::shared().await;
    server.set_override("quick", QUICK).await;
    server.apply(&provider("v1.34.0", "10.1.0.0/16")).await;
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    for (name, is_theirs) in [("theirs", "yes"), ("ours", "no")] {
        server.create_node(name, &[("provider", is_theirs)]).await;
        let taints = json!({"spec": {"taints": [taint("before"), taint("kproxy/not-ready"), taint("after")]}});
        server.request(Method::PATCH, &format!("/api/v1/nodes/{name}"), &taints).await.unwrap();
        let mut agent = Agent::prepare(&server, name).await;
        agent.with_node(|node| node.sync_takes = std::time::Duration::from_secs(3));
        agent.start().await;
        if is_theirs == "yes" {
            agent.until("a probe", |it| it.problems.iter().any(|problem| problem.kind == "StillTainted")).await;
            assert_eq!(node(&server, name).await["spec"]["taints"], taints["spec"]["taints"]);
            agent.with_node(|node| node.foreign = true);
        }
        wait::until("the taint to go", async || {
            ensure!(node(&server, name).await["spec"]["taints"] == json!([taint("before"), taint("after")]));
            Ok(())
        })
        .await;
        assert_eq!(agent.node().is_served(), name == "ours");
        agent.until("the news", |it| it.problems.is_empty() && history(&agent, "TaintLifted").len() == 1).await;
    }
}

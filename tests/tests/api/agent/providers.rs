//! What the agent makes of the provider's DaemonSet, and how it learns of it.

use kproxy_agent::handle::Action;

use super::*;

const IMAGE: &str = "provider.example/kube-proxy:v1.34.0";

async fn adopted_node(server: &ApiServer, name: &str) -> Agent {
    Agent::on_new_node(server, name, &[("provider", "yes"), ("kproxy/managed", "true")]).await
}

fn avoiding_provider() -> String {
    let term = "{matchExpressions: [{key: kproxy/managed, operator: NotIn, values: ['true']}]}";
    let affinity = format!(
        "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{term}]}}}}}}"
    );
    provider("v1.34.0", "10.1.0.0/16").replace("tolerations:", &format!("{affinity}\n      tolerations:"))
}

async fn stamp(server: &ApiServer, stamp: Option<&str>) {
    let annotations = serde_json::json!({"kubectl.kubernetes.io/restartedAt": stamp});
    let patch = serde_json::json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    let path = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
    server.request(http::Method::PATCH, path, &patch).await.unwrap();
}

async fn until_starts(agent: &Agent, starts: u32) {
    let is_at_rest = |it: &Status| it.healthy && !agent.is_switching() && agent.node().manifests.len() == 1;
    agent.until("the restart", |it| agent.node().starts >= starts && is_at_rest(it)).await;
    assert_eq!(agent.node().starts, starts);
}

#[tokio::test]
async fn kubectl_rollout_restart_restarts_each_node_once_and_an_older_stamp_none() {
    let server = ApiServer::shared().await;
    server.set_override("quick", "rollout: {soak: 1s, canarySoak: 0s, maxUnavailable: 1}").await;
    server.apply(&avoiding_provider()).await;
    let mut agents = [adopted_node(&server, "n1").await, adopted_node(&server, "n2").await];
    for agent in &mut agents {
        agent.until_running(IMAGE).await;
        agent.kill().await;
        // As an earlier release left it.
        agent.with_node(|node| node.journal.iter_mut().flatten().for_each(|it| it.provider_restarted_at = None));
    }
    stamp(&server, Some("2026-01-02T03:04:05+01:00")).await;
    for agent in &mut agents {
        agent.start().await;
        agent.until("the cluster", |it| it.api_server_reachable).await;
        let status = agent.until_running(IMAGE).await;
        assert!(agent.node().starts == 1 && !status.notes.concat().contains("restartedAt"), "{status:#?}");
    }

    server.kubectl(&["-n", "kube-system", "rollout", "restart", "daemonset/kube-proxy"]).await.success();
    kproxy_tests::wait::until("both restarts", async || {
        assert!(!agents.iter().all(Agent::is_switching), "both at once");
        anyhow::ensure!(agents.iter().all(|agent| agent.node().starts == 2));
        Ok(())
    })
    .await;

    // Neither a new agent nor the end of the stamp restarts anything, and kproxy's own stamp still does.
    until_starts(&agents[0], 2).await;
    agents[0].start().await;
    stamp(&server, None).await;
    set_image(&server, "r.example/second:v1.34.0").await;
    for agent in &agents {
        agent.until_running("second:v1.34.0").await;
        assert_eq!(agent.node().starts, 3);
    }

    // A node that is held back restarts what it runs.
    assert_eq!(agents[0].act(Action::Rollback).await, Ok(()));
    stamp(&server, Some("later")).await;
    until_starts(&agents[0], 5).await;
    until_starts(&agents[1], 4).await;
    assert_eq!(agents[0].status().image, IMAGE);
}

#[tokio::test]
async fn providers_are_watched_by_name_and_one_that_takes_anothers_place_is_found() {
    let server = ApiServer::shared().await;
    let named = |name: &str| {
        let metadata = |name: &str| format!("kind: DaemonSet\nmetadata: {{name: {name},");
        provider("v1.34.0", "10.1.0.0/16").replace(&metadata("kube-proxy"), &metadata(name))
    };
    server.apply(&named("pool-old")).await;
    let mut audit = server.audit();
    let agent = Agent::on_new_node(&server, "n1", &[("provider", "yes")]).await;
    agent.until("the provider", |it| it.reason.contains("kube-system/pool-old")).await;

    server.apply(&named("pool-new")).await;
    server.kubectl(&["-n", "kube-system", "delete", "daemonset", "pool-old"]).await.success();
    agent.until("its successor", |it| it.reason.contains("kube-system/pool-new")).await;
    assert_eq!(history(&agent, "ModeChanged").len(), 1);

    let mut watches = audit.take();
    watches.retain(|it| it.verb == "watch" && it.uri.contains("/daemonsets"));
    assert!(!watches.is_empty() && watches.iter().all(|it| it.uri.contains("metadata.name")), "{watches:#?}");
}

//! After `adopt ALL`: nodes that join, nodes that are released, and a provider that comes back.

use super::*;

/// Plays the kubelets until the node's agent has this in its history.
async fn until_noted(stage: &Stage, node: &str, kind: &str) {
    wait::until(kind, async || {
        stage.play().await?;
        let history = stage.agents[node].handle().history.borrow().clone();
        ensure!(history.iter().any(|entry| entry.kind == kind), "{history:#?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_node_that_joins_is_adopted_unless_it_has_no_agent_fails_or_was_released() {
    let mut stage = Stage::new(ApiServer::shared().await, &["a", "b"]).await;
    let original = stage.get(DAEMON_SET).await;
    assert!(stage.kproxyctl("adopt ALL").await.success().contains("adopt the nodes that join"));
    stage.server.create_node("bare", &[("pool", "cloud")]).await;
    stage.join("new", "cloud").await;
    until_noted(&stage, "new", "Confirmed").await;
    stage.provider_serves(&["bare"]).await;

    // By the command, by hand, and before the agent has come.
    stage.kproxyctl("release a bare").await.success();
    stage.server.kubectl(&["label", "node", "new", "kproxy/managed-"]).await.success();
    let theirs = stage.provider_serves(&["a", "bare", "new"]).await;
    let mut late = kproxy_tests::agent::Agent::prepare(&stage.server, "bare").await;
    late.start().await;
    stage.agents.insert("bare".into(), late);
    for node in ["a", "new"] {
        stage.agents.get_mut(node).unwrap().start().await;
    }

    // Nothing that this one could start from works. The pause keeps the change from the others.
    let broken = json!({"data": {"config.conf": "{kind: KubeProxyConfiguration, bindAddressHardFail: true}"}});
    stage.server.set_override("pace", "rollout: {soak: 1s, paused: true}").await;
    stage.server.request(Method::PATCH, THEIR_CONFIG, &broken).await.unwrap();
    stage.join("unlucky", "cloud").await;
    until_noted(&stage, "unlucky", "AdoptionFailed").await;
    assert_eq!(stage.provider_serves(&["a", "bare", "new", "unlucky"]).await[..3], theirs);
    assert_eq!(stage.marks().await, ["a kproxy/released", "b kproxy/managed", "bare kproxy/released"]);

    stage.kproxyctl("release ALL").await.success();
    let restored = stage.get(DAEMON_SET).await;
    assert!(!restored["metadata"]["annotations"].to_string().contains("kproxy/"));
    assert_eq!((stage.marks().await, &restored["spec"]), (vec![], &original["spec"]));
}

#[tokio::test]
async fn the_provider_finishes_its_first_sync_before_a_node_that_joins_is_adopted() {
    let mut stage = Stage::new(ApiServer::shared().await, &["a"]).await;
    stage.kproxyctl("adopt ALL").await.success();
    stage.server.create_node("new", &[("pool", "cloud")]).await;
    // With the taint, the status shows when the agent has found that Services do not work.
    stage.server.kubectl(&["taint", "node", "new", "kproxy/not-ready:NoSchedule"]).await.success();
    let mut agent = kproxy_tests::agent::Agent::prepare(&stage.server, "new").await;
    agent.with_node(|node| (node.foreign, node.foreign_is_starting) = (true, true));
    agent.start().await;
    let status = agent.until("a probe", |it| it.problems.iter().any(|problem| problem.kind == "StillTainted")).await;
    assert_eq!((&status.pending, agent.node().folders.len()), (&None, 0));

    stage.provider_serves(&["new"]).await;
    agent.with_node(|node| node.foreign_is_starting = false);
    stage.agents.insert("new".into(), agent);
    until_noted(&stage, "new", "Confirmed").await;
}

#[tokio::test]
async fn an_undone_adoption_is_reported_and_one_command_puts_it_right() {
    let stage = Stage::new(ApiServer::shared().await, &["a", "b"]).await;
    let mut original = stage.get(DAEMON_SET).await;
    stage.kproxyctl("adopt ALL").await.success();
    assert!(!stage.kproxyctl("nodes").await.stderr.contains("undone"));
    original["metadata"]["resourceVersion"] = Value::Null;
    stage.server.request(Method::PUT, DAEMON_SET, &original).await.unwrap();
    stage.provider_serves(&["a", "b"]).await;
    stage.reports_show("Yielded", &["a", "b"]).await;

    let warning = stage.kproxyctl("nodes").await.stderr;
    assert!(warning.contains("a, b was undone") && warning.contains("`kproxyctl adopt ALL`"), "{warning}");
    assert_eq!(stage.agents["a"].status().problems[0].kind, "AdoptionUndone");
    wait::until("an Event for each node", async || {
        let events = stage.items("/api/v1/namespaces/default/events?fieldSelector=reason=AdoptionUndone").await;
        ensure!(events.len() == 2 && events.iter().all(|event| event["type"] == "Warning"), "{events:?}");
        Ok(())
    })
    .await;

    assert!(stage.kproxyctl("adopt ALL").await.success().contains("adopt the nodes that join"));
    stage.provider_serves(&[]).await;
    assert!(!stage.kproxyctl("nodes").await.stderr.contains("undone"));

    // The provider's own pods are OnDelete, so its restart does not reach them.
    let restart = ["-n", "kube-system", "rollout", "restart", "daemonset/kube-proxy"];
    stage.kproxyctl("release a").await.success();
    stage.provider_serves(&["a"]).await;
    assert!(stage.server.kubectl(&restart).await.stderr.contains("delete its own pods"));

    // Undone again, the repair leaves out the node that was released, and still takes those that join.
    stage.server.request(Method::PUT, DAEMON_SET, &original).await.unwrap();
    stage.provider_serves(&["a", "b"]).await;
    stage.reports_show("Yielded", &["a", "b"]).await;
    assert!(stage.kproxyctl("nodes").await.stderr.contains("`kproxyctl adopt b`"));
    assert!(stage.kproxyctl("adopt b").await.success().contains("adopt the nodes that join"));
    stage.provider_serves(&["a"]).await;
    assert_eq!(stage.marks().await, ["a kproxy/released", "b kproxy/managed"]);
}

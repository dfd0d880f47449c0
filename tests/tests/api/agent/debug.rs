//! `kproxyctl debug`, as the operator sees it. The simulation has what it does to a rollout.

use anyhow::ensure;
use kproxy_tests::wait;
use serde_json::Value;

use super::*;

fn flags(agent: &Agent) -> String {
    agent.node().serving().map(|(_, revision)| revision.command[1..].join(" ")).collect()
}

#[tokio::test]
async fn a_debug_override_shows_everywhere_is_replaced_by_the_next_and_ends() {
    let (server, mut agent) = managed_node().await;
    server.create_agent_pod("n1").await;
    let before = agent.status().revision.clone();
    let said = agent.kproxyctl(&["debug", "--for", "10m", "--v", "4"]).await.success();
    assert!(said.contains("debugging until") && flags(&agent) == "--v=4", "{said}");
    assert!(agent.kproxyctl(&["status"]).await.success().contains("--v=4; ends in 10m"));
    assert!(agent.kproxyctl(&["config"]).await.success().contains("override debug:1:"));
    wait::until("the report", async || {
        let nodes: Value = serde_json::from_str(&server.kproxyctl(&["nodes", "-o", "json"]).await.success())?;
        ensure!(nodes["nodes"][0]["debug"]["changes"] == "--v=4", "{nodes}");
        Ok(())
    })
    .await;
    assert!(server.kproxyctl(&["nodes"]).await.success().contains("debugging until"));
    assert!(agent.kproxyctl(&["rollback"]).await.stderr.contains("debug --end"));

    agent.start().await;
    agent.serve();
    let starts = agent.node().starts;
    agent.kproxyctl(&["debug", "--for", "1h", "--v", "4"]).await.success();
    assert_eq!(agent.node().starts, starts);
    agent.kproxyctl(&["debug", "--for", "1h", "--v", "6"]).await.success();
    assert_eq!(flags(&agent), "--v=6");

    assert!(agent.kproxyctl(&["debug", "--end"]).await.success().contains(&format!("back on revision {before}")));
    assert!(agent.until_running(DEFAULT_IMAGE).await.debug.is_none() && flags(&agent).is_empty());
    assert!(agent.kproxyctl(&["debug", "--end"]).await.success().contains("no debug override"));
}

#[tokio::test]
async fn a_bad_debug_override_says_why_and_leaves_nothing_behind() {
    let (server, agent) = managed_node().await;
    let file = agent.settings.layout.run.join("patch.yaml");
    for (text, words) in [
        ("kubeProxy: {confg: {}}", "patch.yaml:1"),
        ("", "nothing"),
        ("kubeProxy: {config: {mode: ipvs}}", "proxy mode"),
        ("images: {kubeProxy: registry.k8s.io/kube-proxy}", "changes nothing"),
        ("images: {kubeProxy: r.example/missing}", "r.example/missing"),
        ("kubeProxy: {config: {bindAddressHardFail: true}}", "in its rehearsal"),
    ] {
        std::fs::write(&file, text).unwrap();
        let ended = agent.kproxyctl(&["debug", "--for", "10m", file.to_str().unwrap()]).await;
        assert!(ended.code == Some(1) && ended.stderr.contains(words), "{text}: {ended:?}");
        assert!(agent.until_running(DEFAULT_IMAGE).await.debug.is_none());
    }
    assert_eq!(agent.node().starts, 1);
    assert_eq!(kproxy_fleet::halts(server.client()).await.unwrap(), []);
}

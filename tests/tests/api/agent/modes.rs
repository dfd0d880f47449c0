use std::time::Duration;

use kproxy_agent::handle::{Action, Failure};
use kproxy_proto::Mode;

use super::*;

const ENTRY: &str = "overrides: [{apiVersion: v1, kind: Node, name: n1, unmanaged: true}]";

#[tokio::test]
async fn each_hold_keeps_the_node_unmanaged_until_the_last_is_lifted() {
    let (server, mut agent) = managed_node().await;
    server.set_override("hold", ENTRY).await;
    server.kubectl(&["annotate", "node", "n1", "kproxy/unmanaged=true"]).await.success();
    agent.kproxyctl(&["unmanage", "--reason", "debugging"]).await.success();
    agent.until("three holds", |it| it.unmanaged.len() == 3).await;
    let refusal = agent.act(Action::Restart { force: true }).await;
    assert!(matches!(&refusal, Err(Failure::Refused(cause)) if cause.contains("debugging")), "{refusal:?}");

    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until("the override", |it| it.desired_image.contains("second")).await;
    assert!(history(&agent, "Skipped")[0].message.contains("r.example/second"));
    assert_eq!(agent.act(Action::Manage).await, Ok(()));
    server.kubectl(&["annotate", "node", "n1", "kproxy/unmanaged-"]).await.success();

    // The entry stays in force although its key can no longer be read, and the next agent knows it too.
    server.set_override("hold", "overrides: [{").await;
    agent.until("the error", |it| it.unmanaged.len() == 1 && !it.problems.is_empty()).await;
    agent.start().await;
    let status = agent.until("the cluster", |it| it.api_server_reachable).await;
    assert_eq!((status.mode(), status.image.as_str(), agent.node().starts), (Mode::Unmanaged, DEFAULT_IMAGE, 1));

    server.set_override("hold", "").await;
    agent.until_running("second:v1.34.0").await;
}

#[tokio::test]
async fn the_nodes_own_flag_expires() {
    let (server, agent) = managed_node().await;
    let unmanage = Action::Unmanage { reason: String::new(), duration: Some(Duration::from_secs(2)) };
    assert_eq!(agent.act(unmanage).await, Ok(()));
    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until_running("second:v1.34.0").await;
    let modes = history(&agent, "ModeChanged").into_iter().map(|entry| entry.message.contains("is Unmanaged"));
    assert_eq!(modes.collect::<Vec<_>>(), [false, true, false]);
}

#[tokio::test]
async fn a_covered_node_is_left_as_it_is() {
    let server = ApiServer::shared().await;
    server.apply(&provider("v1.34.0", "10.1.0.0/16")).await;
    let agent = Agent::on_new_node(&server, "n1", &[("provider", "yes")]).await;
    let status = agent.until("the mode", |it| it.mode() != Mode::Unspecified).await;
    assert!(
        status.mode() == Mode::Yielded && status.healthy && status.reason.contains("kube-system/kube-proxy"),
        "{status:#?}"
    );
    assert!(agent.node().folders.is_empty() && !agent.settings.layout.token().exists());
}

#[tokio::test]
async fn ours_yields_only_to_a_kube_proxy_that_runs_and_follows_an_adoption_at_once() {
    let (server, agent) = managed_node().await;
    server.apply(&provider("v1.34.0", "10.1.0.0/16")).await;
    agent.until_running("provider.example/kube-proxy:v1.34.0").await;
    server.kubectl(&["label", "node", "n1", "provider=yes"]).await.success();
    assert_eq!(
        agent.until("the cover", |it| it.reason.contains("only kproxy's kube-proxy runs")).await.mode(),
        Mode::Managed
    );

    agent.with_node(|node| node.foreign = true);
    agent.until("the yield", |it| it.mode() == Mode::Yielded && it.image.is_empty()).await;
    assert!(agent.node().manifests.is_empty());
    agent.until("the token's removal", |_| !agent.settings.layout.credentials().exists()).await;

    server.kubectl(&["label", "node", "n1", "provider-", "kproxy/managed=true"]).await.success();
    agent.until("a parked pod", |it| is_in(it, Phase::Waiting) && it.reason.contains("runs")).await;
    assert_eq!(agent.node().serving().count(), 0);
    agent.with_node(|node| node.foreign = false);
    agent.until_running("provider.example/kube-proxy:v1.34.0").await;
}

#[tokio::test]
async fn an_adoption_that_fails_with_nobody_watching_says_to_release() {
    let server = ApiServer::shared().await;
    server.apply(&provider("v1.34.0", "10.1.0.0/16")).await;
    server.set_override("test", "kubeProxy: {config: {bindAddressHardFail: true}}").await;
    server.create_node("n1", &[("kproxy/managed", "true")]).await;
    server.kubectl(&["annotate", "node", "n1", "kproxy/prepare=adopt"]).await.success();
    let mut agent = Agent::prepare(&server, "n1").await;
    agent.start().await;
    assert!(!agent.until("the advice", |it| it.reason.contains("kproxyctl release n1")).await.healthy);
}

#[tokio::test]
async fn with_no_history_a_new_node_takes_the_providers_settings_for_a_paused_or_failed_revision() {
    let server = ApiServer::shared().await;
    server.set_override("quick", QUICK).await;
    for (node, document, starts) in [
        ("paused", "{rollout: {paused: true}, images: {kubeProxy: r.example/second}}", 1),
        ("absent", "images: {kubeProxy: r.example/missing}", 1),
        ("fails", "images: {kubeProxy: r.example/no-iptables}", 2),
        ("halted", "images: {kubeProxy: r.example/no-iptables}", 1),
    ] {
        server.set_override("test", document).await;
        let agent = Agent::on_new_node(&server, node, &[]).await;
        let phases = [Phase::Waiting, Phase::Blocked, Phase::Rejected, Phase::Held];
        let is_served = |it: &Status| it.healthy && it.image == DEFAULT_IMAGE;
        agent.until(node, |it| is_served(it) && phases.iter().any(|phase| is_in(it, *phase))).await;
        assert_eq!(history(&agent, "Switching").len(), starts, "{node}");
        if node == "fails" {
            kproxy_tests::wait::until("the halt", async || {
                anyhow::ensure!(!kproxy_fleet::halts(server.client()).await?.is_empty());
                Ok(())
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_disabled_node_stays_so_when_its_document_breaks() {
    let (server, agent) = managed_node().await;
    server.set_override("test", "kubeProxy: {enabled: false}").await;
    agent.until("the stop", |it| it.mode() == Mode::Disabled && it.pending.is_none() && it.healthy).await;
    assert!(agent.node().manifests.is_empty());
    assert_eq!(history(&agent, "Stopped")[1].message, "the Service rules were cleared");

    server.set_override("test", "kubeProxy: {enabled: flase}").await;
    assert_eq!(agent.until("the error", |it| !it.problems.is_empty()).await.mode(), Mode::Disabled);
    server.set_override("test", "").await;
    agent.until_running(DEFAULT_IMAGE).await;
}

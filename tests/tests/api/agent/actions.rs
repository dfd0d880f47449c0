use std::time::Duration;

use kproxy_agent::handle::{Action, Failure};
use serde_json::Value;

use super::*;

#[tokio::test]
async fn concurrent_restarts_become_one_that_ends_after_the_first_sync() {
    let (_server, agent) = managed_node().await;
    agent.with_node(|node| node.sync_takes = Duration::from_secs(1));
    let outcomes = futures::future::join_all([(); 5].map(|()| agent.act(Action::Restart { force: false }))).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert!(agent.node().is_served() && agent.status().healthy);
    assert_eq!(agent.node().starts, 2);

    agent.kproxyctl(&["restart"]).await.success();
    assert_eq!(agent.node().starts, 3);
    assert!(history(&agent, "Restarted")[1].caller.contains("uid"));
}

#[tokio::test]
async fn a_restart_and_a_switch_both_let_a_busy_kube_proxy_finish_its_sync() {
    let (server, agent) = managed_node().await;
    let finish_sync = async |starts| {
        agent.until("the wait for a sync", |_| agent.awaits_sync()).await;
        let record = agent.node().record.clone().unwrap();
        assert_eq!((agent.node().starts, record.trial, record.restarts), (starts, None, u64::from(starts) - 1));
        agent.set_busy(false);
    };
    agent.set_busy(true);
    assert_eq!(tokio::join!(agent.act(Action::Restart { force: false }), finish_sync(1)).0, Ok(()));

    agent.set_busy(true);
    set_image(&server, "r.example/second:v1.34.0").await;
    finish_sync(2).await;
    agent.until_running("second:v1.34.0").await;
}

#[tokio::test]
async fn a_restart_in_mid_trial_waits_for_its_end() {
    let (server, agent) = managed_node().await;
    server.set_override("quick", "rollout: {soak: 2s}").await;
    set_image(&server, "r.example/second").await;
    agent.until("the trial", |it| it.image.contains("second")).await;
    assert_eq!(agent.act(Action::Restart { force: false }).await, Ok(()));
    assert_eq!((agent.node().starts, history(&agent, "Confirmed").len()), (3, 2));
}

#[tokio::test]
async fn a_rollback_holds_until_the_desired_revision_changes_or_a_retry() {
    let (server, mut agent) = managed_node().await;
    assert!(matches!(agent.act(Action::Rollback).await, Err(Failure::Refused(_))));
    for image in ["r.example/second:v1.34.0", "r.example/third:v1.34.0"] {
        set_image(&server, image).await;
        agent.until_running(image).await;
    }
    agent.kproxyctl(&["rollback"]).await.success();
    assert_eq!(agent.status().image, "r.example/second:v1.34.0");
    agent.kproxyctl(&["rollback"]).await.success();

    agent.start().await;
    let held = agent.until("the hold", |it| is_in(it, Phase::Held)).await;
    assert_eq!((held.image.as_str(), held.desired_image.as_str()), (DEFAULT_IMAGE, "r.example/third:v1.34.0"));
    assert_eq!(agent.act(Action::Retry).await, Ok(()));
    agent.until_running("third:v1.34.0").await;

    assert_eq!(agent.act(Action::Rollback).await, Ok(()));
    set_image(&server, "r.example/fourth:v1.34.0").await;
    agent.until_running("fourth:v1.34.0").await;
}

#[tokio::test]
async fn a_rollback_from_nftables_never_leaves_the_node_without_rules() {
    let (server, agent) = managed_node().await;
    server.set_override("mode", "kubeProxy: {config: {mode: nftables}}").await;
    agent.until("nftables", |it| it.proxy_mode == "nftables" && it.pending.is_none()).await;

    assert_eq!(agent.act(Action::Rollback).await, Ok(()));
    assert_eq!(agent.status().proxy_mode, "iptables");
    let kernel = agent.node().kernel.clone();
    assert!(!kernel.gap_is_excused && !kernel.had_gap, "{kernel:?}");
}

#[tokio::test]
async fn what_ran_when_the_journal_was_damaged_can_be_rolled_back_to() {
    let (server, mut agent) = managed_node().await;
    agent.kill().await;
    agent.with_node(|node| node.journal = Some(Err("damaged".into())));
    agent.start().await;
    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until_running("second:v1.34.0").await;

    assert_eq!(agent.act(Action::Rollback).await, Ok(()));
    assert_eq!(agent.status().image, DEFAULT_IMAGE);
}

#[tokio::test]
async fn status_and_config_say_what_runs_and_where_it_comes_from() {
    let (server, agent) = managed_node().await;
    server.set_override("team-a", "images: {kubeProxy: r.example/weak}").await;
    server.set_override("team-b", "{priority: 1, images: {kubeProxy: r.example/strong}}").await;
    agent.until_running("r.example/strong:v1.34.3").await;

    let status: Value = serde_json::from_str(&agent.kproxyctl(&["status", "-o", "json"]).await.success()).unwrap();
    let fields = ["node", "mode", "image", "imageSource"].map(|field| status[field].as_str().unwrap());
    assert_eq!(fields, ["n1", "Managed", "r.example/strong:v1.34.3", "override"]);
    let config = agent.kproxyctl(&["config"]).await.success();
    assert!(["team-b", "team-a", "r.example/weak"].iter().all(|word| config.contains(word)), "{config}");
    assert!(agent.kproxyctl(&["doctor"]).await.success().contains("permissions"));
}

#[tokio::test]
async fn a_rollback_in_a_trial_that_then_fails_ends_on_the_last_good_revision_and_outlasts_a_fleet_retry() {
    let (server, agent) = managed_node().await;
    set_image(&server, "r.example/second:v1.34.0").await;
    agent.until_running("second:v1.34.0").await;
    // Only a trial can show that a node has lost its traffic.
    set_image(&server, "r.example/no-traffic").await;
    agent.until("the trial", |it| it.image.contains("no-traffic")).await;
    assert_eq!(agent.act(Action::Rollback).await, Ok(()));
    agent.until("the return", |it| it.healthy && it.image == "r.example/second:v1.34.0").await;
    assert!(history(&agent, "Rejected")[0].message.contains("`kubernetes` Service"));

    server.kproxyctl(&["rollout", "retry"]).await.success();
    let status = agent.until("the retry", |_| !history(&agent, "Retried").is_empty()).await;
    assert!(is_in(&status, Phase::Held) && status.image == "r.example/second:v1.34.0", "{status:#?}");
}

//! `kproxyctl restart`, from the agent's pod and from a workstation.

use kproxy_tests::lab::{Lab, N1, N2, families, pod_ranges, provider_version, sh, traffic};

#[tokio::test]
async fn core_it_returns_after_the_first_sync_with_a_new_process_and_no_failed_request() {
    let _lab = Lab::baseline().await;
    let before = N1.now().await;

    let restart = format!("kubectl -n kproxy-system exec {} -- kproxyctl restart", N1.agent_pod().await);
    traffic::undisturbed(N1, sh(&restart)).await;

    let metrics = N1.sh("curl -sf localhost:10249/metrics").await;
    let mut syncs =
        metrics.lines().filter(|line| line.starts_with("kubeproxy_sync_proxy_rules_last_timestamp_seconds"));
    // Only from 1.33 does kube-proxy tell the IP families apart.
    let family = Some(families()[0].name).filter(|_| provider_version().as_str() >= "v1.33");
    let has_synced = syncs.any(|line| line.contains(family.unwrap_or_default()) && !line.ends_with(" 0"));
    assert!(has_synced, "it returned before the first sync");
    assert_ne!(N1.works().await.pid(), before.pid());

    let Some(family) = family else { return };
    let health: serde_json::Value = serde_json::from_str(&N1.sh("curl -sf localhost:10256/livez").await).unwrap();
    assert!(health["status"][family]["lastUpdated"].is_string(), "the agent could not time a restart by {health}");
}

#[tokio::test]
async fn the_node_flag_reaches_that_node_alone() {
    let _lab = Lab::baseline().await;
    let (bystander, before) = (N1.now().await, N2.now().await);

    let status: serde_json::Value = serde_json::from_str(&sh("kproxyctl status --node n2 -o json").await).unwrap();
    assert_eq!((&status["node"], &status["revision"]), (&"n2".into(), &before.status.revision.as_str().into()));
    assert!(sh("kproxyctl config --node n2").await.contains(&pod_ranges()));
    sh("kproxyctl doctor --node n2; kproxyctl restart --node n2").await;

    assert_ne!(N2.works().await.pid(), before.pid());
    N1.works_as(&bystander).await;
}

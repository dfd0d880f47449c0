//! Rollouts with real agents and the real kproxyctl.

use std::time::Duration;

use anyhow::ensure;
use http::Method;
use kproxy_tests::{
    agent::Agent,
    api_server::ApiServer,
    program::{built, on_path, run},
    wait,
};
use serde_json::{Value, json};

const IMAGE: &str = "registry.example.com/kube-proxy";
/// It passes the check.
pub const NEVER_SYNCS: &str = "kubeProxy: {config: {clientConnection: {qps: 0.0001, burst: 1}}}";

pub async fn fleet_of(server: &ApiServer, size: usize, trial_timeout: &str) -> Vec<Agent> {
    let settings =
        format!("rollout: {{maxUnavailable: 2, trialTimeout: {trial_timeout}, soak: 300ms, canarySoak: 300ms}}");
    server.set_override("settings", &settings).await;
    set_tag(server, "v1.34.0").await;
    let mut agents = Vec::new();
    for name in (0..size).map(|index| format!("n{index}")) {
        server.create_agent_pod(&name).await;
        agents.push(Agent::on_new_node(server, &name, &[]).await);
    }
    server.kproxyctl(&["rollout", "status", "--require-all", "--timeout=90s"]).await.success();
    agents
}

async fn set_tag(server: &ApiServer, tag: &str) {
    server.set_override("image", &format!("images: {{kubeProxy: '{IMAGE}:{tag}'}}")).await;
}

fn starts(agents: &[Agent]) -> Vec<u32> {
    agents.iter().map(|agent| agent.node().starts).collect()
}

/// Follows the rollout to a good end, and returns the most nodes that were seen switching at once.
async fn complete(server: &ApiServer, agents: &[Agent]) -> usize {
    let mut widest = 0;
    let watch = async {
        loop {
            widest = widest.max(agents.iter().filter(|agent| agent.is_switching()).count());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        ended = server.kproxyctl(&["rollout", "status", "--require-all", "--timeout=90s"]) => drop(ended.success()),
        () = watch => {}
    }
    widest
}

#[tokio::test]
async fn a_change_reaches_every_node_within_the_budget_and_then_nothing_is_written() {
    let server = ApiServer::shared().await;
    let agents = fleet_of(&server, 6, "1m").await;

    set_tag(&server, "v1.34.1").await;
    assert!((1..=2).contains(&complete(&server, &agents).await));
    assert_eq!(starts(&agents), [2; 6]);

    let mut audit = server.audit();
    let listed: Value = serde_json::from_str(&server.kproxyctl(&["nodes", "-o", "json"]).await.success()).unwrap();
    for node in listed["nodes"].as_array().unwrap() {
        assert_eq!((&node["image"], &node["healthy"]), (&format!("{IMAGE}:v1.34.1").into(), &true.into()));
    }
    // Longer than a coordinator's heartbeat.
    for _ in 0..3 {
        complete(&server, &agents).await;
    }
    let requests = audit.take();
    assert!(requests.is_empty(), "{requests:#?}");
}

#[tokio::test]
async fn a_terminal_shows_the_wave_and_the_time_left_and_a_pipe_gets_plain_lines() {
    let server = ApiServer::shared().await;
    let _agents = fleet_of(&server, 3, "1m").await;
    server.set_override("settings", "rollout: {maxUnavailable: 1, soak: 2s, canarySoak: 1s, paused: true}").await;
    set_tag(&server, "v1.34.1").await;

    let mut in_terminal = server.command(on_path("script"));
    in_terminal.args(["--quiet", "--return", "--command", r#""$KPROXYCTL" rollout status --timeout=90s"#, "/dev/null"]);
    in_terminal.env("KPROXYCTL", built("kproxyctl")).env("TERM", "xterm").env("SHELL", "/bin/sh");
    let pipe = async {
        let paused = server.kproxyctl(&["rollout", "status", "--timeout=3s"]).await;
        server.set_override("settings", "rollout: {maxUnavailable: 1, soak: 2s, canarySoak: 1s}").await;
        paused
    };
    let (screen, piped) = tokio::join!(run(&mut in_terminal, ""), pipe);
    let screen = screen.success();
    for words in
        ["0/3 nodes, wave 1 of 3, paused", "] 2/3 nodes, wave 3 of 3, about ", "s left", "3 of 3 nodes updated"]
    {
        assert!(screen.contains(words), "no {words:?} in {screen}");
    }
    assert!(piped.stderr.starts_with("0 of 3 nodes updated; ") && !piped.stderr.contains(['\x1b', '\r']), "{piped:?}");
}

#[tokio::test]
async fn a_revision_that_never_syncs_is_rehearsed_on_one_node_each_time_it_is_asked_for() {
    let server = ApiServer::shared().await;
    let agents = fleet_of(&server, 3, "3s").await;

    server.set_override("bad", NEVER_SYNCS).await;
    for rejections_so_far in [1, 2] {
        let status = server.kproxyctl(&["rollout", "status", "--timeout=90s"]).await;
        assert!(status.code == Some(1) && status.stderr.contains("the rollout halted on n"), "{status:?}");
        wait::until("the parked pods to go", async || {
            ensure!(agents.iter().all(|agent| agent.node().manifests.len() == 1 && agent.status().healthy));
            Ok(())
        })
        .await;
        let rejections = agents.iter().filter_map(|agent| agent.status().totals).map(|totals| totals.rejections);
        assert_eq!((starts(&agents).iter().sum::<u32>(), rejections.sum::<u64>()), (3, rejections_so_far));
        if rejections_so_far == 1 {
            assert!(server.kproxyctl(&["rollout", "retry"]).await.success().contains("3 nodes"));
        }
    }

    server.set_override("bad", "kubeProxy: {config: {clientConnection: {qps: 20}}}").await;
    complete(&server, &agents).await;
    assert_eq!(starts(&agents).iter().sum::<u32>(), 3 + 3);
}

#[tokio::test]
async fn a_paused_restart_waits_and_then_goes_on_past_a_dead_agent() {
    let server = ApiServer::shared().await;
    let mut agents = fleet_of(&server, 3, "1m").await;

    server.kproxyctl(&["rollout", "pause"]).await.success();
    assert!(server.kproxyctl(&["rollout", "restart"]).await.stderr.contains("paused"));
    wait::until("every node to be ready", async || {
        let status = server.kproxyctl(&["rollout", "status", "--watch=false"]).await.success();
        ensure!(status.starts_with("Paused: 0 of 3 nodes updated; 3 waiting"), status);
        Ok(())
    })
    .await;
    assert_eq!(starts(&agents), [1, 1, 1]);

    agents[0].kill().await;
    server.kproxyctl(&["rollout", "resume"]).await.success();
    let status = server.kproxyctl(&["rollout", "status", "--timeout=90s"]).await.success();
    assert!(status.contains("2 of 3 nodes updated") && status.contains("n0: the node is unreachable"), "{status}");
    assert_eq!(starts(&agents), [1, 2, 2]);

    agents[0].start().await;
    wait::until("the last restart", async || {
        ensure!(starts(&agents) == [2, 2, 2]);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_missing_tag_fails_the_rollout_and_disturbs_no_node() {
    let server = ApiServer::shared().await;
    let agents = fleet_of(&server, 2, "1m").await;

    set_tag(&server, "v1.34.1-missing").await;
    let status = server.kproxyctl(&["rollout", "status", "--timeout=90s"]).await;
    assert!(status.code == Some(1) && status.stderr.contains("failed on n0"), "{status:?}");
    assert!(status.stderr.contains("v1.34.1-missing"), "{status:?}");
    assert_eq!(starts(&agents), [1, 1]);
}

#[tokio::test]
async fn a_node_whose_agent_is_gone_is_unreachable_whatever_its_last_report_says() {
    let server = ApiServer::shared().await;
    let mut agents = fleet_of(&server, 2, "1m").await;
    agents[0].kill().await;
    let mut report = kproxy_fleet::list(server.client()).await.unwrap().leases["n0"].report.clone();
    report.healthy = false;
    let patch = async |path: &str, body: Value| drop(server.request(Method::PATCH, path, &body).await.unwrap());
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kproxy-system/leases/node-n0";
    let pod = "/api/v1/namespaces/kproxy-system/pods/agent-n0";
    let last_report =
        json!({"metadata": {"annotations": {"kproxy/report": json!(report).to_string(), "kproxy/grant": "{}"}}});
    let assert_unreachable = async |case: &str| {
        patch(lease, last_report.clone()).await;
        let status = server.kproxyctl(&["rollout", "status", "--timeout=90s", "-ojson"]).await;
        let shown: Value = serde_json::from_str(&status.stdout).unwrap();
        let reason = shown["nodes"][0]["reason"].as_str().unwrap();
        assert!(shown["state"] == "partial" && reason.contains("unreachable"), "{case}: {status:?}");
    };

    assert_unreachable("cut off, or just killed, in a pod that looks well").await;
    let state = |state: Value| json!({"status": {"containerStatuses": [{"name": "agent", "state": state}]}});
    let pod_status = format!("{pod}/status");
    patch(&pod_status, state(json!({"waiting": {"reason": "CrashLoopBackOff"}}))).await;
    assert_unreachable("in a crash loop").await;
    patch(&pod_status, state(json!({"running": {}}))).await;
    patch(&pod_status, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})).await;
    assert_unreachable("frozen").await;
    server.request(Method::DELETE, pod, &json!({"gracePeriodSeconds": 600})).await.unwrap();
    assert_unreachable("terminating").await;
}

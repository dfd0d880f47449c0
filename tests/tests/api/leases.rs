//! The Lease protocol and the commands that read it, with reports that the test dictates.

use std::time::Duration;

use anyhow::{Context, ensure};
use http::Method;
use kproxy_fleet::{Fleet, Grant, NodeRef, Progress, Report, lease_name};
use kproxy_policy::{Overrides, Rollout};
use kproxy_tests::{
    api_server::{ApiServer, LEASES},
    wait,
};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

const READY: Progress = Progress::Ready { in_place: false };

/// Takes part in the fleet until dropped.
struct Node {
    report: watch::Sender<Option<Report>>,
    grant: watch::Receiver<Grant>,
    _task: JoinSet<()>,
}

impl Node {
    async fn join(server: &ApiServer, name: &str) -> Self {
        let node =
            NodeRef { name: name.into(), uid: server.create_node(name, &[("kubernetes.io/hostname", "x")]).await };
        let ((report, reports), (grants, grant)) = (watch::channel(None), watch::channel(Grant::default()));
        let (_, rollout) = watch::channel(Rollout { canary_soak: Duration::from_millis(50), ..Rollout::default() });
        let mut task = JoinSet::new();
        task.spawn(kproxy_fleet::participate(server.agent_client(name).await, node, reports, rollout, grants));
        Self { report, grant, _task: task }
    }

    async fn join_with_pod(server: &ApiServer, name: &str) -> Self {
        server.create_agent_pod(name).await;
        Self::join(server, name).await
    }

    fn report(&self, progress: Progress) {
        self.report.send_replace(Some(Report {
            mode: "Managed".into(),
            healthy: true,
            image: "kube-proxy:v1".into(),
            overrides: Overrides::default().digest().into(),
            target: "x".into(),
            retried: self.grant.borrow().retry.clone(),
            progress,
            ..Report::default()
        }));
    }

    fn amend(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_modify(|report| change(report.as_mut().unwrap()));
    }

    async fn granted(&self, what: &str, wanted: impl Fn(&Grant) -> bool) {
        wait::until(what, async || {
            ensure!(wanted(&self.grant.borrow()), "{:?}", self.grant.borrow());
            Ok(())
        })
        .await;
    }

    async fn switch(&self) {
        self.report(READY);
        self.granted("a turn", |grant| grant.turn.as_deref() == Some("x")).await;
        self.report(Progress::Switching);
    }
}

async fn fleet_where(server: &ApiServer, what: &str, wanted: impl Fn(&Fleet) -> bool) -> Fleet {
    wait::until(what, async || {
        let fleet = kproxy_fleet::list(server.client()).await?;
        wanted(&fleet).then(|| fleet.clone()).with_context(|| format!("{fleet:#?}"))
    })
    .await
}

fn is_done(fleet: &Fleet, nodes: usize) -> bool {
    let done =
        fleet.leases.values().filter(|lease| lease.report.progress == Progress::Done && lease.grant.turn.is_none());
    done.count() == nodes && fleet.coordinator.is_none()
}

#[tokio::test]
async fn a_rollout_outlives_its_coordinator_its_leases_and_the_api_server() {
    let mut server = ApiServer::shared().await;
    let long_name = format!("{}.{}", "c".repeat(247), "long");
    let (a, b, c) =
        (Node::join(&server, "a").await, Node::join(&server, "b").await, Node::join(&server, &long_name).await);

    a.switch().await;
    a.report(Progress::Done);
    fleet_where(&server, "the canary's end", |fleet| is_done(fleet, 1)).await;
    b.switch().await;
    c.report(READY);
    fleet_where(&server, "a switch", |fleet| fleet.leases["b"].report.progress == Progress::Switching).await;

    for lease in [lease_name("b"), "rollout".into()] {
        server.request(Method::DELETE, &format!("{LEASES}/{lease}"), &Value::Null).await.unwrap();
        let back =
            |fleet: &Fleet| fleet.coordinator.is_some() && fleet.leases.get("b").is_some_and(|b| b.accepted.is_some());
        fleet_where(&server, "the Lease to come back", back).await;
    }
    server.restart().await;
    assert_eq!(c.grant.borrow().turn, None, "the budget is one node");

    b.report(Progress::Done);
    fleet_where(&server, "the switch's end", |fleet| fleet.leases["b"].report.progress == Progress::Done).await;
    drop((a, b));
    c.switch().await;
    c.report(Progress::Done);
    let fleet = fleet_where(&server, "rest", |fleet| is_done(fleet, 3)).await;
    assert!(fleet.leases.contains_key(&long_name));
}

#[tokio::test]
async fn a_halt_outlives_the_failed_node_until_a_retry() {
    let mut server = ApiServer::shared().await;
    server.start_controllers(&["garbagecollector"]);
    let (a, b) = (Node::join_with_pod(&server, "a").await, Node::join_with_pod(&server, "b").await);
    a.switch().await;
    a.report(Progress::Failed { cause: "no sync\x1b[2J".into(), trial: true });
    fleet_where(&server, "a halt", |fleet| !fleet.ledger.halts.is_empty() && fleet.coordinator.is_none()).await;
    drop(a);
    server.kubectl(&["delete", "node", "a"]).await.success();
    fleet_where(&server, "the report to go with its Node", |fleet| fleet.leases.is_empty()).await;

    b.report(READY);
    b.granted("the halt", |grant| grant.halt.is_some() && grant.turn.is_none()).await;
    b.report(Progress::Idle);
    let status = server.kproxyctl(&["rollout", "status"]).await;
    assert_eq!(status.code, Some(1));
    assert!(status.stderr.contains("the rollout halted on a: no sync\\u{1b}[2J"), "{status:?}");

    assert!(server.kproxyctl(&["rollout", "retry"]).await.success().contains("1 node"));
    let status = server.kproxyctl(&["rollout", "status", "--watch=false"]).await.success();
    assert!(status.starts_with("In progress"), "{status}");
    b.granted("the retry", |grant| grant.halt.is_none() && !grant.retry.is_empty()).await;
    b.switch().await;
    b.report(Progress::Done);
    assert_eq!(server.kproxyctl(&["rollout", "status"]).await.success(), "Complete: 1 of 1 node updated\n");
}

#[tokio::test]
async fn nodes_that_were_left_out_are_named() {
    let server = ApiServer::shared().await;
    let mut nodes = vec![Node::join(&server, "gone").await];
    for name in ["done", "lost", "yielded"] {
        nodes.push(Node::join_with_pod(&server, name).await);
    }
    server.create_node("bare", &[]).await;
    nodes.iter().for_each(|node| node.report(Progress::Done));
    nodes[3].amend(|report| {
        (report.mode, report.reason) = ("Yielded".into(), "Cilium serves".into());
        (report.target, report.image, report.progress) = Default::default();
    });
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    server.request(Method::PATCH, "/api/v1/nodes/lost/status", &lost).await.unwrap();
    fleet_where(&server, "every report", |fleet| fleet.leases.len() == 4).await;

    assert_eq!(
        server.kproxyctl(&["nodes"]).await.success(),
        "NODE     MODE     HEALTHY  IMAGE          SOURCE  REVISION  PROXY  PENDING\n\
         bare     -        -        -              -       -         -\n\
         done     Managed  yes      kube-proxy:v1  -       -         -\n\
         gone     Managed  unknown  kube-proxy:v1  -       -         -\n\
         lost     Managed  unknown  kube-proxy:v1  -       -         -\n\
         yielded  Yielded  yes      -              -       -         -\n\n\
         bare: no report: unreachable, as no agent runs on it: install the chart, or check its `nodeSelector` and `affinity`\n\
         lost: stale report: the node is unreachable\n\
         gone: stale report: unreachable, as no agent runs on it: install the chart, or check its `nodeSelector` and `affinity`\n"
    );
    let listed: Value = serde_json::from_str(&server.kproxyctl(&["nodes", "-o", "json"]).await.success()).unwrap();
    assert_eq!((&listed["nodes"][2]["stale"], &listed["nodes"][2]["healthy"]), (&json!(true), &json!(false)));

    assert_eq!(
        server.kproxyctl(&["rollout", "status"]).await.success(),
        "Ended, but not on every node: 1 of 5 nodes updated\nNot updated:\n  yielded: Yielded: Cilium serves\n  \
         lost: the node is unreachable\n  bare, gone: unreachable, as no agent runs on it\n"
    );
    assert_eq!(server.kproxyctl(&["rollout", "status", "--watch=false", "--require-all"]).await.code, Some(1));

    let since = jiff::Timestamp::now();
    nodes[2].amend(|report| report.switched_at = Some(since));
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": since}]}});
    server.request(Method::PATCH, "/api/v1/nodes/lost/status", &lost).await.unwrap();
    fleet_where(&server, "the switch", |fleet| fleet.leases["lost"].report.switched_at.is_some()).await;
    let status = server.kproxyctl(&["rollout", "status"]).await;
    assert!(status.code == Some(1) && status.stderr.contains("on lost: the node became unreachable"), "{status:?}");

    nodes[1].report(Progress::Failed { cause: "no such tag".into(), trial: false });
    let status = server.kproxyctl(&["rollout", "status"]).await;
    assert!(status.code == Some(1) && status.stderr.contains("failed on done: no such tag"), "{status:?}");
}

#[tokio::test]
async fn a_halt_shows_on_nodes_that_have_not_heard_of_it_and_health_is_not_pending() {
    let server = ApiServer::shared().await;
    let mut nodes = Vec::new();
    for name in ["failed", "ill", "ready"] {
        nodes.push(Node::join_with_pod(&server, name).await);
    }
    nodes.iter().for_each(|node| node.report(Progress::Done));
    let well = fleet_where(&server, "every report", |fleet| fleet.leases.len() == 3).await.leases["ill"].report.clone();
    // No coordinator is left to record the halt.
    drop(nodes);
    for (name, report) in [
        ("failed", Report { progress: Progress::Failed { cause: "it exited".into(), trial: true }, ..well.clone() }),
        (
            "ill",
            Report { healthy: false, recovering: true, reason: "kube-proxy keeps crashing".into(), ..well.clone() },
        ),
        ("ready", Report { progress: READY, pending: "ready, and waiting for its turn".into(), ..well }),
    ] {
        let patch = json!({"metadata": {"annotations": {"kproxy/report": json!(report).to_string()}}});
        server.request(Method::PATCH, &format!("{LEASES}/{}", lease_name(name)), &patch).await.unwrap();
    }

    let listed = server.kproxyctl(&["nodes"]).await.success();
    let lines: Vec<_> = listed.lines().collect();
    assert!(lines[2].ends_with('-') && lines[5] == "ill: unhealthy: kube-proxy keeps crashing", "{listed}");
    assert!(lines[3].ends_with("halted on all nodes, as it failed on failed: it exited"), "{listed}");
    let status = server.kproxyctl(&["rollout", "status", "--watch=false"]).await;
    assert!(status.stdout.contains("  ready: halted, as it failed on failed\n"), "{status:?}");
    assert!(status.stdout.contains("  failed: rejected, as it failed there\n"), "{status:?}");
    assert!(status.stderr.contains("`kproxyctl logs --previous --node failed`"), "{status:?}");
}

#[tokio::test]
async fn a_kube_proxy_that_is_still_reconnecting_has_not_failed_the_rollout() {
    let server = ApiServer::shared().await;
    let node = Node::join_with_pod(&server, "a").await;
    node.report(Progress::Done);
    for (recovering, state) in [(true, "progressing"), (false, "failed")] {
        node.amend(|report| (report.healthy, report.recovering) = (false, recovering));
        let is_shown = |report: &Report| !report.healthy && report.recovering == recovering;
        fleet_where(&server, "the report", |fleet| fleet.leases.values().any(|lease| is_shown(&lease.report))).await;
        let status = server.kproxyctl(&["rollout", "status", "--watch=false", "-o", "json"]).await;
        assert_eq!(serde_json::from_str::<Value>(&status.stdout).unwrap()["state"], state);
    }
}

#[tokio::test]
async fn reports_from_before_an_edit_do_not_end_its_rollout() {
    let server = ApiServer::shared().await;
    let node = Node::join_with_pod(&server, "a").await;
    node.report(Progress::Done);
    server.kproxyctl(&["rollout", "status"]).await.success();

    server.kproxyctl(&["rollout", "restart"]).await.success();
    let status = server.kproxyctl(&["rollout", "status", "--timeout=2s"]).await;
    assert!(status.code == Some(1) && status.stdout.contains("a: its agent has not seen the change"), "{status:?}");
}

#[tokio::test]
async fn steering_does_not_fight_another_key() {
    let server = ApiServer::shared().await;
    server.set_override("gitops", "rollout: {paused: true, restartedAt: monday}").await;
    for command in ["resume", "restart"] {
        let ended = server.kproxyctl(&["rollout", command]).await;
        assert!(ended.code == Some(1) && ended.stderr.contains("the key `gitops`"), "{ended:?}");
    }
    let keys = ["get", "configmap", "kproxy-overrides", "-n", "kproxy-system", "-o", "jsonpath={.data.kproxyctl}"];
    assert_eq!(server.kubectl(&keys).await.success(), "");
}

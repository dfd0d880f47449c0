//! `kproxyctl adopt` and `release`, against the real DaemonSet controller and real agents.

mod new_nodes;
pub mod stage;

use anyhow::ensure;
use http::Method;
use kproxy_tests::{api_server::ApiServer, program::Ended, wait};
use serde_json::{Value, json};
use stage::{DAEMON_SET, PROVIDER, Stage};

const NODES: [&str; 3] = ["a", "b", "c"];
const THEIR_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
const SAVED: &str = "/api/v1/namespaces/kproxy-system/configmaps/kproxy-provider";

async fn stage() -> Stage {
    Stage::new(ApiServer::shared().await, &NODES).await
}

#[track_caller]
pub fn assert_failed(ended: Ended, words: &[&str]) {
    let output = format!("{}{}", ended.stdout, ended.stderr);
    assert!(ended.code == Some(1) && words.iter().all(|word| output.contains(word)), "{:?}: {output}", ended.code);
}

#[tokio::test]
async fn there_and_back_restarts_no_other_nodes_kube_proxy() {
    let stage = stage().await;
    let (original, first) = (stage.get(DAEMON_SET).await, stage.provider_serves(&NODES).await);
    assert!(stage.kproxyctl("adopt a b --dry-run").await.success().contains("a, b would be adopted"));
    assert_eq!((stage.marks().await, &stage.get(DAEMON_SET).await["spec"]), (vec![], &original["spec"]));

    let adopted = stage.kproxyctl("adopt a b").await;
    assert!(adopted.stderr.contains("OnDelete"), "{adopted:?}");
    assert!(adopted.success().contains("a, b adopted"));
    assert_eq!(stage.provider_serves(&["c"]).await, first[2..]);
    assert_eq!(stage.marks().await, ["a kproxy/managed", "b kproxy/managed"]);
    assert!(stage.kproxyctl("adopt a").await.success().contains("already adopted"));

    // This pod is made under the patched template, which RollingUpdate would hold against it.
    stage.kproxyctl("release a").await.success();
    let second = stage.provider_serves(&["a", "c"]).await;
    stage.kproxyctl("release ALL").await.success();
    let last = stage.provider_serves(&NODES).await;
    assert_eq!((&last[0], &last[2]), (&second[0], &first[2]));
    let restored = stage.get(DAEMON_SET).await;
    assert_eq!((&restored["spec"], &restored["status"]["updatedNumberScheduled"]), (&original["spec"], &json!(3)));
    assert!(!restored["metadata"]["annotations"].to_string().contains("kproxy/"));
    assert_eq!(stage.marks().await, [""; 0]);
}

#[tokio::test]
async fn an_update_that_was_held_back_arrives_after_the_release() {
    let stage = stage().await;
    stage.kproxyctl("adopt a").await.success();
    let image = "kube-proxy=registry.k8s.io/kube-proxy:v1.34.2";
    stage.server.kubectl(&["-n", "kube-system", "set", "image", "daemonset/kube-proxy", image]).await.success();
    stage.kproxyctl("release a").await.success();
    wait::until("the provider's update", async || {
        stage.provider_serves(&NODES).await;
        let pods = stage.items("/api/v1/namespaces/kube-system/pods").await;
        ensure!(pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image["kube-proxy=".len()..]));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_failure_stops_at_one_node_and_leaves_it_with_the_provider() {
    let stage = stage().await;
    let (original, first) = (stage.get(DAEMON_SET).await, stage.provider_serves(&NODES).await);
    for (fault, arguments, cause, untouched) in [
        ("images: {kubeProxy: a.io/missing}", "adopt ALL", "a.io/missing", 0),
        ("kubeProxy: {config: {bindAddressHardFail: true}}", "adopt ALL --retire-provider", "left to the provider", 1),
        ("kubeProxy: {config: {clientConnection: {qps: 0.0001}}}", "adopt ALL --timeout 15s", "after 15s", 1),
    ] {
        let before = stage.agents["a"].status().desired_revision.clone();
        stage.server.set_override("fault", fault).await;
        stage.agents["a"].until("the new revision", |status| status.desired_revision != before).await;
        assert_failed(stage.kproxyctl(arguments).await, &["a FAILED", cause, "b, c not tried"]);
        assert_eq!(stage.provider_serves(&NODES).await[untouched..], first[untouched..]);
        assert_eq!((stage.marks().await, &stage.get(DAEMON_SET).await["spec"]), (vec![], &original["spec"]));
    }
}

#[tokio::test]
async fn an_interrupted_adoption_is_finished_by_the_next_run() {
    let stage = stage().await;
    let labelled = wait::until("the label", async || {
        ensure!(stage.marks().await.contains(&"a kproxy/managed".into()));
        Ok(())
    });
    tokio::select! {
        ended = stage.kproxyctl("adopt ALL") => panic!("{ended:?}"),
        () = labelled => {}
    }
    stage.kproxyctl("adopt ALL").await.success();
    assert!(stage.agents.values().all(|agent| agent.node().serving().count() == 1));
    assert_eq!(stage.marks().await, NODES.map(|node| format!("{node} kproxy/managed")));
}

#[tokio::test]
async fn after_the_provider_has_undone_the_patch_only_the_named_node_moves() {
    let stage = stage().await;
    let mut original = stage.get(DAEMON_SET).await;
    stage.kproxyctl("adopt a b").await.success();
    original["metadata"]["resourceVersion"] = Value::Null;
    stage.server.request(Method::PUT, DAEMON_SET, &original).await.unwrap();
    let back = stage.provider_serves(&NODES).await;
    stage.reports_show("Yielded", &NODES).await;
    stage.kproxyctl("adopt a").await.success();
    assert_eq!(stage.provider_serves(&["b", "c"]).await, back[1..]);
}

#[tokio::test]
async fn a_retired_provider_comes_back_as_it_was_one_node_at_a_time() {
    let mut stage = stage().await;
    let (daemon_set, config) = (stage.get(DAEMON_SET).await, stage.get(THEIR_CONFIG).await);
    stage.kproxyctl("adopt ALL --retire-provider").await.success();
    stage.kproxyctl("adopt ALL --retire-provider").await.success();
    assert_eq!((stage.get(DAEMON_SET).await, stage.get(THEIR_CONFIG).await), (Value::Null, Value::Null));

    stage.join("new", "cloud").await;
    let plan: Value = serde_json::from_str(&stage.kproxyctl("plan --node new -ojson").await.success()).unwrap();
    assert_eq!(plan["nodes"][0]["config"]["clusterCIDR"], "10.244.0.0/16");

    stage.kproxyctl("release a").await.success();
    stage.provider_serves(&["a"]).await;
    stage.kproxyctl("release ALL").await.success();
    stage.provider_serves(&["a", "b", "c", "new"]).await;
    assert_eq!(stage.get(DAEMON_SET).await["spec"], daemon_set["spec"]);
    assert_eq!((&stage.get(THEIR_CONFIG).await["data"], stage.get(SAVED).await), (&config["data"], Value::Null));
}

#[tokio::test]
async fn what_cannot_work_is_refused_and_changes_nothing() {
    let mut stage = stage().await;
    stage.join("edge", "edge").await;
    assert_failed(stage.kproxyctl("release edge").await, &["edge refused: nothing else would serve it"]);
    assert_failed(stage.kproxyctl("adopt a edgy").await, &["did you mean `edge`"]);
    let reconciled = "kube-system, labels: {addonmanager.kubernetes.io/mode: Reconcile, ";
    stage.server.apply(&PROVIDER.replace("kube-system, labels: {", reconciled)).await;
    assert_failed(stage.kproxyctl("adopt a").await, &["a refused", "add-on manager"]);
    assert_failed(stage.kproxyctl("adopt ALL --retire-provider").await, &["created again"]);
    assert_eq!((stage.marks().await, &stage.get(DAEMON_SET).await["metadata"]["generation"]), (vec![], &json!(1)));
}

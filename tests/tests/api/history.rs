//! `rollout history` and `rollout undo`, with the webhook's pod under the chart's rights.

use anyhow::ensure;
use http::Method;
use kproxy_fleet::history::completed;
use kproxy_tests::{agent::Agent, api_server::ApiServer, wait};
use serde_json::{Value, json};

use crate::{
    handover::stage::{DAEMON_SET, PROVIDER},
    rollout::{NEVER_SYNCS, fleet_of},
};

const OVERRIDES: &str = "/api/v1/namespaces/kproxy-system/configmaps/kproxy-overrides";

async fn data(server: &ApiServer, arguments: &str) -> Value {
    let arguments: Vec<_> = arguments.split(' ').chain(["-ojson"]).collect();
    serde_json::from_str(&server.kproxyctl(&arguments).await.success()).unwrap()
}

async fn keys(server: &ApiServer) -> Value {
    server.request(Method::GET, OVERRIDES, &Value::Null).await.unwrap()["data"].take()
}

/// Waits for the newest state to be this one, and returns them all.
async fn until_state(server: &ApiServer, number: usize, rollout: &str) -> Vec<Value> {
    wait::until(&format!("state {number} to be {rollout}"), async || {
        let shown = server.kproxyctl(&["rollout", "history", "-ojson"]).await;
        let states: Vec<Value> =
            serde_json::from_value(serde_json::from_str::<Value>(&shown.stdout)?["states"].take())?;
        ensure!(states.last().is_some_and(|last| last["number"] == number && last["rollout"] == rollout), shown.stdout);
        Ok(states)
    })
    .await
}

async fn ran_well(server: &ApiServer) -> Vec<String> {
    let states = completed(server.agent_client("n0").await).await.unwrap();
    states.iter().map(|state| state.images()[0].value.rsplit(':').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_halted_change_is_undone_past_a_pause_and_never_counts_as_run_well() {
    let server = ApiServer::shared().await;
    let _agents = fleet_of(&server, 2, "3s").await;
    assert!(ran_well(&server).await.is_empty());
    let _webhook = server.start_webhook().await;
    until_state(&server, 1, "complete").await;
    server.set_override("image", "images: {kubeProxy: 'registry.example.com/kube-proxy:v1.34.1'}").await;
    until_state(&server, 2, "complete").await;
    let good = keys(&server).await;

    let patch = json!({"data": {"bad": NEVER_SYNCS}}).to_string();
    let as_alice = ["--as=alice", "--as-group=system:masters", "-n=kproxy-system"];
    server.kubectl(&[&["patch", "configmap/kproxy-overrides", "-p", &patch], &as_alice[..]].concat()).await.success();
    let status = server.kproxyctl(&["rollout", "status", "--timeout=90s"]).await;
    assert!(status.code == Some(1) && status.stderr.contains("`kproxyctl rollout undo`"), "{status:?}");
    let bad = until_state(&server, 3, "halted").await.remove(2);
    assert_eq!(json!([bad["author"], bad["manager"], bad["keys"]]), json!(["alice", "kubectl-patch", ["bad"]]));
    let shown = server.kproxyctl(&["rollout", "history", "--revision=3"]).await.success();
    assert!(shown.contains("alice (kubectl-patch)") && shown.contains(&format!("+{NEVER_SYNCS}")), "{shown}");
    assert_eq!(ran_well(&server).await, ["v1.34.1", "v1.34.0"]);

    server.kproxyctl(&["rollout", "pause"]).await.success();
    server.kproxyctl(&["override", "add", "n1"]).await.success();
    let mut expected = good.clone();
    expected["kproxyctl"] = keys(&server).await["kproxyctl"].take();
    assert_eq!(data(&server, "rollout undo --dry-run").await["keys"], json!(["bad"]));
    assert_eq!(data(&server, "rollout undo").await["to"], 2);
    assert_eq!(keys(&server).await, expected);
    until_state(&server, 6, "complete").await;

    assert_eq!(data(&server, "rollout undo --to 1").await["keys"], json!(["image"]));
    until_state(&server, 7, "paused").await;
    assert_eq!(ran_well(&server).await, ["v1.34.1", "v1.34.0"]);

    // What was confirmed is halted later.
    let fleet = kproxy_fleet::history::History::new(server.client()).states().await.unwrap();
    let ledger = json!({"halts": [{"target": fleet[1].targets.first(), "node": "n0", "cause": "crashes"}]}).to_string();
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kproxy-system/leases/rollout";
    server
        .request(Method::PATCH, lease, &json!({"metadata": {"annotations": {"kproxy/ledger": ledger}}}))
        .await
        .unwrap();
    assert_eq!(ran_well(&server).await, ["v1.34.0"]);
    wait::until("the history to say so", async || {
        ensure!(data(&server, "rollout history --revision 2").await["rollout"] == "halted");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_deletion_an_edit_in_the_webhooks_absence_and_one_by_gitops_are_undone() {
    let server = ApiServer::shared().await;
    assert!(server.kproxyctl(&["rollout", "undo"]).await.stderr.contains("admission.enabled"));
    let webhook = server.start_webhook().await;
    until_state(&server, 1, "unused").await;
    let (first, second) =
        (json!({"team": "# ours\nimages: {registry: a.io}\n"}), json!({"team": "images: {registry: b.io}"}));
    server.set_override("team", first["team"].as_str().unwrap()).await;
    server.request(Method::DELETE, OVERRIDES, &Value::Null).await.unwrap();
    let deletion = until_state(&server, 3, "unused").await.remove(2);
    assert_eq!(json!([deletion["author"], deletion["keys"]]), json!(["admin", ["team"]]));
    assert_eq!(data(&server, "rollout undo").await["warnings"], json!([]));
    assert_eq!(keys(&server).await, first);
    until_state(&server, 4, "unused").await;

    drop(webhook);
    let by_flux = format!("{OVERRIDES}?fieldManager=kustomize-controller");
    server.request(Method::PATCH, &by_flux, &json!({"data": second})).await.unwrap();
    let undone = server.kproxyctl(&["rollout", "undo"]).await;
    assert!(undone.stderr.contains("since state 4") && undone.stderr.contains("`team` comes from Flux"), "{undone:?}");
    assert_eq!(keys(&server).await, first);

    server.request(Method::PATCH, &by_flux, &json!({"data": second})).await.unwrap();
    let _webhook = server.start_webhook().await;
    let missed = until_state(&server, 5, "unused").await.remove(4);
    assert_eq!(json!([missed["author"], missed["manager"]]), json!([null, "kustomize-controller"]));
    assert!(server.kproxyctl(&["rollout", "undo", "--to=9"]).await.stderr.contains("no state 9"));
}

#[tokio::test]
async fn trouble_from_the_provider_is_named_and_undoes_no_innocent_edit() {
    let server = ApiServer::shared().await;
    server.apply(PROVIDER).await;
    let _webhook = server.start_webhook().await;
    until_state(&server, 1, "unused").await;
    server.set_override("pace", "rollout: {soak: 300ms}").await;
    server.create_agent_pod("n0").await;
    let _agent = Agent::on_new_node(&server, "n0", &[]).await;
    until_state(&server, 2, "complete").await;

    let mut provider = server.request(Method::GET, DAEMON_SET, &Value::Null).await.unwrap();
    provider["spec"]["template"]["spec"]["containers"][0]["image"] =
        "registry.k8s.io/kube-proxy:v1.34.1-missing".into();
    server.request(Method::PUT, &format!("{DAEMON_SET}?fieldManager=kubeadm"), &provider).await.unwrap();
    server.kproxyctl(&["rollout", "pause"]).await.success();
    until_state(&server, 3, "failed").await;
    let before = keys(&server).await;
    let refused = server.kproxyctl(&["rollout", "undo"]).await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("DaemonSet kube-system/kube-proxy (edited by kubeadm"),
        "{refused:?}"
    );
    assert_eq!(keys(&server).await, before);
}

#[tokio::test]
async fn the_last_twenty_states_are_kept_at_the_largest_size() {
    let server = ApiServer::shared().await;
    let _webhook = server.start_webhook().await;
    until_state(&server, 1, "unused").await;
    let text = |number: usize| format!("# {number}\n{}", format!("# {}\n", "x".repeat(1020)).repeat(1024));
    for number in 2..=22 {
        server.set_override("large", &text(number)).await;
    }
    wait::until("the oldest to go", async || {
        ensure!(
            until_state(&server, 22, "unused").await.iter().map(|state| state["number"].as_u64().unwrap()).eq(3..=22)
        );
        Ok(())
    })
    .await;
    data(&server, "rollout undo --to 3").await;
    assert!(keys(&server).await == json!({"large": text(3)}));
}

#[tokio::test]
async fn a_state_that_nodes_would_refuse_is_not_written_back_in_silence() {
    let server = ApiServer::shared().await;
    server.create_node("n0", &[]).await;
    server.set_override("team", "broken: [").await;
    let _webhook = server.start_webhook().await;
    until_state(&server, 1, "unused").await;
    server.set_override("team", "images: {kubeProxy: 'a.io/kube-proxy:v1.99.0'}").await;
    server.set_override("team", "").await;
    until_state(&server, 3, "unused").await;

    let refused = server.kproxyctl(&["rollout", "undo", "--to=1"]).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("would bring an error"), "{refused:?}");
    assert_eq!(keys(&server).await, json!({"team": ""}));
    assert!(data(&server, "rollout undo").await["warnings"].to_string().contains("allowVersionSkew"));
}

//! From the released version to this one.

use kproxy_tests::lab::{self, Lab, N1, N2, Node, fault, overrides, quote, sh, traffic, try_sh, until_sh};
use serde_json::Value;

const PROVIDER: &str = "kubectl -n kproxy-system get configmap kproxy-provider -o jsonpath={.data}";
const DAEMON_SET: &str = "kubectl -n kube-system get daemonset kube-proxy -o jsonpath={.spec.template.spec.containers}";

async fn history(node: Node) -> Vec<Value> {
    serde_json::from_str::<Value>(&node.history().await).unwrap()["entries"].as_array().unwrap().clone()
}

async fn until_halted() {
    lab::until("the rollout to be halted", async || {
        let status = try_sh("kproxyctl rollout status --watch=false -o json").await;
        anyhow::ensure!(serde_json::from_str::<Value>(&status.stdout)?["state"] == "halted", "{status:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_released_cluster_loses_nothing_and_restarts_no_kube_proxy() {
    let released = std::env::var("KPROXY_RELEASED").expect("KPROXY_RELEASED names the released tree; use `make e2e`");
    let _lab = Lab::without_kproxy().await;
    let providers_containers = sh(DAEMON_SET).await;
    sh(&format!("cd {}; tests/lab/install-kproxy programs", quote(&released))).await;
    overrides::clear().await;
    until_sh("both agents to be known", "kproxyctl adopt ALL --dry-run").await;
    fault::inject("kproxyctl adopt ALL --retire-provider", "kproxyctl release ALL || lab phase addon kube-proxy").await;
    let first = N1.reaches_plan().await.status.revision;
    N2.reaches_plan().await;

    // n1 takes a change and is rolled back. n2 fails another, which halts.
    overrides::set(&[&N1.only(&overrides::novelty()), &N2.only(overrides::CRASHES)]).await;
    N1.reaches_plan().await;
    N1.ctl("rollback").await.success();
    N2.rejects_plan().await;
    until_halted().await;
    let provider = sh(PROVIDER).await;
    let mut before = Vec::new();
    for node in [N1, N2] {
        let sight = node
            .until("the first revision alone", |it| it.runs(&first) && it.status.healthy && it.manifests.len() == 1)
            .await;
        before.push((node, sight, node.agent_pid().await, node.planned_revision().await, history(node).await));
    }

    traffic::undisturbed(N1, lab::install()).await;

    for (node, sight, agent, planned, entries) in &before {
        assert_ne!(node.agent_pid().await, *agent, "the agent on {node} was not replaced");
        node.until_mode("Managed").await;
        assert_eq!(node.planned_revision().await, *planned, "the same inputs give {node} another revision");
        node.keeps("its pod", 6, |now| now.proxies == sight.proxies && now.manifests == sight.manifests).await;
        node.works_as(sight).await;
        let now = history(*node).await;
        assert!(entries.len() > 2 && entries.iter().all(|entry| now.contains(entry)), "{entries:#?} became {now:#?}");
    }
    assert!(N1.now().await.says("rolled back") && N2.now().await.is_rejected());
    until_halted().await;
    assert_eq!(sh(PROVIDER).await, provider);

    overrides::set(&[&overrides::novelty()]).await;
    for node in [N1, N2] {
        let sight = node.reaches_plan().await;
        assert!(
            node.sh(&format!("cat {}", sight.config())).await.contains(&lab::pod_ranges()),
            "the provider's settings"
        );
    }

    sh("kproxyctl release ALL").await;
    assert_eq!(sh(DAEMON_SET).await, providers_containers);
    for node in [N1, N2] {
        assert_eq!(node.works().await.status.mode, "Yielded");
    }
}

//! Puts the provider's DaemonSet back as it was, without restarting any of its pods.
//!
//! Under `RollingUpdate` the controller deletes each pod whose `controller-revision-hash` is not the template's. A pod
//! made while the template avoided our label has another hash, though it is the same pod. So the template goes back
//! first, such pods get its hash, and the strategy follows once the controller has counted them as up to date.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kproxy_policy::{covers, names::KUBE_SYSTEM};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{
    Options,
    account::Account,
    provider,
    scene::{DAEMON_SETS, Scene},
};
use crate::{
    cluster::{Cluster, Collection, each, name_of, owns, until},
    output::Progress,
};

const HASH: &str = "controller-revision-hash";
const PODS: Collection = Collection::PODS.within(KUBE_SYSTEM);
const REVISIONS: Collection = Collection::of("apps/v1", "controllerrevisions").within(KUBE_SYSTEM);

/// Restores each DaemonSet that has no adopted node left to avoid, the nodes in `leaving` aside.
pub async fn where_unneeded(
    cluster: &Cluster,
    scene: &Scene,
    leaving: &[&str],
    options: Options,
    account: &mut Account,
) -> Result<()> {
    let leaving: BTreeSet<_> = leaving.iter().collect();
    let adopted: Vec<_> =
        scene.nodes.values().filter(|node| node.labelled && !leaving.contains(&node.name())).collect();
    for daemon_set in scene.providers.iter().filter(|daemon_set| provider::is_patched(daemon_set)) {
        if !adopted.iter().any(|node| covers(daemon_set, &node.facts)) {
            let name = name_of(daemon_set);
            let action = format!("restore the affinity and update strategy of DaemonSet {KUBE_SYSTEM}/{name}");
            if !options.dry_run {
                let _progress = Progress::start(format!("Restoring DaemonSet {KUBE_SYSTEM}/{name}"));
                restore(cluster, name, options).await.with_context(|| format!("cannot {action}; run `release ALL`"))?;
            }
            account.did(action);
        }
    }
    Ok(())
}

async fn restore(cluster: &Cluster, name: &str, options: Options) -> Result<()> {
    cluster.edit(DAEMON_SETS, name, provider::restore_template).await?;
    let settled = async |pods_up_to_date: usize| {
        until("the DaemonSet controller", options.patience(), async || {
            let daemon_set = cluster.get(DAEMON_SETS, name).await?.context("it has been deleted")?;
            Ok(is_settled(&daemon_set, pods_up_to_date).then_some(daemon_set))
        })
        .await
    };
    let daemon_set = settled(0).await?;

    let hashed = ListParams::default().labels(HASH);
    let mut revisions = cluster.list(REVISIONS, &hashed).await?;
    revisions.retain(|revision| owns(&daemon_set, revision));
    if let Some(current) = revisions.iter().max_by_key(|revision| revision["revision"].as_i64()) {
        let template = &daemon_set["spec"]["template"];
        let same = revisions.iter().filter(|old| provider::gives_same_pod(&old["data"]["spec"]["template"], template));
        let hashes: Vec<&Value> = same.map(hash_of).collect();
        let mut pods = cluster.list(PODS, &hashed).await?;
        pods.retain(|pod| {
            owns(&daemon_set, pod) && pod["metadata"]["deletionTimestamp"].is_null() && hashes.contains(&hash_of(pod))
        });
        let mislabelled: Vec<_> = pods.iter().filter(|pod| hash_of(pod) != hash_of(current)).collect();
        let patch = json!({"metadata": {"labels": {HASH: hash_of(current)}}});
        let patched = each(&mislabelled, |pod| cluster.patch(PODS, name_of(pod), &patch)).await;
        patched.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        settled(pods.len()).await?;
    }
    cluster.edit(DAEMON_SETS, name, provider::restore_strategy).await.map(drop)
}

fn hash_of(object: &Value) -> &Value {
    &object["metadata"]["labels"][HASH]
}

fn is_settled(daemon_set: &Value, pods_up_to_date: usize) -> bool {
    let number = |field: &str| daemon_set["status"][field].as_u64().unwrap_or(0);
    daemon_set["metadata"]["generation"] == number("observedGeneration")
        && number("updatedNumberScheduled") >= number("currentNumberScheduled").min(pods_up_to_date as u64)
}

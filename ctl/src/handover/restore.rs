//! Puts the provider's DaemonSet back as it was, without restarting any of its pods.
//!
//! Under `RollingUpdate` the controller deletes each pod whose `controller-revision-hash` is not the template's. A pod
//! made while the template avoided our label has another hash, though it is the same pod. So the template goes back
//! first, such pods get its hash, and the strategy follows once the controller has counted them as up to date.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet},
    core::v1::Pod,
};
use kproxy_policy::{covers, names::KUBE_SYSTEM};
use kube::{Client, ResourceExt, api::ListParams};
use serde_json::json;

use super::{new_nodes, options::Options, provider, snapshot::Snapshot, summary::Summary, waves::edit_provider};
use crate::{
    cluster::{api, list, name_of, patch_each, until},
    output::Spinner,
};

const HASH: &str = "controller-revision-hash";

/// Restores each DaemonSet that has no adopted node left to avoid, the nodes in `leaving` aside.
pub async fn where_unneeded(
    client: &Client,
    snapshot: &Snapshot,
    leaving: &[&str],
    options: Options,
    summary: &mut Summary,
) -> Result<()> {
    let leaving: BTreeSet<_> = leaving.iter().collect();
    let adopted: Vec<_> =
        snapshot.nodes.values().filter(|node| node.labelled && !leaving.contains(&node.name())).collect();
    if adopted.is_empty() {
        new_nodes::leave(client, snapshot, options, summary).await?;
    }
    for daemon_set in snapshot.providers.iter().filter(|daemon_set| provider::is_patched(daemon_set)) {
        // A pool with no node yet is still to be kproxy's.
        if !adopted.iter().any(|node| covers(daemon_set, &node.facts) || provider::gives_up_new_nodes(daemon_set)) {
            let name = name_of(daemon_set);
            let action = format!("restore the affinity and update strategy of DaemonSet {KUBE_SYSTEM}/{name}");
            if !options.dry_run {
                let _spinner = Spinner::start(format!("Restoring DaemonSet {KUBE_SYSTEM}/{name}"));
                restore(client, name, options).await.with_context(|| format!("cannot {action}; run `release ALL`"))?;
            }
            summary.did(action);
        }
    }
    Ok(())
}

async fn restore(client: &Client, name: &str, options: Options) -> Result<()> {
    edit_provider(client, name, provider::restore_template).await?;
    let settled = async |pods_up_to_date: usize| {
        until("the DaemonSet controller", options.patience(), async || {
            Ok(Some(api(client, KUBE_SYSTEM).get(name).await?).filter(|set| is_settled(set, pods_up_to_date)))
        })
        .await
    };
    let uid = settled(0).await?.uid().unwrap_or_default();

    let hashed = ListParams::default().labels(HASH);
    let mut revisions: Vec<ControllerRevision> =
        list(api::<ControllerRevision>(client, KUBE_SYSTEM), hashed.clone()).await?;
    revisions.retain(|revision| revision.owner_references().iter().any(|owner| owner.uid == uid));
    if let Some(current) = revisions.iter().max_by_key(|revision| revision.revision) {
        let template = |revision: &ControllerRevision| json!(revision.data)["spec"]["template"].take();
        let same = revisions.iter().filter(|old| provider::gives_same_pod(&template(old), &template(current)));
        let (hash, hashes) = (current.labels().get(HASH), Vec::from_iter(same.map(|old| old.labels().get(HASH))));
        let mut pods: Vec<Pod> = list(api::<Pod>(client, KUBE_SYSTEM), hashed).await?;
        pods.retain(|pod| pod.owner_references().iter().any(|owner| owner.uid == uid));
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none() && hashes.contains(&pod.labels().get(HASH)));
        let mislabelled = pods.iter().filter(|pod| pod.labels().get(HASH) != hash);
        let names: Vec<_> = mislabelled.filter_map(|pod| pod.metadata.name.as_deref()).collect();
        patch_each(api::<Pod>(client, KUBE_SYSTEM), &names, json!({"labels": {HASH: hash}})).await?;
        settled(pods.len()).await?;
    }
    edit_provider(client, name, provider::restore_strategy).await.map(drop)
}

fn is_settled(daemon_set: &DaemonSet, pods_up_to_date: usize) -> bool {
    daemon_set.status.as_ref().is_some_and(|status| {
        status.observed_generation == daemon_set.metadata.generation
            && status.updated_number_scheduled.unwrap_or(0)
                >= status.current_number_scheduled.min(pods_up_to_date as i32)
    })
}

//! Who gets the nodes that join. After `adopt ALL`, an annotation on the provider's DaemonSet has their agents adopt
//! them, and one on a Node exempts it.

use anyhow::Result;
use kproxy_policy::{
    covers,
    names::{KUBE_SYSTEM, RELEASED_ANNOTATION},
};
use kube::Client;
use serde_json::{Value, json};

use super::{
    decide,
    options::Options,
    provider,
    snapshot::{NodeInfo, Snapshot},
    summary::Summary,
    waves::{edit_provider, patch_all},
};
use crate::cluster::name_of;

pub async fn adopt(client: &Client, snapshot: &Snapshot, options: Options, summary: &mut Summary) -> Result<()> {
    // A DaemonSet that has nodes comes to avoid the label only in a wave, where a successor is ready.
    let may_patch = |set: &Value| {
        let is_idle = !snapshot.nodes.values().any(|node| covers(set, &node.facts));
        provider::manager(set).is_none() && (is_idle || options.dry_run)
    };
    for daemon_set in &snapshot.providers {
        let is_due = match provider::avoids_label(daemon_set) {
            true => !provider::gives_up_new_nodes(daemon_set),
            false => may_patch(daemon_set),
        };
        if is_due {
            let name = name_of(daemon_set);
            if !options.dry_run {
                edit_provider(client, name, provider::give_up_new_nodes).await?;
            }
            summary.did(format!("adopt the nodes that join DaemonSet {KUBE_SYSTEM}/{name} from now on"));
        }
    }
    Ok(())
}

/// Whether the provider has undone an `adopt ALL`. Its annotation is lost then, but an exemption shows that it was there.
pub fn were_ours(snapshot: &Snapshot) -> bool {
    snapshot.nodes.values().any(|node| node.released) && !decide::stale_labels(snapshot).is_empty()
}

pub async fn leave(client: &Client, snapshot: &Snapshot, options: Options, summary: &mut Summary) -> Result<()> {
    for name in snapshot.providers.iter().filter(|set| provider::gives_up_new_nodes(set)).map(name_of) {
        if !options.dry_run {
            edit_provider(client, name, provider::keep_new_nodes).await?;
        }
        summary.did(format!("leave the nodes that join to DaemonSet {KUBE_SYSTEM}/{name}"));
    }
    forget_exemptions(client, snapshot, options).await
}

pub async fn exempt(client: &Client, snapshot: &Snapshot, nodes: &[&NodeInfo]) -> Result<()> {
    let is_needed = snapshot.providers.iter().any(provider::gives_up_new_nodes);
    let nodes = if is_needed { nodes } else { &[] };
    patch_all(client, nodes, json!({"annotations": {RELEASED_ANNOTATION: "true"}})).await
}

pub async fn forget_exemptions(client: &Client, snapshot: &Snapshot, options: Options) -> Result<()> {
    let exempt: Vec<_> = snapshot.nodes.values().filter(|node| node.released && !options.dry_run).collect();
    patch_all(client, &exempt, json!({"annotations": {RELEASED_ANNOTATION: null}})).await
}

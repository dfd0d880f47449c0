//! `adopt` and `release`: moving nodes between the provider's DaemonSet and kproxy.

use anyhow::Result;
use kproxy_policy::names::KUBE_SYSTEM;

use crate::cluster::{Cluster, Collection, name_of};

/// One warning for each provider DaemonSet whose updates `adopt` holds back from nodes that it still serves.
pub async fn held_back_updates(cluster: &Cluster) -> Result<Vec<String>> {
    let daemon_sets = cluster.list(Collection::DAEMON_SETS.within(KUBE_SYSTEM), &Default::default()).await?;
    let held =
        daemon_sets.iter().filter(|set| set["metadata"]["annotations"]["kproxy/original-update-strategy"].is_string());
    Ok(held.map(|set| format!("DaemonSet {KUBE_SYSTEM}/{} is OnDelete since `adopt`", name_of(set))).collect())
}

//! A cluster as it is now, read from the API server or from files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::{TryFutureExt, future::try_join_all, try_join};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{ConfigMap, Node, Pod},
};
use kproxy_fleet::Report;
use kproxy_policy::{
    ClusterSnapshot, HostFacts, NodeFacts, Overrides, PodImages,
    files::{Files, agent_flags, default_node, host_facts},
    is_neighbour, matters,
    names::{AGENT_DAEMON_SET, KUBE_SYSTEM, NAMESPACE},
    replacement_config_maps, static_neighbours, version_before, wanted_config_maps,
};
use kube::{Api, Client, api::ListParams};
use serde_json::{Value, json};

use crate::{
    cluster::{agents::watch_reports, api, dynamic, list, name_of},
    config_map::{self, Keys},
    output::Spinner,
};

/// What providers label their static kube-proxy pods with.
const KUBE_PROXY_LABELS: [&str; 2] = ["k8s-app=kube-proxy", "component=kube-proxy"];
const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

pub struct Inventory {
    pub snapshot: ClusterSnapshot,
    pub keys: Keys,
    /// Of the agent's DaemonSet, if there is one.
    pub own_images: Option<PodImages>,
    /// By name.
    pub nodes: Vec<PlanNode>,
}

#[derive(Default)]
pub struct PlanNode {
    pub facts: NodeFacts,
    /// What its pods show.
    pub host: HostFacts,
    pub report: Option<Report>,
}

impl Inventory {
    /// The files as the whole cluster, with only `keys` for overrides.
    pub fn of_files(files: &Files, keys: Keys, server_version: Option<String>) -> Self {
        let stand_in = files.nodes.is_empty().then(|| default_node(server_version.as_deref()));
        let nodes = nodes(stand_in.iter().chain(&files.nodes), &files.pods, BTreeMap::new());
        let server_version = server_version.map(|given| {
            version_before(&given, nodes.iter().map(|node| &node.facts), &files.daemon_sets).unwrap_or(given)
        });
        let mut inventory = Self { snapshot: Default::default(), keys, own_images: None, nodes };
        inventory.snapshot =
            ClusterSnapshot { server_version, overrides: Overrides::parse(&inventory.keys), ..inventory.with(files) };
        inventory
    }

    pub async fn of(client: &Client) -> Result<Self> {
        let _spinner = Spinner::unlogged("Reading the cluster");
        let our_daemon_sets = dynamic::<DaemonSet>(client, NAMESPACE);
        let (version, overrides, agent, (mut daemon_sets, config_maps), node_objects, reports) = try_join!(
            client.apiserver_version().err_into(),
            config_map::read(client),
            our_daemon_sets.get_opt(AGENT_DAEMON_SET).err_into(),
            providers(client),
            list(Api::<Node>::all(client.clone()), ListParams::default()),
            watch_reports(client),
        )?;
        let reports: BTreeMap<_, _> =
            reports.fleet().leases.iter().map(|(node, lease)| (node.clone(), lease.report.clone())).collect();
        // An agent sees more than pods show, so they are read only for nodes that have none.
        let unreported = node_objects.iter().any(|node| !reports.contains_key(name_of(node)));
        let pods = if unreported { kube_proxy_pods(client).await? } else { Vec::new() };
        daemon_sets.extend(static_neighbours(&kube_vip_pods(client, &node_objects).await?));
        let own_images = agent.as_ref().map(|agent| PodImages::of(&json!(agent)));
        let flags =
            agent.map(|agent| agent_flags(&json!(agent))).transpose().context("cannot read the agent's flags")?;
        Ok(Self {
            snapshot: ClusterSnapshot {
                overrides: Overrides::from_config_map(&json!(overrides)),
                flags: flags.unwrap_or_default(),
                server_version: Some(version.git_version),
                daemon_sets,
                config_maps,
            },
            keys: overrides.data.unwrap_or_default(),
            own_images,
            nodes: nodes(node_objects.iter(), &pods, reports),
        })
    }

    /// Gives `planned` an API server of this version. If that is an upgrade, its providers follow; returns what that
    /// assumes.
    pub fn look_ahead(&self, planned: &mut ClusterSnapshot, version: String) -> Vec<String> {
        let assumed = planned.upgrade_providers(self.snapshot.server_version.as_deref(), &version);
        planned.server_version = Some(version);
        assumed
    }

    /// The cluster with the files' objects in place of its own. Their Nodes join the inventory.
    pub fn with(&mut self, files: &Files) -> ClusterSnapshot {
        for facts in files.nodes.iter().map(NodeFacts::from_object) {
            match self.nodes.binary_search_by(|node| node.facts.name.cmp(&facts.name)) {
                Ok(index) => self.nodes[index].facts = facts,
                Err(index) => self.nodes.insert(index, PlanNode { facts, ..PlanNode::default() }),
            }
        }
        let now = &self.snapshot;
        ClusterSnapshot {
            overrides: now.overrides.clone(),
            flags: files.flags.clone().unwrap_or_else(|| now.flags.clone()),
            server_version: now.server_version.clone(),
            daemon_sets: overlay(
                &now.daemon_sets,
                &[files.daemon_sets.clone(), static_neighbours(&files.pods)].concat(),
            ),
            config_maps: overlay(&now.config_maps, &files.config_maps),
        }
    }
}

/// Of two objects with one name, the later stays, as with `kubectl apply`.
fn overlay(earlier: &[Value], later: &[Value]) -> Vec<Value> {
    let objects = earlier.iter().chain(later);
    let namespace = |object: &Value| object["metadata"]["namespace"].as_str().unwrap_or(KUBE_SYSTEM).to_owned();
    let by_name: BTreeMap<_, _> = objects.map(|object| ((namespace(object), name_of(object)), object)).collect();
    by_name.into_values().cloned().collect()
}

fn nodes<'a>(
    objects: impl Iterator<Item = &'a Value>,
    pods: &[Value],
    mut reports: BTreeMap<String, Report>,
) -> Vec<PlanNode> {
    let mut host = host_facts(pods);
    let by_name: BTreeMap<_, _> = objects.map(|object| (name_of(object), object)).collect();
    let nodes = by_name.into_iter().map(|(name, object)| PlanNode {
        facts: NodeFacts::from_object(object),
        host: host.remove(name).unwrap_or_default(),
        report: reports.remove(name),
    });
    nodes.collect()
}

/// The DaemonSets that matter, and the ConfigMaps that discovery reads.
async fn providers(client: &Client) -> Result<(Vec<Value>, Vec<Value>)> {
    let mut daemon_sets = list(Api::<DaemonSet>::all(client.clone()), ListParams::default()).await?;
    daemon_sets.retain(|daemon_set| matters(daemon_set) || is_neighbour(daemon_set));
    let wanted = &wanted_config_maps(&daemon_sets) | &replacement_config_maps(&daemon_sets);
    let reads = wanted.iter().map(async |(namespace, name)| api::<ConfigMap>(client, namespace).get_opt(name).await);
    let config_maps = try_join_all(reads).await?.into_iter().flatten().map(|object| json!(object)).collect();
    Ok((daemon_sets, config_maps))
}

async fn kube_proxy_pods(client: &Client) -> Result<Vec<Value>> {
    let lists =
        KUBE_PROXY_LABELS.map(|label| list(api::<Pod>(client, KUBE_SYSTEM), ListParams::default().labels(label)));
    Ok(try_join_all(lists).await?.concat())
}

/// kube-vip's static pods have no label, but are named for their control-plane nodes.
async fn kube_vip_pods(client: &Client, nodes: &[Value]) -> Result<Vec<Value>> {
    let pods = api::<Pod>(client, KUBE_SYSTEM);
    let control_plane = nodes.iter().filter(|node| node["metadata"]["labels"][CONTROL_PLANE_LABEL].is_string());
    let reads = control_plane.map(async |node| pods.get_opt(&format!("kube-vip-{}", name_of(node))).await);
    Ok(try_join_all(reads).await?.into_iter().flatten().map(|pod| json!(pod)).collect())
}

//! The nodes and the provider's DaemonSets, as a handover needs to know them.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::try_join;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{ConfigMap, Node},
};
use kproxy_fleet::Report;
use kproxy_policy::{
    Mode, NodeFacts, Rollout, covers, is_provider,
    names::{
        KUBE_SYSTEM, MANAGED_LABEL, NAMESPACE, PREPARE_ANNOTATION, RELEASED_ANNOTATION, RETIRED_PROVIDER,
        RETIRED_PROVIDER_KEY,
    },
};
use kube::{Client, ResourceExt, api::ListParams};
use serde_json::{Map, Value, json};

use super::provider;
use crate::{
    cluster::{
        agents::{Agents, Row, watch_reports},
        api, list, name_of,
    },
    config_map,
    failure::hinted,
    output::Spinner,
};

#[derive(Default)]
pub struct Snapshot {
    pub nodes: BTreeMap<String, NodeInfo>,
    /// The provider's Linux kube-proxy DaemonSets.
    pub providers: Vec<Value>,
    /// What `adopt --retire-provider` has saved.
    pub retired: Option<Vec<Value>>,
    pub rollout: Rollout,
}

#[derive(Clone, Default)]
pub struct NodeInfo {
    /// Without our label, so as to ask who would serve it if it were not adopted.
    pub facts: NodeFacts,
    pub labelled: bool,
    /// It has the `kproxy/released` annotation.
    pub released: bool,
    /// The `kproxy/prepare` annotation. Found at the start, it is the mark of an interrupted run.
    pub preparing: Option<String>,
    pub report: Option<Report>,
    pub has_agent: bool,
}

pub async fn daemon_sets(client: &Client) -> Result<Vec<Value>> {
    list(api::<DaemonSet>(client, KUBE_SYSTEM), ListParams::default()).await
}

/// The objects that `adopt --retire-provider` has saved.
pub async fn saved(client: &Client) -> Result<Option<Vec<Value>>> {
    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<Map<String, Value>>,
    }
    let Some(saved) = api::<ConfigMap>(client, NAMESPACE).get_opt(RETIRED_PROVIDER).await? else { return Ok(None) };
    let text = saved.data.unwrap_or_default().remove(RETIRED_PROVIDER_KEY).unwrap_or_default();
    let list: List = serde_json::from_str(&text).map_err(|error| {
        let cause = format!("the provider saved in {NAMESPACE}/{RETIRED_PROVIDER} is damaged: {error}");
        hinted(cause, "create the provider's DaemonSet again, annotate that ConfigMap with kproxy/allow-deletion=true, and delete it")
    })?;
    Ok(Some(list.items.into_iter().map(Value::Object).collect()))
}

impl Snapshot {
    pub async fn read(client: &Client) -> Result<Self> {
        let _spinner = Spinner::unlogged("Reading the cluster");
        let (agents, reports, daemon_sets, retired, overrides) = try_join!(
            Agents::read(client, ListParams::default()),
            watch_reports(client),
            daemon_sets(client),
            saved(client),
            config_map::overrides(client),
        )?;
        let node = |Row { object, node, agent, lease, .. }: Row| {
            let report = lease.map(|lease| lease.report.clone());
            (
                node.to_owned(),
                NodeInfo { report, has_agent: agent.absence().is_none(), ..NodeInfo::from_object(object) },
            )
        };
        let nodes = agents.rows(reports.fleet()).map(node).collect();
        let providers = daemon_sets.into_iter().filter(is_provider).collect();
        Ok(Self { nodes, providers, retired, rollout: overrides.rollout() })
    }

    /// The DaemonSets that would serve the node but for our label.
    pub fn covering(&self, node: &NodeInfo) -> Vec<&Value> {
        self.providers.iter().filter(|daemon_set| covers(daemon_set, &node.facts)).collect()
    }

    /// The saved DaemonSets that `release` would create.
    pub fn absent_providers(&self) -> impl Iterator<Item = &Value> {
        let saved = self.retired.iter().flatten().filter(|object| object["kind"] == "DaemonSet");
        saved.filter(|saved| self.providers.iter().all(|live| name_of(live) != name_of(saved)))
    }

    /// The DaemonSets that would stay on any of these nodes in spite of the label.
    pub fn yet_to_avoid(&self, nodes: &[&NodeInfo]) -> Vec<&Value> {
        let serves_one = |daemon_set| nodes.iter().any(|node| covers(daemon_set, &node.facts));
        self.providers.iter().filter(|set| !provider::avoids_label(set) && serves_one(set)).collect()
    }
}

impl NodeInfo {
    pub fn from_object(object: &Node) -> Self {
        let mut facts = NodeFacts::from_object(&json!(object));
        let labelled = facts.labels.remove(MANAGED_LABEL).is_some_and(|value| value == "true");
        let preparing = object.annotations().get(PREPARE_ANNOTATION).cloned();
        let released = object.annotations().contains_key(RELEASED_ANNOTATION);
        Self { facts, labelled, released, preparing, report: None, has_agent: false }
    }

    pub fn name(&self) -> &str {
        &self.facts.name
    }

    pub fn is(&self, mode: Mode) -> bool {
        self.report.as_ref().is_some_and(|report| report.mode == mode.to_string())
    }

    /// Whether kproxy's kube-proxy runs here, or is meant to.
    pub fn is_ours(&self) -> bool {
        self.is(Mode::Managed) || self.runs_ours()
    }

    pub fn runs_ours(&self) -> bool {
        self.report.as_ref().is_some_and(|report| !report.image.is_empty())
    }

    pub fn reason(&self) -> &str {
        self.report.as_ref().map_or("it has no report", |report| &report.reason)
    }
}

//! Which Nodes there are, and whether an agent stands behind each report. Agents write nothing at rest, so it takes
//! their pods, their Nodes or a roll call to tell.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kproxy_fleet::{Fleet, FleetWatch, NodeLease};
use kproxy_policy::names::{AGENT_DAEMON_SET, NAMESPACE};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    agent_troubles::Warnings,
    calls::{api, list},
};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentState {
    Running,
    /// It runs, and does not pass its readiness probe: it has just started, or it hangs.
    Unready,
    Starting,
    Gone,
    Unreachable,
}

impl AgentState {
    pub fn absence(self) -> Option<&'static str> {
        match self {
            Self::Running | Self::Unready | Self::Starting => None,
            Self::Gone => Some("unreachable, as no agent runs on it"),
            Self::Unreachable => Some("the node is unreachable"),
        }
    }

    pub fn of_pod(pod: &Pod) -> Self {
        let Some(status) = pod.status.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none()) else {
            return Self::Gone;
        };
        let state = status.container_statuses.iter().flatten().find_map(|container| container.state.as_ref());
        let waits_for = state.and_then(|state| state.waiting.as_ref()?.reason.as_deref());
        match (status.phase.as_deref(), waits_for) {
            (Some("Running"), _) if state.is_some_and(|state| state.running.is_some()) => {
                if has_condition(pod, "Ready", "False") { Self::Unready } else { Self::Running }
            }
            (Some("Pending"), None | Some("ContainerCreating")) if !has_condition(pod, "PodScheduled", "False") => {
                Self::Starting
            }
            _ => Self::Gone,
        }
    }
}

pub fn has_condition(pod: &Pod, kind: &str, status: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == kind && condition.status == status)
}

/// `Ready: False` is a kubelet that answers, and may be waiting for kube-proxy.
pub fn unreachable_since(node: &Node) -> Option<jiff::Timestamp> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let unknown = conditions.find(|condition| condition.type_ == "Ready" && condition.status == "Unknown")?;
    Some(unknown.last_transition_time.as_ref().map(|time| time.0).unwrap_or_default())
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// Until it is scheduled, only its affinity says so.
fn meant_for(pod: &Pod) -> Option<&str> {
    node_of(pod).or_else(|| {
        let affinity = pod.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?;
        let term =
            affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms.first()?;
        term.match_fields.as_ref()?.first()?.values.as_ref()?.first().map(String::as_str)
    })
}

/// Each Node with the state of its agent, and what keeps that from running.
pub struct Agents(Vec<(Node, AgentState, Option<String>)>);

/// A Node with what the fleet knows of it.
pub struct Row<'a> {
    pub object: &'a Node,
    pub node: &'a str,
    pub agent: AgentState,
    /// Why it is gone, and what to do.
    pub obstacle: Option<&'a str>,
    pub lease: Option<&'a NodeLease>,
}

impl Row<'_> {
    pub fn absence(&self) -> Option<String> {
        let absence = self.agent.absence()?;
        Some(self.obstacle.map_or_else(|| absence.into(), |obstacle| format!("{absence}: {obstacle}")))
    }
}

impl Agents {
    pub async fn read(client: &Client, which: ListParams) -> Result<Self> {
        let (nodes, pods) = tokio::try_join!(list(Api::<Node>::all(client.clone()), which), agent_pods(client, None))?;
        let mut best = BTreeMap::new();
        for pod in &pods {
            let known = best.entry(meant_for(pod).unwrap_or_default()).or_insert(pod);
            if AgentState::of_pod(pod) < AgentState::of_pod(known) {
                *known = pod;
            }
        }
        let runs =
            |node: &Node| best.get(&*node.name_any()).is_some_and(|pod| AgentState::of_pod(pod) <= AgentState::Unready);
        let warnings = if nodes.iter().all(runs) { Warnings::default() } else { Warnings::read(client).await };
        let with_agent = |node: Node| {
            let (agent, obstacle) = match best.get(&*node.name_any()) {
                _ if unreachable_since(&node).is_some() => (AgentState::Unreachable, None),
                None => (AgentState::Gone, Some(warnings.of_node_without_pod(&node))),
                Some(pod) => match warnings.of_pod(pod, jiff::Timestamp::now()) {
                    None => (AgentState::of_pod(pod), None),
                    obstacle => (AgentState::Gone, obstacle),
                },
            };
            (node, agent, obstacle)
        };
        Ok(Self(nodes.into_iter().map(with_agent).collect()))
    }

    pub fn rows<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = Row<'a>> {
        self.0.iter().map(|(object, agent, obstacle)| {
            let node = object.metadata.name.as_deref().unwrap_or_default();
            let lease = fleet.leases.get(node).filter(|lease| object.metadata.uid.as_ref() == Some(&lease.node_uid));
            let is_silent = *agent <= AgentState::Unready && lease.is_some_and(NodeLease::is_silent);
            Row {
                object,
                node,
                agent: if is_silent { AgentState::Unreachable } else { *agent },
                obstacle: obstacle.as_deref(),
                lease,
            }
        })
    }
}

/// Why no agent runs on this node, and what to do, if that can be told.
pub async fn obstacle_on(client: &Client, node: &str) -> Option<String> {
    let which = ListParams::default().fields(&format!("metadata.name={node}"));
    Agents::read(client, which).await.ok()?.0.pop()?.2
}

/// On one node, or on all.
pub async fn agent_pods(client: &Client, node: Option<&str>) -> Result<Vec<Pod>> {
    let label_selector = Some(format!("app.kubernetes.io/name={AGENT_DAEMON_SET}"));
    let field_selector = node.map(|node| format!("spec.nodeName={node}"));
    list(api::<Pod>(client, NAMESPACE), ListParams { label_selector, field_selector, ..Default::default() }).await
}

pub async fn watch_reports(client: &Client) -> Result<FleetWatch> {
    FleetWatch::start(client.clone()).await.context("cannot read the nodes' reports")
}

//! What the watches of the API server show.

use std::sync::Arc;

use kproxy_gate::BootTime;
use kproxy_policy::{ClusterSnapshot, NodeFacts, names};
use serde_json::Value;

use crate::{metrics::Family, slots::SlotsPod};

#[derive(Clone, Debug, Default)]
pub struct Watches {
    /// The last whole one. A failed look-up is not an absent object, so an error never replaces it.
    pub snapshot: Option<Arc<Snapshot>>,
    pub link: Link,
    /// Since that snapshot.
    pub node_was_deleted: bool,
}

#[derive(Debug)]
pub struct Snapshot {
    pub cluster: ClusterSnapshot,
    pub node: NodeInfo,
}

/// The objects that show whether some product provides Services in kube-proxy's place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplacementSigns {
    pub daemon_sets: Vec<Value>,
    pub config_maps: Vec<Value>,
}

impl ReplacementSigns {
    pub fn is_empty(&self) -> bool {
        self.daemon_sets.is_empty() && self.config_maps.is_empty()
    }

    pub fn added_to(&self, mut cluster: ClusterSnapshot) -> ClusterSnapshot {
        cluster.daemon_sets.extend_from_slice(&self.daemon_sets);
        cluster.config_maps.extend_from_slice(&self.config_maps);
        cluster
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Connecting,
    Up {
        since: BootTime,
    },
    Down {
        cause: String,
    },
}

impl Link {
    pub fn up_since(&self) -> Option<BootTime> {
        if let Self::Up { since } = self { Some(*since) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeInfo {
    pub uid: String,
    pub facts: NodeFacts,
    /// Those of its addresses, the primary first.
    pub families: Vec<Family>,
    pub allocatable: Value,
    pub adopted: bool,
    pub released: bool,
    pub prepare: Option<Prepare>,
    /// The place of the start-up taint among its taints.
    pub taint: Option<usize>,
    pub condition: Option<Condition>,
    pub slots_pod: Option<SlotsPod>,
}

/// The Node's condition `KubeProxyReady`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// `None` is `Unknown`.
    pub healthy: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl Condition {
    fn among(conditions: &Value) -> Option<Self> {
        let ours = conditions.as_array()?.iter().find(|condition| condition["type"] == names::READY_CONDITION)?;
        let [status, reason, message] = ["status", "reason", "message"].map(|it| ours[it].as_str().unwrap_or_default());
        Some(Self { healthy: status.to_lowercase().parse().ok(), reason: reason.into(), message: message.into() })
    }
}

/// What `kproxyctl adopt` or `release` asks the node to make ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prepare {
    Adopt,
    Release,
}

impl NodeInfo {
    pub fn from_object(node: &Value) -> Self {
        let (metadata, status) = (&node["metadata"], &node["status"]);
        let facts = NodeFacts::from_object(node);
        let mut families: Vec<_> =
            facts.addresses.iter().map(|ip| if ip.is_ipv4() { Family::IPv4 } else { Family::IPv6 }).collect();
        families.dedup();
        families.truncate(2);
        Self {
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            facts,
            families,
            slots_pod: None,
            allocatable: status["allocatable"].clone(),
            adopted: metadata["labels"][names::MANAGED_LABEL] == "true",
            released: !metadata["annotations"][names::RELEASED_ANNOTATION].is_null(),
            taint: (node["spec"]["taints"].as_array().into_iter().flatten())
                .position(|taint| taint["key"] == names::NOT_READY_TAINT),
            condition: Condition::among(&status["conditions"]),
            prepare: match metadata["annotations"][names::PREPARE_ANNOTATION].as_str() {
                Some("adopt") => Some(Prepare::Adopt),
                Some("release") => Some(Prepare::Release),
                _ => None,
            },
        }
    }
}

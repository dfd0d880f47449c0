//! What policy needs to know of a Node, and which DaemonSets would run on it.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde_json::Value;

use crate::{
    json,
    names::{LAUNCHER_LABEL, MANAGED_LABEL, SLOTS, UNMANAGED_ANNOTATION},
    revision::Revision,
    selector::{Labels, Requirement, Selector},
};

pub(crate) const OS_LABELS: [&str; 2] = ["kubernetes.io/os", "beta.kubernetes.io/os"];

/// Holds nothing that changes while the node is at rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub name: String,
    pub labels: Labels,
    pub kubelet_version: Option<String>,
    /// It has the `kproxy/unmanaged` annotation.
    pub unmanaged: bool,
    /// Those that are there to stay, and keep pods away.
    taints: Vec<Taint>,
    /// The Node's, internal ones first.
    pub addresses: Vec<IpAddr>,
    pub(crate) pod_cidrs: Vec<IpNet>,
    pub(crate) kernel_version: Option<String>,
    pub architecture: Option<String>,
    /// Those of the host's interfaces, which may be more than the Node lists. Empty unless its agent has told.
    pub host_addresses: Vec<IpAddr>,
    /// The revision of ours that has proved to work on the node, if its agent has told.
    pub running: Option<Arc<Revision>>,
    /// As far as the Node's label shows them, unless its agent has told.
    pub static_pods: StaticPodLimits,
}

/// What keeps a node's kubelet from running kube-proxy as a static pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StaticPodLimits {
    /// Why it would run none of ours.
    pub unusable: Option<String>,
    pub images_needing_secret: BTreeSet<String>,
}

impl StaticPodLimits {
    /// `None` if a static pod can run the image.
    pub fn why_slots(&self, image: &str) -> Option<String> {
        let needs_secret = "the kubelet demands a pull secret for this image, which a static pod cannot name";
        self.unusable.clone().or_else(|| self.images_needing_secret.contains(image).then(|| needs_secret.into()))
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

impl NodeFacts {
    pub fn from_object(node: &Value) -> Self {
        let taints = json::items(&node["spec"]["taints"]).iter().map(|taint| {
            let [key, value, effect] = ["key", "value", "effect"].map(|field| json::text(&taint[field]).to_owned());
            Taint { key, value, effect }
        });
        let labels = json::fields(&node["metadata"]["labels"]).map(|(key, value)| (key.clone(), json::plain(value)));
        let mut addresses: Vec<_> = json::items(&node["status"]["addresses"]).iter().collect();
        addresses.sort_by_key(|address| address["type"] != "InternalIP");
        let ranges =
            node["spec"]["podCIDRs"].as_array().map_or(std::slice::from_ref(&node["spec"]["podCIDR"]), Vec::as_slice);
        let known = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let info = &node["status"]["nodeInfo"];
        Self {
            addresses: addresses.iter().flat_map(|address| json::text(&address["address"]).parse()).collect(),
            pod_cidrs: ranges.iter().flat_map(|range| json::text(range).parse()).collect(),
            kernel_version: known(&info["kernelVersion"]),
            architecture: known(&info["architecture"])
                .or_else(|| known(&node["metadata"]["labels"]["kubernetes.io/arch"])),
            host_addresses: Vec::new(),
            running: None,
            static_pods: StaticPodLimits {
                unusable: (node["metadata"]["labels"][LAUNCHER_LABEL] == SLOTS)
                    .then(|| format!("the node has the label {LAUNCHER_LABEL}={SLOTS}")),
                ..StaticPodLimits::default()
            },
            name: json::name(node).to_owned(),
            labels: labels.collect(),
            kubelet_version: known(&info["kubeletVersion"]),
            unmanaged: json::plain(&node["metadata"]["annotations"][UNMANAGED_ANNOTATION]).eq_ignore_ascii_case("true"),
            taints: taints.filter(|taint| taint.effect != "PreferNoSchedule" && !taint.is_passing()).collect(),
        }
    }

    /// As the kubelet and kube-proxy choose it.
    pub fn primary_address(&self) -> Option<IpAddr> {
        self.addresses.first().copied()
    }

    pub fn has_slots_label(&self) -> bool {
        self.label(LAUNCHER_LABEL) == Some(SLOTS)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

impl Taint {
    /// Set while a node starts, is in trouble or goes away. The DaemonSet controller tolerates most by itself, and
    /// the provider's pod comes as soon as the others are lifted.
    fn is_passing(&self) -> bool {
        let starts = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "startup-taint."];
        let ends = ["/agent-not-ready", "/uninitialized", "ClusterAutoscaler"];
        starts.iter().any(|start| self.key.starts_with(start)) || ends.iter().any(|end| self.key.ends_with(end))
    }

    fn is_tolerated_by(&self, toleration: &Value) -> bool {
        let [key, operator, value, effect] =
            ["key", "operator", "value", "effect"].map(|name| json::text(&toleration[name]));
        (effect.is_empty() || effect == self.effect)
            && (key.is_empty() || key == self.key)
            && (operator == "Exists" || value == self.value)
    }
}

/// Whether the DaemonSet's controller would put a pod on the node, by selector, affinity and lasting taints.
pub fn covers(daemon_set: &Value, node: &NodeFacts) -> bool {
    Scheduling::of(daemon_set).covers(node)
}

/// Whether the DaemonSet is meant for the node, though `adopt` or a taint may keep it off.
pub fn is_meant_for(daemon_set: &Value, node: &NodeFacts) -> bool {
    Scheduling::of(daemon_set).is_meant_for(node)
}

/// Where a DaemonSet's pods may go, read once for many nodes.
pub(crate) struct Scheduling {
    node_name: String,
    tolerations: Vec<Value>,
    /// The pod says that it is for Windows.
    windows: bool,
    selector: Selector,
    /// Required node affinity: requirements on labels and on the name. Any one term is enough.
    terms: Option<Vec<(Selector, Selector)>>,
}

impl Scheduling {
    pub fn of(daemon_set: &Value) -> Self {
        let spec = json::pod_spec(daemon_set);
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let requirements = |expressions: &Value| Selector::new(&Value::Null, expressions);
        let term = |term: &Value| (requirements(&term["matchExpressions"]), requirements(&term["matchFields"]));
        let terms =
            required.is_object().then(|| json::items(&required["nodeSelectorTerms"]).iter().map(term).collect());
        let host_process = |holder: &Value| holder["securityContext"]["windowsOptions"]["hostProcess"] == true;
        Self {
            node_name: json::text(&spec["nodeName"]).to_owned(),
            tolerations: json::items(&spec["tolerations"]).to_vec(),
            windows: spec["os"]["name"] == "windows"
                || host_process(spec)
                || json::items(&spec["containers"]).iter().any(host_process),
            selector: Selector::new(&spec["nodeSelector"], &Value::Null),
            terms,
        }
    }

    pub fn covers(&self, node: &NodeFacts) -> bool {
        let tolerated = |taint: &Taint| self.tolerations.iter().any(|one| taint.is_tolerated_by(one));
        self.selects(node, &[]) && node.taints.iter().all(tolerated)
    }

    pub fn is_meant_for(&self, node: &NodeFacts) -> bool {
        self.selects(node, &[MANAGED_LABEL])
    }

    /// By name, selector and affinity, leaving out the requirements on `ignored` labels.
    pub fn selects(&self, node: &NodeFacts, ignored: &[&str]) -> bool {
        let met =
            |needed: &Requirement| ignored.contains(&needed.key.as_str()) || needed.is_met_by(node.label(&needed.key));
        let term_met = |(labels, fields): &(Selector, Selector)| {
            !(labels.is_empty() && fields.is_empty())
                && labels.0.iter().all(met)
                && fields.0.iter().all(|needed| needed.is_met_by(Some(&node.name)))
        };
        (self.node_name.is_empty() || self.node_name == node.name)
            && self.selector.0.iter().all(met)
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(term_met))
    }

    pub fn admits_linux(&self) -> bool {
        let admits = |selector: &Selector| {
            selector.0.iter().all(|needed| !OS_LABELS.contains(&needed.key.as_str()) || needed.is_met_by(Some("linux")))
        };
        !self.windows
            && admits(&self.selector)
            && self
                .terms
                .as_ref()
                .is_none_or(|terms| terms.is_empty() || terms.iter().any(|(labels, _)| admits(labels)))
    }
}

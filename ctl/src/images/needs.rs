//! Which images a plan calls for, and on which nodes.

use std::collections::{BTreeMap, BTreeSet};

use kproxy_policy::{NodeFacts, PodImages};

use crate::plan::{Group, Inventory, Plan};

#[derive(Default)]
pub struct Need {
    pub image: String,
    pub nodes: BTreeSet<String>,
    /// Those of the nodes, by the pull secrets that they use.
    pub architectures: BTreeMap<Vec<String>, BTreeSet<String>>,
}

impl Need {
    pub fn all_architectures(&self) -> BTreeSet<&String> {
        self.architectures.values().flatten().collect()
    }
}

/// A node that is yielded to its provider, or unmanaged, counts: it needs its image the moment that ends.
pub fn of(plan: &Plan, inventory: &Inventory, own: Option<&PodImages>) -> Vec<Need> {
    let facts: BTreeMap<_, _> = inventory.nodes.iter().map(|node| (node.facts.name.as_str(), &node.facts)).collect();
    let mut needs = BTreeMap::<String, Need>::new();
    for group in &plan.groups {
        let nodes = group.nodes.iter().filter_map(|member| facts.get(member.name.as_str()));
        let (proxy, nodes): (_, Vec<_>) = (of_kube_proxy(group), nodes.filter(|node| runs_linux(node)).collect());
        for PodImages { images, pull_secrets } in proxy.iter().chain(own) {
            for (image, node) in images.iter().flat_map(|image| nodes.iter().map(move |node| (image, node))) {
                let need =
                    needs.entry(image.clone()).or_insert_with(|| Need { image: image.clone(), ..Need::default() });
                need.nodes.insert(node.name.clone());
                need.architectures.entry(pull_secrets.clone()).or_default().extend(architecture(node));
            }
        }
    }
    needs.into_values().collect()
}

fn of_kube_proxy(Group { plan, .. }: &Group) -> Option<PodImages> {
    let effective = plan.effective.as_ref().filter(|_| !plan.is_served_otherwise)?;
    let held_on = plan.before.held_on.as_ref().filter(|_| !plan.changes());
    let images = held_on.into_iter().chain([&effective.revision]).map(|revision| revision.image.clone()).collect();
    Some(PodImages { images, pull_secrets: effective.pull_secrets.clone() })
}

fn runs_linux(node: &NodeFacts) -> bool {
    node.labels.get("kubernetes.io/os").is_none_or(|system| system == "linux")
}

fn architecture(node: &NodeFacts) -> Option<String> {
    node.architecture.as_ref().or(node.labels.get("kubernetes.io/arch")).cloned()
}

//! A plan for programs, node by node.

use anyhow::Result;
use kproxy_policy::{Diagnostic, ImageSource, Mode, Revision};
use serde::Serialize;
use serde_json::Value;

use super::groups::{Group, Member, NodePlan, Plan};
use crate::output::List;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeData<'a> {
    node: &'a str,
    mode: Mode,
    reason: &'a str,
    image: Option<&'a str>,
    image_source: Option<ImageSource>,
    revision: Option<&'a str>,
    changes: bool,
    errors: Vec<String>,
    warnings: Vec<String>,
    notes: Vec<&'a String>,
    config: Option<Value>,
    pod: Option<Value>,
}

/// Rendering and writing out a pod costs more than planning it, so nodes that differ only in name share that work.
pub fn document(plan: &Plan, list: &List) -> Result<String> {
    let stand_in = format!("node-{:032x}", fastrand::u128(..));
    let mut items = Vec::new();
    for Group { nodes, plan } in &plan.groups {
        let template = list.item(&node_data(&stand_in, &nodes[0], plan))?;
        let pieces: Vec<_> = template.split(&stand_in).collect();
        for node in nodes {
            let item = match is_alike(node, &nodes[0]) && needs_no_quotes(&node.name) {
                true => pieces.join(&node.name),
                false => list.item(&node_data(&node.name, node, plan))?,
            };
            items.push((&node.name, item));
        }
    }
    items.sort_unstable_by_key(|(name, _)| *name);
    list.document(&Vec::from_iter(items.into_iter().map(|(_, item)| item)))
}

fn is_alike(Member { name: _, reason, node_ip, errors, warnings }: &Member, other: &Member) -> bool {
    (reason, node_ip, errors, warnings) == (&other.reason, &other.node_ip, &other.errors, &other.warnings)
}

/// YAML reads some bare words, such as `no` and `1e3`, as other types.
fn needs_no_quotes(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    name.starts_with(char::is_alphabetic) && !name.chars().all(char::is_alphabetic) && name.bytes().all(is_plain)
}

fn node_data<'a>(node: &'a str, member: &'a Member, node_plan: &'a NodePlan) -> NodeData<'a> {
    let revision = node_plan.effective.as_ref().map(|desired| &desired.revision);
    let Member { reason, node_ip, errors, warnings, .. } = member;
    let rendered = revision.map(|revision| match node_ip {
        Some(_) => Revision { node_ip: *node_ip, ..revision.clone() }.preview(node, None),
        None => revision.preview(node, None),
    });
    let (config, pod) = rendered.map(|rendered| (rendered.config, rendered.pod)).unzip();
    NodeData {
        node,
        mode: node_plan.mode,
        reason,
        image: revision.map(|revision| revision.image.as_str()),
        image_source: node_plan.effective.as_ref().map(|desired| desired.image_source),
        revision: revision.map(|revision| revision.id.as_str()),
        changes: node_plan.changes(),
        errors: errors.iter().map(Diagnostic::one_line).collect(),
        warnings: warnings.iter().map(Diagnostic::one_line).collect(),
        notes: node_plan.mode_change.iter().chain(&node_plan.notes).collect(),
        config,
        pod,
    }
}

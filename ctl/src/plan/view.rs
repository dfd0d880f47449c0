//! A plan for people, group by group.

use kproxy_policy::{EffectiveConfig, Mode, Revision};
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use super::groups::{Group, Member, NodePlan, Plan};
use crate::output::{Span, Text, bad, bold, count, dim, good, plain, some_of, warn, yaml};

pub fn text(plan: &Plan, baseline: &str) -> Text {
    let mut text = Text::default();
    for group @ Group { nodes, plan: node_plan } in &plan.groups {
        text.line(bold(format!("{}: {}", count(nodes.len(), "node"), some_of(&group.names()))));
        text.table(&[], facts(group).into_iter().map(|(label, value)| vec![dim(format!("  {label}")), value]));
        if let (Some(from), Some(to), false) = (node_plan.from(), &node_plan.effective, node_plan.has_errors)
            && from.id != to.revision.id
        {
            let baseline = if node_plan.before.held_on.is_some() { "what runs" } else { baseline };
            text.line(dim(format!("  Compared with {baseline}:")));
            text.append(&diff(from, &to.revision));
        }
        text.line("");
    }
    text.append(&summary(plan));
    text
}

fn facts(Group { nodes, plan: node_plan }: &Group) -> Vec<(&'static str, Span)> {
    let NodePlan { mode, before, .. } = node_plan;
    let first = &nodes[0];
    let on_first = |text: String, is_shared: &dyn Fn(&Member) -> bool| match nodes.iter().all(is_shared) {
        true => text,
        false => format!("{text} (on {}; likewise on the others)", first.name),
    };
    let reason = on_first(first.reason.clone(), &|other| other.reason == first.reason);
    let was = if before.mode == *mode { String::new() } else { format!(" (was {})", before.mode) };
    let mut facts = vec![("Mode", plain(format!("{mode}{was}: {reason}")))];
    facts.extend(idle(*mode).map(|meaning| ("", warn(format!("What follows will NOT run here: {meaning}.")))));
    if let Some(desired @ EffectiveConfig { revision, image_source, .. }) = &node_plan.effective {
        let place = desired.settings.iter().find(|setting| setting.path == "image");
        let source = place.map_or(image_source.to_string(), |setting| setting.source.to_string());
        facts.push(("Image", format!("{} ({source})", revision.image).into()));
        let is = |other: &Option<Revision>| other.as_ref().is_some_and(|other| other.id == revision.id);
        let was = match node_plan.from() {
            Some(old) if old.id == revision.id => " (no change)".into(),
            Some(_) if is(&before.revision) && !before.has_errors => " (no change, and held back)".into(),
            Some(old) => format!(" (was {})", old.id),
            None => String::new(),
        };
        facts.push(("Revision", format!("{}{was}", revision.id).into()));
        facts.push(("Proxy mode", plain(revision.proxy_mode())));
    }
    facts.extend(
        before.lagging.iter().map(|(revision, image)| ("Runs now", format!("{image}, revision {revision}").into())),
    );
    facts.extend(node_plan.mode_change.iter().map(|change| ("Note", warn(change))));
    for (index, warning) in first.warnings.iter().enumerate() {
        facts.push(("Warning", warn(on_first(warning.one_line(), &|other| other.warnings[index] == *warning))));
    }
    facts.extend(node_plan.notes.iter().map(|note| ("Note", plain(note))));
    if let [error, others @ ..] = first.errors.as_slice() {
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        facts.push(("Error", bad(on_first(error.to_string(), &|other| other.errors[0] == *error) + &more)));
        let fallback = if node_plan.effective.is_some() { "; a new node would start with the above" } else { "" };
        facts.push(("", bad(format!("These nodes keep what they run{fallback}."))));
    }
    facts
}

/// Why a node in this mode does not get its revision.
fn idle(mode: Mode) -> Option<&'static str> {
    match mode {
        Mode::Managed => None,
        Mode::Unmanaged => Some("kproxy leaves kube-proxy as it is"),
        Mode::Disabled => Some("kproxy runs no kube-proxy"),
        Mode::Yielded => Some("something else provides Services"),
    }
}

fn diff(from: &Revision, to: &Revision) -> Text {
    const CONTEXT_LINES: usize = 2;
    let mut text = Text::default();
    let sections = |revision: &Revision| {
        let Revision { image, command, config, pod, .. } = revision;
        [json!({"image": image}), json!({"command": command}), json!({"config": config}), json!({"pod": pod})]
            .map(|section| yaml(&section).unwrap_or_else(|_| section.to_string()))
    };
    for (old, new) in sections(from).iter().zip(&sections(to)) {
        let diff = TextDiff::from_lines(old, new);
        for (index, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            if hunk.first().is_some_and(|first| first.old_range().start > 0) {
                let heading = old.lines().next().filter(|_| index == 0);
                for line in heading.into_iter().chain(["  ..."]) {
                    text.line(dim(format!("      {line}")));
                }
            }
            for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
                let line = change.value().trim_end();
                text.line(match change.tag() {
                    ChangeTag::Delete => bad(format!("    - {line}")),
                    ChangeTag::Insert => good(format!("    + {line}")),
                    ChangeTag::Equal => dim(format!("      {line}")),
                });
            }
        }
    }
    text
}

fn summary(plan: &Plan) -> Text {
    let nodes = |which: &dyn Fn(&NodePlan) -> bool| -> Vec<&str> {
        plan.groups.iter().filter(|group| which(&group.plan)).flat_map(Group::names).collect()
    };
    let (all, changing) = (nodes(&|_| true).len(), nodes(&NodePlan::changes).len());
    let broken = nodes(&|node_plan| node_plan.has_errors).len();
    let unchanged = all - changing - broken;
    let mut text = Text::of(bold(format!(
        "{}: {changing} to change, {unchanged} unchanged, {broken} with errors",
        count(all, "node")
    )));
    for mode in [Mode::Yielded, Mode::Unmanaged, Mode::Disabled] {
        let idle = nodes(&|node_plan| node_plan.mode == mode);
        if !idle.is_empty() {
            text.line(warn(format!("It will not run on {} ({mode}): {}", count(idle.len(), "node"), some_of(&idle))));
        }
    }
    let switching = nodes(&|node_plan| node_plan.mode == Mode::Managed && node_plan.mode_change.is_some());
    if !switching.is_empty() {
        text.line(warn(format!(
            "The proxy mode changes on {}: {}",
            count(switching.len(), "node"),
            some_of(&switching)
        )));
    }
    text
}

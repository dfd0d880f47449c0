//! Lays documents over a revision, for one node and for a time.
//!
//! It starts from what the node runs and not from the overrides, so it brings nothing that a rollout holds back.

use serde_json::Value;

use crate::{
    checks::{self, Severity},
    diagnostic::Diagnostic,
    effective::{EffectiveConfig, Inputs},
    image::{AgentFlags, Versions},
    json, launcher,
    node::NodeFacts,
    overrides::{Document, Overrides},
    resolve::has_too,
    revision::Revision,
    schema::{self, Schema},
    setting::{ARGS, CONFIG, IMAGE, POD, PROGRAM, Path, Segment, Setting, Source},
    version::Version,
};

/// The flags that a revision derives from its configuration.
const DERIVED_FLAGS: [&str; 3] = ["--v", "--log-json-split-stream", "--log-text-split-stream"];

/// The documents are checked as any others are. Any error refuses all of them.
pub fn overlay(
    running: &Revision,
    overrides: &Overrides,
    node: &NodeFacts,
    server: Option<&str>,
) -> Result<EffectiveConfig, Vec<Diagnostic>> {
    let mut errors = overrides.diagnostics().to_vec();
    errors.extend(overrides.documents().iter().filter_map(beyond_one_node));
    if !errors.is_empty() {
        return Err(errors);
    }
    let selects = |it: &&Document| it.selector.as_ref().is_some_and(|selector| selector.matches(&node.labels));
    let documents: Vec<_> = overrides.documents().iter().filter(selects).collect();
    if documents.len() < overrides.documents().len() {
        return Err(vec![Diagnostic::new("a `nodeSelector` does not select this node").with_hint("leave it out")]);
    }
    let kubelet = node.kubelet_version.as_deref().and_then(Version::parse);
    let versions = Versions { server, kubelet: kubelet.as_ref(), discovered: Some(&running.image) };
    let inputs = Inputs { documents, provider: None, flags: &AgentFlags::default(), versions };
    let mut evaluation = inputs
        .attempt(&settings_of(running))
        .map_err(|violations| Vec::from_iter(violations.into_iter().map(|it| it.error)))?;
    evaluation.fill_in(node.primary_address());
    let Some(effective) = evaluation.effective.filter(|_| evaluation.errors.is_empty()) else {
        return Err(evaluation.errors);
    };

    let new = &effective.revision;
    let findings = checks::on_node(new, node).into_iter();
    let faults = findings.filter(|it| it.severity != Severity::Warning && !has_too(running, new, it, node));
    errors.extend(faults.map(|fault| fault.diagnostic));
    errors.extend(launcher::errors(&effective, &node.static_pods));
    if new.proxy_mode() != running.proxy_mode() {
        let error = Diagnostic::new("the proxy mode cannot change for a time, as the way back needs the API server");
        errors.push(error.with_hint("try the mode on this node with `kproxyctl apply` and a `nodeSelector`"));
    }
    if errors.is_empty() { Ok(effective) } else { Err(errors) }
}

fn beyond_one_node(document: &Document) -> Option<Diagnostic> {
    let is_beyond = |it: &&Setting| it.path.under("rollout").is_some() || it.path.is("kubeProxy.enabled");
    let error = match document.settings.iter().find(is_beyond) {
        Some(setting) => setting.error(format!("`{}` cannot be set for a time", setting.path)),
        None if document.paused => Diagnostic::new("`rollout.paused` cannot be set for a time"),
        None if document.lists_entries => Diagnostic::new("`overrides` cannot be set for a time"),
        None => return None,
    };
    Some(error.with_hint("keep `images`, `config`, `extraArgs` and `podPatch`; `kproxyctl apply` sets the rest"))
}

/// What composes to this very revision.
fn settings_of(revision: &Revision) -> Vec<Setting> {
    let mut values = vec![(Path::of(IMAGE), Value::from(revision.image.as_str()))];
    let mut words = revision.command.iter();
    values.extend(words.next().map(|program| (Path::of(PROGRAM), program.as_str().into())));
    for word in words {
        let (flag, value) = word.split_once('=').map_or((word.as_str(), true.into()), |(flag, it)| (flag, it.into()));
        if !DERIVED_FLAGS.contains(&flag) {
            values.push((Path::of(ARGS).field(flag), value));
        }
    }
    take_apart(Path::of(CONFIG), &schema::CONFIG, &revision.config, &mut values);
    take_apart(Path::of(POD), &schema::POD, &revision.pod, &mut values);
    let source = Source::Revision(revision.id.clone());
    values.into_iter().map(|(path, value)| Setting::new(path, value, source.clone())).collect()
}

fn take_apart(path: Path, schema: &'static Schema, value: &Value, values: &mut Vec<(Path, Value)>) {
    match (schema, value) {
        (Schema::Keyed(key, schema), Value::Array(items)) if !items.is_empty() => {
            for item in items {
                take_apart(path.clone().item(key, json::text(&item[key])), schema, item, values);
            }
        }
        (_, Value::Object(fields)) if !fields.is_empty() && !matches!(schema, Schema::Whole(_)) => {
            // An item's key is in its path already.
            let key = if let Some(Segment::Item(key, _)) = path.0.last() { *key } else { "" };
            for (name, field) in fields.iter().filter(|(name, _)| *name != key) {
                take_apart(path.clone().field(name), schema.child(name).unwrap_or(&Schema::Any), field, values);
            }
        }
        _ => values.push((path, value.clone())),
    }
}

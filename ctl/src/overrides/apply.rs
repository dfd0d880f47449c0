//! `apply`: writes keys, unless that would bring a new error to the cluster.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::Result;
use kproxy_policy::{
    ClusterSnapshot, Diagnostic, Overrides,
    files::Files,
    names::{NAMESPACE, OVERRIDES},
};
use serde_json::{Value, json};

use crate::{
    config_map::{self, Keys},
    failure::hinted,
    globals::Globals,
    input,
    output::{self, Text, count, some_of},
    plan::{Inventory, Plan},
};

#[derive(clap::Args)]
pub struct Options {
    /// Override documents, or manifests that hold the overrides ConfigMap; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also remove every key that the files do not hold, but for kproxyctl's own
    #[arg(long)]
    prune: bool,
    /// Check and report, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(globals: &Globals, options: Options) -> Result<ExitCode> {
    let files = input::read(&options.files)?;
    let alone = Overrides::parse(&files.keys);
    refuse_any(&files, &alone, &[&input::faults(&files), alone.diagnostics()].concat())?;
    if files.keys.is_empty() && !files.has_config_map {
        let hint = format!("give bare override documents, or the ConfigMap {NAMESPACE}/{OVERRIDES}");
        return Err(hinted("the files hold no overrides", hint));
    }

    let client = globals.connection.open().await?;
    let inventory = Inventory::of(&client).await?;
    let (mut changes, mut warnings) = (Vec::new(), BTreeSet::new());
    let check_and_merge = |keys: &mut Keys| {
        let merged = input::merged(keys, &files, options.prune);
        warnings = check(&inventory, &files, keys, &merged)?;
        changes = key_changes(keys, &merged, &files.keys);
        if !options.dry_run {
            *keys = merged;
        }
        Ok(())
    };
    let written = config_map::edit_keys(&client, check_and_merge).await?;
    warnings.iter().for_each(output::warning);

    let keys = changes.iter().map(|(key, outcome)| json!({"key": key, "outcome": outcome}));
    globals.output.print(&json!({"dryRun": options.dry_run, "keys": Value::from_iter(keys)}), || {
        let mut text = Text::default();
        for (key, outcome) in &changes {
            text.line(format!("key {key} {outcome}{}", if options.dry_run { " (dry run)" } else { "" }));
        }
        if written {
            text.line("Follow the change with `kproxyctl rollout status`.");
        }
        text
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Refuses errors that the change brings, and returns what deserves a warning. What was already broken in someone
/// else's key is no reason to refuse: the change may be the urgent one.
pub fn check(inventory: &Inventory, files: &Files, before: &Keys, after: &Keys) -> Result<BTreeSet<String>> {
    let with = |keys| ClusterSnapshot { overrides: Overrides::parse(keys), ..inventory.snapshot.clone() };
    let (now, planned) = (with(before), with(after));
    let errors = |snapshot: &ClusterSnapshot, plan: &Plan| -> BTreeSet<Diagnostic> {
        let anywhere = snapshot.overrides.diagnostics_for(snapshot.server_version.as_deref());
        plan.errors().into_iter().cloned().chain(anywhere).collect()
    };
    let plan = Plan::new(&now, &planned, &inventory.nodes, &[]);
    let known = errors(&now, &Plan::new(&now, &now, &inventory.nodes, &[]));
    let known: BTreeSet<_> = known.iter().map(Diagnostic::in_general).collect();
    let is_ours = |error: &Diagnostic| error.place().is_some_and(|place| files.keys.contains_key(&place.key));
    let (old, new): (Vec<_>, Vec<_>) =
        errors(&planned, &plan).into_iter().partition(|error| known.contains(&error.in_general()) && !is_ours(error));
    refuse_any(files, &planned.overrides, &new)?;
    let held = old.iter().map(|error| format!("the nodes that this concerns keep what they run: {error}"));
    let warnings = plan.groups.iter().flat_map(|group| {
        let first = &group.nodes[0];
        let on_nodes = |warning: &Diagnostic| format!("on {}: {}", some_of(&group.names()), warning.one_line());
        first.warnings.iter().map(on_nodes).chain(group.plan.mode_change.clone())
    });
    Ok(held.chain(warnings).collect())
}

fn refuse_any(files: &Files, overrides: &Overrides, errors: &[Diagnostic]) -> Result<()> {
    input::show(files, overrides, errors);
    anyhow::ensure!(errors.is_empty(), "nothing was written, because of {}", count(errors.len(), "error"));
    Ok(())
}

fn key_changes(before: &Keys, after: &Keys, given: &Keys) -> Vec<(String, &'static str)> {
    let written = given.iter().map(|(key, text)| match before.get(key) {
        None => (key.clone(), "created"),
        Some(old) if old == text => (key.clone(), "unchanged"),
        Some(_) => (key.clone(), "changed"),
    });
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    written.chain(removed.map(|key| (key.clone(), "removed"))).collect()
}

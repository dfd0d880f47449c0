//! `plan`: what each node would run. [`inventory`] gathers the inputs, [`groups`] decides, and [`view`] and [`data`] show it.

mod data;
mod groups;
mod inventory;
mod view;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
pub use groups::{Group, Plan};
pub use inventory::Inventory;
use kproxy_policy::{ClusterSnapshot, Diagnostic, Overrides, files::Files};
use kube::Client;

use crate::{
    arguments::unknown_node,
    failure::exit_status,
    globals::Globals,
    input,
    output::{self, Format, List, Spinner, count, some_of},
};

#[derive(clap::Args)]
pub struct Options {
    /// Override documents, manifests or `kubectl get -o yaml|json` output; `-` is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take the files as the whole cluster
    #[arg(long)]
    offline: bool,
    /// Plan for an API server at this version, such as v1.34.3, and for a provider that has followed it there
    #[arg(long, value_name = "VERSION", value_parser = server_version)]
    server_version: Option<String>,
    /// Plan as for `apply --prune`: without the cluster's keys that the files do not hold
    #[arg(long, conflicts_with = "offline", requires = "files")]
    prune: bool,
}

/// A version that cannot be read would turn the skew checks off in silence.
pub fn server_version(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let release = text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next().unwrap_or_default();
    match release.split('.').map(str::parse::<u16>).collect::<Vec<_>>()[..] {
        [Ok(_), Ok(_), Ok(_), ..] => Ok(text.to_owned()),
        _ => Err("give the whole version, such as v1.34.3; `kubectl version` shows it"),
    }
}

impl Options {
    /// Whether they ask for nothing but the cluster as it is.
    pub fn are_empty(&self) -> bool {
        self.files.is_empty() && !self.offline && self.server_version.is_none()
    }
}

/// A plan, with what it was made from.
pub struct Planned {
    pub plan: Plan,
    pub files: Files,
    pub inventory: Inventory,
    /// `None` when offline.
    pub client: Option<Client>,
    snapshot: ClusterSnapshot,
    faults: Vec<Diagnostic>,
    baseline: &'static str,
}

pub async fn run(globals: &Globals, options: Options) -> Result<ExitCode> {
    let planned = make(globals, options).await?;
    let is_sound = planned.show_errors();
    let Planned { plan, baseline, .. } = planned;
    match globals.output {
        Format::Text => Format::Text.print(&(), || view::text(&plan, baseline))?,
        Format::Json => output::print_bytes(data::document(&plan, &List::json("nodes"))?.as_bytes())?,
        Format::Yaml => output::print_bytes(data::document(&plan, &List::yaml("nodes"))?.as_bytes())?,
    };
    Ok(exit_status(is_sound))
}

pub async fn make(globals: &Globals, options: Options) -> Result<Planned> {
    let (files, mut base) = input::read_with_config_map(&options.files)?;
    // With bare files beside it the ConfigMap is the present. Alone it is the change.
    if base.len() == files.keys.len() {
        base.clear();
    }
    let baseline = match (options.offline, base.is_empty()) {
        (false, _) => "now",
        (true, false) => "the ConfigMap alone",
        (true, true) => "no overrides",
    };
    let client = if options.offline { None } else { Some(globals.connection.open().await?) };
    let mut inventory = match &client {
        None => Inventory::of_files(&files, base, options.server_version.clone()),
        Some(client) => Inventory::of(client).await?,
    };
    let mut planned = inventory.with(&files);
    let keys = input::merged(&inventory.keys, &files, options.prune);
    planned.overrides = Overrides::parse(&keys);
    let assumed = options.server_version.map(|version| inventory.look_ahead(&mut planned, version));
    if files.has_config_map && !options.prune {
        warn_of_other_keys(&inventory, &files);
    }
    if let Some(only) = &globals.node {
        if !inventory.nodes.iter().any(|node| node.facts.name == *only) {
            bail!(unknown_node(only, inventory.nodes.iter().map(|node| node.facts.name.as_str())));
        }
        inventory.nodes.retain(|node| node.facts.name == *only);
    }

    let spinner = Spinner::unlogged(&format!("Planning {}", count(inventory.nodes.len(), "node")));
    let faults = input::faults(&files);
    let mut plan = Plan::new(&inventory.snapshot, &planned, &inventory.nodes, &faults);
    plan.groups.iter_mut().for_each(|group| group.plan.notes.extend(assumed.iter().flatten().cloned()));
    drop(spinner);
    Ok(Planned { plan, files, inventory, client, snapshot: planned, faults, baseline })
}

impl Planned {
    /// `true` if there are none.
    pub fn show_errors(&self) -> bool {
        let Self { plan, files, snapshot: planned, faults, .. } = self;
        let mut errors = plan.errors();
        errors.extend(faults);
        let mut elsewhere = planned.overrides.diagnostics_for(planned.server_version.as_deref());
        elsewhere.retain(|error| !errors.contains(error));
        input::show(files, &planned.overrides, errors.iter().copied().chain(&elsewhere));
        if !elsewhere.is_empty() {
            let errors = count(elsewhere.len(), "error");
            output::warning(format!(
                "{errors} in documents that select none of these nodes; `apply` would refuse that"
            ));
        }
        if planned.server_version.is_none() && errors.is_empty() {
            output::warning("version skew against the API server is not checked without `--server-version`");
        }
        errors.is_empty()
    }
}

/// `kubectl apply` of a ConfigMap may drop such keys, and `kproxyctl apply` does not.
fn warn_of_other_keys(inventory: &Inventory, files: &Files) {
    let pruned = input::merged(&inventory.keys, files, true);
    let others: Vec<_> = inventory.keys.keys().filter(|key| !pruned.contains_key(*key)).collect();
    if !others.is_empty() {
        output::warning(format!(
            "the cluster's other keys stay in this plan ({}); `--prune` drops them",
            some_of(&others)
        ));
    }
}

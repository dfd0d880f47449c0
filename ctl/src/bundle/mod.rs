//! `bundle`: what a bug report needs. [`gather`] asks a node, [`redact`] takes the secrets out, and [`archive`] writes.

mod archive;
mod gather;
mod redact;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use kproxy_fleet::Fleet;
use kube::{Client, api::ListParams};
use serde_json::{Value, json};

use self::{archive::Archive, gather::Gathered};
use crate::{
    cluster::agents::Agents,
    failure::exit_status,
    globals::Globals,
    node::NodeAccess,
    output::{self, Spinner, Text, count, some_of},
};

/// Each may bring some 20 MiB through the API server.
const NODES_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// The archive to write, such as report.tar.gz; `-` is standard output
    #[arg(long, value_name = "FILE")]
    file: PathBuf,
    /// Only the Nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
}

impl Options {
    pub fn mistake(&self, globals: &Globals) -> Option<&'static str> {
        (self.selector.is_some() && globals.node.is_some()).then_some("give either `--node` or `--selector`, not both")
    }
}

pub async fn run(globals: &Globals, Options { file, selector }: Options) -> Result<ExitCode> {
    let mut archive = Archive::create(&file)?;
    let mut nodes = Vec::new();
    let spinner = Spinner::unlogged("Gathering");
    let mut add = |Gathered { node, files, missing }: Gathered| {
        files.iter().try_for_each(|(name, text)| archive.add(&format!("{node}/{name}"), text))?;
        nodes.push(
            json!({"node": node, "answered": files.iter().any(|(name, _)| name == gather::STATUS), "missing": missing}),
        );
        spinner.update(format!("Gathered {}", count(nodes.len(), "node")));
        anyhow::Ok(())
    };
    let is_remote = globals.node.is_some() || selector.is_some() || globals.connection.is_named();
    if !is_remote && globals.layout().state.exists() {
        add(gather::here(NodeAccess::local(globals.layout()).await?).await)?;
    } else {
        let client = globals.connection.open().await?;
        let chosen = chosen_nodes(&client, globals.node.as_deref(), selector).await?;
        let each = stream::iter(&chosen).map(|(node, absence)| gather::remote(&client, node, absence.as_deref()));
        let mut each = each.buffer_unordered(NODES_AT_ONCE);
        while let Some(gathered) = each.next().await {
            add(gathered)?;
        }
    }
    drop(spinner);

    nodes.sort_by_key(|node| node["node"].to_string());
    let (time, version) = (format!("{:.0}", jiff::Timestamp::now()), env!("CARGO_PKG_VERSION"));
    let mut summary = json!({"time": time, "kproxyctlVersion": version, "nodes": nodes});
    archive.add("summary.yaml", &output::yaml(&summary)?)?;
    archive.finish()?;

    let names = |answered: bool| -> Vec<&str> {
        nodes.iter().filter(|node| node["answered"] == answered).filter_map(|node| node["node"].as_str()).collect()
    };
    let (answered, silent) = (names(true), names(false));
    if !silent.is_empty() {
        output::warning(format!("no answer from {}; summary.yaml in the archive says why", some_of(&silent)));
    }
    let partial = nodes.iter().filter(|node| node["answered"] == true && node["missing"] != json!({})).count();
    if partial > 0 {
        output::warning(format!(
            "parts are missing for {}; summary.yaml in the archive says which",
            count(partial, "node")
        ));
    }
    if file.as_os_str() != archive::STANDARD_OUTPUT {
        summary["file"] = Value::from(file.to_string_lossy());
        globals.output.print(&summary, || {
            let mut text = Text::of(format!("Wrote {}, with {}", file.display(), count(answered.len(), "node")));
            text.line("Secrets are taken out. Addresses and the names of nodes and Services are not.");
            text
        })?;
    }
    Ok(exit_status(!answered.is_empty()))
}

/// Each with what keeps it from answering, if that is known.
async fn chosen_nodes(
    client: &Client,
    only: Option<&str>,
    label_selector: Option<String>,
) -> Result<Vec<(String, Option<String>)>> {
    let field_selector = only.map(|node| format!("metadata.name={node}"));
    let agents = Agents::read(client, ListParams { label_selector, field_selector, ..ListParams::default() }).await?;
    let chosen: Vec<_> = agents.rows(&Fleet::default()).map(|row| (row.node.to_owned(), row.absence())).collect();
    match only {
        _ if !chosen.is_empty() => Ok(chosen),
        Some(node) => bail!("there is no node `{node}`; `kproxyctl nodes` lists them"),
        None => bail!("no node is selected; `kproxyctl nodes` lists them"),
    }
}

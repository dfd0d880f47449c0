//! The command line.

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use kproxy_gate::layout::{Layout, RUN_DIR, STATE_DIR};

use crate::{
    cluster::{Cluster, Connection},
    fleet, handover, node,
    output::{self, Format},
    overrides,
};

const PLUGIN: &str = "kubectl-kproxy";

/// Shows and steers the kube-proxy that kproxy runs on each node
#[derive(Parser)]
#[command(name = "kproxyctl", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

/// The options of every command.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The form of the result
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,
    /// The node to act on, from a workstation; for `plan`, the only node to show
    #[arg(long, global = true, value_name = "NAME", value_parser = node_name)]
    pub node: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[arg(long, global = true, hide = true, env = "KPROXY_STATE_DIR", default_value = STATE_DIR)]
    state_dir: PathBuf,
    #[arg(long, global = true, hide = true, env = "KPROXY_RUN_DIR", default_value = RUN_DIR)]
    run_dir: PathBuf,
}

impl Globals {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.connection.open().await
    }

    pub fn layout(&self) -> Layout {
        Layout { state: self.state_dir.clone(), run: self.run_dir.clone() }
    }
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Node(node::Command),
    #[command(flatten)]
    Overrides(overrides::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    #[command(flatten)]
    Handover(handover::Command),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  source <(kproxyctl completion bash)")]
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

impl Cli {
    /// Exits with status 2 on wrong usage.
    pub fn from_process() -> Self {
        let is_plugin = env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(PLUGIN));
        let mut command = if is_plugin { Self::command().bin_name("kubectl kproxy") } else { Self::command() };
        let cli = Self::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.exit());
        if let Some(mistake) = cli.mistake() {
            command.error(ErrorKind::ArgumentConflict, mistake).exit();
        }
        cli
    }

    /// Wrong usage that clap cannot see.
    fn mistake(&self) -> Option<&'static str> {
        match &self.command {
            Command::Node(_) | Command::Overrides(overrides::Command::Plan(_)) => None,
            _ if self.globals.node.is_some() => Some("`--node` is not for this command, which concerns the cluster"),
            Command::Overrides(overrides::Command::Override(command)) => command.mistake(),
            Command::Handover(command) => command.mistake(),
            _ => None,
        }
    }

    pub async fn run(self) -> Result<ExitCode> {
        let globals = &self.globals;
        match self.command {
            Command::Node(command) => command.run(globals).await,
            Command::Overrides(command) => command.run(globals).await,
            Command::Handover(command) => command.run(globals).await,
            Command::Fleet(command) => command.run(globals).await,
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "kproxyctl", &mut script);
                output::print_bytes(&script).map(|_| ExitCode::SUCCESS)
            }
        }
    }
}

/// A clap value parser for a length of time such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let span: jiff::Span = text.parse().map_err(|_| "give a number and a unit, such as 90s, 15m or 2h")?;
    let signed = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .map_err(|_| "months and years vary in length: give days or hours")?;
    if signed.is_positive() { Ok(signed.unsigned_abs()) } else { Err("it must be longer than zero".into()) }
}

/// A clap value parser for a Node's name, which goes into URLs and selectors. `kubectl get -o name` adds `node/`.
pub fn node_name(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    let inner = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(inner) && label.ends_with(inner) && label.chars().all(|other| inner(other) || other == '-')
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        Ok(name.to_owned())
    } else {
        Err("a node's name has lower-case letters, digits, hyphens and dots".into())
    }
}

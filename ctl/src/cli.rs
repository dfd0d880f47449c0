//! The command line.

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use crate::{bundle, fleet, globals::Globals, handover, images, node, output, overrides};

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
    /// List every image that the nodes would need, kproxy's own included
    ///
    /// On a node with no kubeconfig, as in the agent's pod, it lists that node's, and `--check` pulls them.
    #[command(
        after_help = "Examples:\n  kproxyctl images --server-version v1.35.0\n  kproxyctl images mirror.yaml --check"
    )]
    Images(images::Options),
    /// Write what a bug report needs into one archive, with secrets taken out
    ///
    /// On a node it covers that node. On a workstation it covers the fleet, or the one `--node`.
    #[command(
        after_help = "Examples:\n  kproxyctl bundle --file report.tar.gz --node worker-1\n  kproxyctl bundle --file fleet.tar.gz"
    )]
    Bundle(bundle::Options),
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
            Command::Node(_) | Command::Images(_) | Command::Overrides(overrides::Command::Plan(_)) => None,
            Command::Bundle(options) => options.mistake(&self.globals),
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
            Command::Images(options) => images::run(globals, options).await,
            Command::Bundle(options) => bundle::run(globals, options).await,
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "kproxyctl", &mut script);
                output::print_bytes(&script).map(|_| ExitCode::SUCCESS)
            }
        }
    }
}

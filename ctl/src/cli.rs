//! The command line.

use std::{env, path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    cluster::{Cluster, Connection},
    fleet,
    output::{self, Format},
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
    #[command(flatten)]
    connection: Connection,
}

impl Globals {
    pub async fn cluster(&self) -> Result<Cluster> {
        self.connection.open().await
    }
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  source <(kproxyctl completion bash)")]
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

impl Cli {
    /// Exits with status 2 on wrong usage.
    pub fn from_process() -> Self {
        let is_plugin = env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(PLUGIN));
        let command = if is_plugin { Self::command().bin_name("kubectl kproxy") } else { Self::command() };
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub async fn run(self) -> Result<ExitCode> {
        let globals = &self.globals;
        match self.command {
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

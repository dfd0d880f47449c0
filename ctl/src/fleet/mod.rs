//! The commands about the whole fleet.

mod nodes;
mod pace;
mod state;
mod status;
mod steer;

use std::process::ExitCode;

use anyhow::Result;

use crate::{globals::Globals, history};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what every node runs, and what is pending
    #[command(after_help = "Examples:\n  kproxyctl nodes\n  kproxyctl nodes -l pool=edge -o json")]
    Nodes {
        /// Only the Nodes with these labels
        #[arg(short = 'l', long, value_name = "SELECTOR")]
        selector: Option<String>,
    },
    /// Follow or steer a change on its way across the fleet
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  kproxyctl rollout restart && kproxyctl rollout status\n  kproxyctl rollout pause"
    )]
    Rollout(Rollout),
}

#[derive(clap::Subcommand)]
pub enum Rollout {
    /// Wait until the rollout ends; exit 1 if it halts or a node fails
    #[command(
        after_help = "Examples:\n  kproxyctl rollout status --timeout 30m\n  kproxyctl rollout status --watch=false -o json"
    )]
    Status(status::Options),
    /// List the last 20 states of the overrides: who changed which keys, and how the rollout ended
    #[command(after_help = "Examples:\n  kproxyctl rollout history\n  kproxyctl rollout history --revision 7")]
    History {
        /// Show what this state changed
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
    },
    /// Write back the overrides from before the last change
    ///
    /// `paused`, `restartedAt` and unmanaged entries stay as they are.
    #[command(
        after_help = "Examples:\n  kproxyctl rollout undo && kproxyctl rollout status\n  kproxyctl rollout undo --to 7"
    )]
    Undo {
        /// Go back to this state of `rollout history`
        #[arg(long, value_name = "N", alias = "to-revision")]
        to: Option<u64>,
        /// Show the difference, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Start no more switches; those under way finish
    #[command(after_help = "Examples:\n  kproxyctl rollout pause && kproxyctl apply overrides.yaml")]
    Pause,
    /// Go on after a pause
    #[command(after_help = "Examples:\n  kproxyctl rollout resume && kproxyctl rollout status")]
    Resume,
    /// Restart every managed kube-proxy, in waves
    #[command(after_help = "Examples:\n  kproxyctl rollout restart && kproxyctl rollout status")]
    Restart,
    /// Lift every halt, and have failed nodes try again
    #[command(after_help = "Examples:\n  kproxyctl rollout retry && kproxyctl rollout status")]
    Retry,
}

impl Command {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let (client, format) = (&globals.connection.open().await?, globals.output);
        match self {
            Self::Nodes { selector } => nodes::run(client, format, selector).await,
            Self::Rollout(Rollout::Status(options)) => status::run(client, format, options).await,
            Self::Rollout(Rollout::History { revision }) => history::list(client, format, revision).await,
            Self::Rollout(Rollout::Undo { to, dry_run }) => history::undo(client, format, to, dry_run).await,
            Self::Rollout(Rollout::Pause) => steer::pause(client, format).await,
            Self::Rollout(Rollout::Resume) => steer::resume(client, format).await,
            Self::Rollout(Rollout::Restart) => steer::restart(client, format).await,
            Self::Rollout(Rollout::Retry) => steer::retry(client, format).await,
        }
    }
}

//! `adopt`, `release` and `uninstall`: moving nodes between the provider's DaemonSet and kproxy.
//!
//! [`decide`] and [`provider`] are pure. Each command reads a [`snapshot`] afresh and keeps nothing of its own, so it can
//! be interrupted anywhere and run again.

mod decide;
mod guard;
mod marks;
mod new_nodes;
mod options;
mod provider;
mod restore;
mod retire;
mod snapshot;
mod summary;
mod transfer;
mod uninstall;
mod waves;

use std::process::ExitCode;

use anyhow::Result;
use options::Options;
pub use provider::manager;
use transfer::{adopt, release};
pub use transfer::{held_back_updates, undone_adoption};

use crate::{arguments::Selection, globals::Globals};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take nodes over from the provider's kube-proxy DaemonSet
    ///
    /// On each node, kproxy's kube-proxy is pulled, parked and checked before the provider's is stopped, and the
    /// provider's comes back if it fails. No other node's kube-proxy restarts. It is safe to interrupt and run again.
    /// After ALL, nodes that join later are adopted too.
    #[command(after_help = "Examples:\n  kproxyctl adopt worker-1 --dry-run\n  kproxyctl adopt ALL --retire-provider")]
    Adopt {
        #[command(flatten)]
        selection: Selection,
        /// With ALL: save the provider's DaemonSet and ConfigMaps in kproxy-system, then delete them
        #[arg(long)]
        retire_provider: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Give nodes back to the provider's kube-proxy DaemonSet
    ///
    /// With the last node, the DaemonSet is put back as it was. It is safe to interrupt and run again.
    #[command(after_help = "Examples:\n  kproxyctl release worker-1\n  kproxyctl release ALL")]
    Release {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        options: Options,
    },
    /// Release every node, then remove kproxy's files and objects
    ///
    /// Exits with 1 and names any node that it could not reach.
    #[command(after_help = "Examples:\n  kproxyctl uninstall --dry-run\n  kproxyctl uninstall")]
    Uninstall {
        /// Go on although kproxy's kube-proxy still serves some nodes; it loses its token, and their rules go stale
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        options: Options,
    },
}

impl Command {
    pub fn mistake(&self) -> Option<&'static str> {
        match self {
            Self::Adopt { selection, retire_provider: true, .. } if selection.names().is_some() => {
                Some("`--retire-provider` takes kube-proxy from every node, so it goes with ALL")
            }
            Self::Adopt { selection, .. } | Self::Release { selection, .. } => selection.mistake(),
            Self::Uninstall { .. } => None,
        }
    }

    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let client = &globals.connection.open().await?;
        let summary = match self {
            Self::Adopt { selection, retire_provider, options } => {
                adopt(client, &selection, retire_provider, options).await?
            }
            Self::Release { selection, options } => release(client, &selection, options).await?,
            Self::Uninstall { force, options } => uninstall::run(client, force, options).await?,
        };
        summary.print(globals.output)
    }
}

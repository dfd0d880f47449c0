//! `adopt`, `release` and `uninstall`: moving nodes between the provider's DaemonSet and kproxy.
//!
//! [`decide`] and [`provider`] are pure. Each command reads a [`Scene`] afresh and keeps nothing of its own, so it can
//! be interrupted anywhere and run again.

mod account;
mod decide;
mod provider;
mod restore;
mod retire;
mod scene;
mod uninstall;
mod waves;

use std::{process::ExitCode, time::Duration};

use account::{Account, Fate};
use anyhow::Result;
use decide::{Direction, Verdict};
use kproxy_policy::names::KUBE_SYSTEM;
use scene::Scene;
use serde_json::Value;

use crate::{
    cli::{self, Globals},
    cluster::{Cluster, name_of},
    output::count,
    selection::Selection,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take nodes over from the provider's kube-proxy DaemonSet
    ///
    /// On each node, kproxy's kube-proxy is pulled, parked and checked before the provider's is stopped, and the
    /// provider's comes back if it fails. No other node's kube-proxy restarts. It is safe to interrupt and run again.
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

#[derive(clap::Args, Clone, Copy)]
pub struct Options {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for each step [default: 5m, and for a switch the rollout's trial and soak]
    #[arg(long, value_name = "TIME", value_parser = cli::duration)]
    timeout: Option<Duration>,
}

impl Options {
    fn patience(self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(300))
    }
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
        let cluster = &globals.cluster().await?;
        let account = match self {
            Self::Adopt { selection, retire_provider, options } => {
                adopt(cluster, &selection, retire_provider, options).await?
            }
            Self::Release { selection, options } => release(cluster, &selection, options).await?,
            Self::Uninstall { force, options } => uninstall::run(cluster, force, options).await?,
        };
        account.print(globals.output)
    }
}

async fn adopt(cluster: &Cluster, selection: &Selection, retire: bool, options: Options) -> Result<Account> {
    let scene = Scene::read(cluster).await?;
    if retire {
        retire::check(&scene)?;
    }
    let verdicts = decide::verdicts(&scene, selection, Direction::Adopt)?;
    let mut account = Account::new(options.dry_run, Direction::Adopt, &verdicts);
    if !options.dry_run {
        waves::run(cluster, &scene, Direction::Adopt, &verdicts, options, &mut account).await?;
    } else {
        let moving = verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Move { .. }));
        let moving: Vec<_> = moving.map(|(node, _)| *node).collect();
        for daemon_set in scene.yet_to_avoid(&moving) {
            account.did(waves::avoidance(daemon_set));
        }
    }

    if retire && account.is_fine() {
        retire::run(cluster, options, &mut account).await?;
    } else {
        if retire {
            account.warn("the provider is not retired, as not every node has moved".into());
        }
        if account.has(Fate::Failed) {
            restore::where_unneeded(cluster, &Scene::read(cluster).await?, &[], options, &mut account).await?;
        }
        held_back_updates(cluster).await?.into_iter().for_each(|warning| account.warn(warning));
    }
    Ok(account)
}

async fn release(cluster: &Cluster, selection: &Selection, options: Options) -> Result<Account> {
    let before = Scene::read(cluster).await?;
    let verdicts = decide::verdicts(&before, selection, Direction::Release)?;
    let mut account = Account::new(options.dry_run, Direction::Release, &verdicts);
    let leaving = verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Move { .. } | Verdict::Unlabel));
    let leaving: Vec<&str> = leaving.map(|(node, _)| node.name()).collect();
    let revives = before.retired.is_some() && (selection.names().is_none() || !leaving.is_empty());
    if revives {
        retire::bring_back(cluster, &before, options, &mut account).await?;
    }
    if options.dry_run {
        restore::where_unneeded(cluster, &before, &leaving, options, &mut account).await?;
    } else {
        let revived = if revives { Some(Scene::read(cluster).await?) } else { None };
        let scene = revived.as_ref().unwrap_or(&before);
        let verdicts = decide::verdicts(scene, selection, Direction::Release)?;
        waves::run(cluster, scene, Direction::Release, &verdicts, options, &mut account).await?;
        restore::where_unneeded(cluster, &Scene::read(cluster).await?, &[], options, &mut account).await?;
    }
    Ok(account)
}

/// One warning for each provider DaemonSet whose updates `adopt` holds back from nodes that it still serves.
pub async fn held_back_updates(cluster: &Cluster) -> Result<Vec<String>> {
    let warning = |daemon_set: &Value| {
        let served = daemon_set["status"]["desiredNumberScheduled"].as_u64().filter(|nodes| *nodes > 0)?;
        provider::holds_back_updates(daemon_set).then(|| {
            format!(
                "DaemonSet {KUBE_SYSTEM}/{} is OnDelete since `adopt`, so its updates do not reach the {} that it \
                 still serves; `adopt ALL` or `release ALL` ends that",
                name_of(daemon_set),
                count(served as usize, "node"),
            )
        })
    };
    Ok(scene::daemon_sets(cluster).await?.iter().filter_map(warning).collect())
}

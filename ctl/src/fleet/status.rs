//! `kproxyctl rollout status`.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use kproxy_fleet::{FleetWatch, revision_of};
use kproxy_policy::Overrides;
use kube::Client;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    pace::Pace,
    state::{NodeState, RolloutState, RolloutStatus},
};
use crate::{
    cluster::agents::{AgentState, Agents, watch_reports},
    config_map,
    failure::{exit_status, hinted},
    output::{Format, Spinner, Text, bad, count, good, some_of, warn},
};

/// Nodes, pods and overrides are read again this often. Reports are watched.
const REREAD_EVERY: Duration = Duration::from_secs(15);
/// An end must last this long, so that agents have heard of a change to a provider's DaemonSet or to a Node.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);
const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// The time left counts down while no report changes.
const COUNT_DOWN_EVERY: Duration = Duration::from_secs(1);
/// A fault on every node should not cost a write for each.
const CALLED_AT_ONCE: usize = 50;
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Wait for the end; with --watch=false, show the present state
    #[arg(short, long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    watch: bool,
    /// Give up after this long, and exit 1
    #[arg(long, value_name = "TIME", value_parser = crate::arguments::duration)]
    timeout: Option<Duration>,
    /// Exit 1 unless every node is updated, yielded, unmanaged and unreachable ones too
    #[arg(long)]
    require_all: bool,
}

struct View {
    agents: Agents,
    overrides: Overrides,
    reports: FleetWatch,
}

impl View {
    async fn read(client: &Client) -> Result<Self> {
        let (agents, overrides) = agents_and_overrides(client).await?;
        Ok(Self { agents, overrides, reports: watch_reports(client).await? })
    }

    fn status(&self) -> RolloutStatus {
        let fleet = self.reports.fleet();
        RolloutStatus::of(self.agents.rows(fleet), fleet, self.overrides.digest(), self.overrides.rollout().paused)
    }

    fn reports_in_step(&self) -> usize {
        self.reports.fleet().leases.values().filter(|lease| lease.report.overrides == self.overrides.digest()).count()
    }

    /// Follows the reports until the next reading of Nodes and pods. True if the rollout had ended both before and after that.
    async fn follow(&mut self, client: &Client, spinner: &Spinner, pace: &mut Pace) -> Result<bool> {
        let mut next_read = Instant::now() + REREAD_EVERY;
        let mut in_step = 0;
        let (ended, overdue) = loop {
            // A report that moves on from these overrides shows that they have been edited.
            let before = std::mem::replace(&mut in_step, self.reports_in_step());
            if in_step < before {
                break (false, false);
            }
            let status = self.status();
            if status.has_ended() {
                next_read = next_read.min(Instant::now() + CONFIRM_AFTER);
            } else {
                self.show(&status, spinner, pace);
            }
            sleep(REDRAW_EVERY).await;
            if Instant::now() >= next_read {
                break (status.has_ended(), !status.has_ended());
            }
            let next_look = next_read.min(Instant::now() + COUNT_DOWN_EVERY);
            timeout_at(next_look, self.reports.changed()).await.unwrap_or(Ok(()))?;
        };
        (self.agents, self.overrides) = agents_and_overrides(client).await?;
        self.call_roll(overdue).await;
        Ok(ended && self.status().has_ended())
    }

    fn show(&self, status: &RolloutStatus, spinner: &Spinner, pace: &mut Pace) {
        if !spinner.is_on_terminal() {
            return spinner.update(summary(status));
        }
        let on_their_way = [NodeState::Preparing, NodeState::Waiting, NodeState::Switching];
        let awaited: Vec<_> = on_their_way.into_iter().flat_map(|state| status.named(state)).collect();
        let outlook =
            pace.outlook(self.reports.fleet(), &awaited, &self.overrides.rollout(), Instant::now().into_std());
        let headline = outlook.map_or("nodes".into(), |outlook| format!("nodes, {outlook}"));
        let updated = status.named(NodeState::Updated).count();
        spinner.progress(updated, status.nodes.len(), &headline, &activities(status).join("; "));
    }

    /// A report counts against the rollout only if its agent still answers. So does waiting for one, if `overdue`.
    async fn call_roll(&mut self, overdue: bool) {
        let status = self.status();
        let suspects = self.agents.rows(self.reports.fleet()).zip(&status.nodes).filter(|(row, node)| {
            let lags = row.lease.is_some_and(|lease| lease.report.overrides != self.overrides.digest());
            let is_awaited = row.agent == AgentState::Unready || row.agent == AgentState::Running && lags;
            node.state == NodeState::Failed || overdue && node.state == NodeState::Preparing && is_awaited
        });
        let nodes: Vec<_> = suspects.map(|(row, _)| row.node.to_owned()).take(CALLED_AT_ONCE).collect();
        // A user who may only read has the pods to go by.
        self.reports.call_roll(&nodes).await.ok();
    }

    async fn follow_to_end(&mut self, client: &Client) -> Result<()> {
        let spinner = Spinner::unlogged("reading the nodes' reports");
        let mut pace = Pace::default();
        loop {
            match self.follow(client, &spinner, &mut pace).await {
                Ok(true) => return Ok(()),
                Ok(false) => continue,
                Err(_) => spinner.update("lost the API server; trying again"),
            }
            // The waves went on unseen.
            pace = Pace::default();
            let lost = Instant::now();
            *self = loop {
                sleep(CONFIRM_AFTER).await;
                match Self::read(client).await {
                    Err(_) if lost.elapsed() < LONGEST_OUTAGE => {}
                    view => break view.context("cannot follow the rollout, which goes on")?,
                }
            };
        }
    }
}

async fn agents_and_overrides(client: &Client) -> Result<(Agents, Overrides)> {
    let agents = Agents::read(client, Default::default()).await?;
    Ok((agents, config_map::overrides(client).await?))
}

pub async fn run(client: &Client, format: Format, options: Options) -> Result<ExitCode> {
    let mut view = View::read(client).await?;
    if options.watch {
        let limit = options.timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, view.follow_to_end(client)).await.unwrap_or(Ok(()))?;
    } else {
        view.call_roll(false).await;
    }
    let status = view.status();
    if status.has_ended() && view.reports.fleet().leases.is_empty() {
        return Err(hinted("no node has a report", "check that the agents run: kubectl -n kproxy-system get pods"));
    }
    format.print(&status, || describe(&status))?;
    match status.state {
        RolloutState::Complete => Ok(ExitCode::SUCCESS),
        RolloutState::Progressing | RolloutState::Paused if options.watch => {
            Err(hinted("timed out before the rollout ended", "run `kproxyctl rollout status` again to go on waiting"))
        }
        RolloutState::Partial | RolloutState::Progressing | RolloutState::Paused => {
            Ok(exit_status(!options.require_all))
        }
        RolloutState::Halted | RolloutState::Failed => Err(failure(&status)),
    }
}

fn failure(status: &RolloutStatus) -> anyhow::Error {
    let failed = status.nodes.iter().find(|node| matches!(node.state, NodeState::Failed | NodeState::Lost));
    let cause = match (status.halts.first(), failed) {
        (Some(halt), _) => format!("the rollout halted on {}: {}", halt.node, halt.cause),
        (None, Some(failed)) => format!("the rollout failed on {}: {}", failed.node, failed.reason),
        (None, None) => "the rollout failed".to_owned(),
    };
    let logs = status.halts.first().map(|halt| format!("read `kproxyctl logs --previous --node {}`, then ", halt.node));
    let remedy = "correct the change, or take it back with `kproxyctl rollout undo`; if the cause lay elsewhere and is gone, run `kproxyctl rollout retry`";
    hinted(cause, logs.unwrap_or_default() + remedy)
}

fn summary(status: &RolloutStatus) -> String {
    let updated = status.named(NodeState::Updated).count();
    let updated = format!("{updated} of {} updated", count(status.nodes.len(), "node"));
    [vec![updated], activities(status)].concat().join("; ")
}

/// What the nodes that are not updated are doing.
fn activities(status: &RolloutStatus) -> Vec<String> {
    let mut parts = Vec::new();
    for (state, word) in [
        (NodeState::Switching, "switching"),
        (NodeState::Preparing, "preparing"),
        (NodeState::Failed, "failed"),
        (NodeState::Lost, "lost"),
    ] {
        let nodes: Vec<&str> = status.named(state).collect();
        if !nodes.is_empty() {
            parts.push(format!("{word}: {}", some_of(&nodes)));
        }
    }
    let awaited = match status.state {
        RolloutState::Paused => "`kproxyctl rollout resume`".into(),
        _ if status.soaking.is_empty() => "a turn".into(),
        _ => format!("the canary, {}, to stay healthy", some_of(&status.soaking)),
    };
    let waiting = status.named(NodeState::Waiting).count();
    parts.extend((waiting > 0).then(|| format!("{waiting} waiting for {awaited}")));
    parts
}

fn describe(status: &RolloutStatus) -> Text {
    let state = match status.state {
        RolloutState::Complete => good("Complete"),
        RolloutState::Partial => warn("Ended, but not on every node"),
        RolloutState::Progressing => warn("In progress"),
        RolloutState::Paused => warn("Paused"),
        RolloutState::Halted => bad("Halted"),
        RolloutState::Failed => bad("Failed"),
    };
    let mut text = Text::default();
    text.spans([state, format!(": {}", summary(status)).into()]);
    for halt in &status.halts {
        text.line(format!("Revision {} is {halt}", revision_of(&halt.target)));
    }
    let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for node in status.nodes.iter().filter(|node| node.state != NodeState::Updated) {
        by_reason.entry(&node.reason).or_default().push(&node.node);
    }
    if !by_reason.is_empty() {
        text.line("Not updated:");
    }
    for (reason, nodes) in by_reason {
        // Once it has ended, these are the nodes that someone must see to.
        let ended = matches!(status.state, RolloutState::Partial | RolloutState::Failed);
        text.line(format!("  {}: {reason}", if ended { nodes.join(", ") } else { some_of(&nodes) }));
    }
    text
}

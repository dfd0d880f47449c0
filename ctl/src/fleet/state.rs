//! Where each node, and the rollout as a whole, stands against the overrides as they are now.

use std::collections::BTreeSet;

use kproxy_fleet::{Fleet, Halt, Ledger, PROBATION, Progress};
use serde::Serialize;

use crate::cluster::agents::{AgentState, Row, unreachable_since};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeState {
    Updated,
    Preparing,
    Waiting,
    Switching,
    Halted,
    Failed,
    /// It went out of reach in its switch or soon after, so the change may be to blame.
    Lost,
    /// It will stay as it is, and nothing waits for it.
    NotUpdated,
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub node: String,
    pub state: NodeState,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RolloutState {
    Progressing,
    Paused,
    Halted,
    Failed,
    /// It has ended, and left out some nodes.
    Partial,
    Complete,
}

#[derive(Debug, Serialize)]
pub struct RolloutStatus {
    pub state: RolloutState,
    pub halts: Vec<Halt>,
    /// The canaries that others wait for.
    pub soaking: Vec<String>,
    pub nodes: Vec<NodeStatus>,
}

impl RolloutStatus {
    /// `overrides` is the digest of the ConfigMap.
    pub fn of<'a>(rows: impl Iterator<Item = Row<'a>>, fleet: &Fleet, overrides: &str, paused: bool) -> Self {
        let mut status =
            Self { state: RolloutState::Complete, halts: Vec::new(), soaking: Vec::new(), nodes: Vec::new() };
        let reports = fleet.leases.values().map(|lease| &lease.report);
        let targets: BTreeSet<_> =
            reports.filter(|it| it.overrides == overrides).map(|it| it.target.as_str()).collect();
        let ledger = ledger_with_all_halts(fleet);
        for row in rows {
            let (state, reason) = match is_lost(&row, &targets) {
                true => (NodeState::Lost, "the node became unreachable after its switch".into()),
                false => node_state(&row, &ledger, overrides),
            };
            let target = row.lease.map_or("", |lease| &lease.report.target);
            let canary = fleet.ledger.targets.get(target).and_then(|waves| waves.soaking());
            match state {
                NodeState::Halted => add_new(&mut status.halts, halt(&row, &ledger)),
                NodeState::Waiting => add_new(&mut status.soaking, canary.map(str::to_owned)),
                _ => {}
            }
            status.nodes.push(NodeStatus { node: row.node.to_owned(), state, reason });
        }
        let any = |state| status.named(state).next().is_some();
        let moving = any(NodeState::Preparing) || any(NodeState::Switching);
        status.state = if any(NodeState::Halted) {
            RolloutState::Halted
        } else if moving || any(NodeState::Waiting) && !paused {
            RolloutState::Progressing
        } else if any(NodeState::Failed) || any(NodeState::Lost) {
            RolloutState::Failed
        } else if any(NodeState::Waiting) {
            RolloutState::Paused
        } else if any(NodeState::NotUpdated) {
            RolloutState::Partial
        } else {
            RolloutState::Complete
        };
        status
    }

    pub fn named(&self, state: NodeState) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(move |node| node.state == state).map(|node| node.node.as_str())
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.state, RolloutState::Progressing | RolloutState::Paused)
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, item: Option<T>) {
    let new = item.filter(|item| !list.contains(item));
    list.extend(new);
}

/// `targets` are those of the present rollout.
fn is_lost(row: &Row, targets: &BTreeSet<&str>) -> bool {
    let (Some(lease), Some(since)) = (row.lease, unreachable_since(row.object)) else { return false };
    let report = &lease.report;
    let on_probation = report.switched_at.is_some_and(|at| since.duration_since(at).unsigned_abs() < PROBATION);
    let has_switched = report.progress == Progress::Switching || lease.accepted.is_some();
    targets.contains(report.target.as_str()) && (has_switched || report.progress == Progress::Done && on_probation)
}

fn node_state(row: &Row, ledger: &Ledger, overrides: &str) -> (NodeState, String) {
    if let Some(absence) = row.agent.absence() {
        return (NodeState::NotUpdated, absence.into());
    }
    let Some(lease) = row.lease.filter(|lease| lease.report.overrides == overrides) else {
        return (NodeState::Preparing, "its agent has not seen the change yet".into());
    };
    let report = &lease.report;
    if ["Yielded", "Unmanaged"].contains(&report.mode.as_str()) && report.target.is_empty() {
        return (NodeState::NotUpdated, format!("{}: {}", report.mode, report.reason));
    }
    if let Some(halt) = halt(row, ledger) {
        let is_rejected = matches!(report.desired().1, Progress::Failed { trial: true, .. });
        let why = if is_rejected {
            "rejected, as it failed there".into()
        } else {
            format!("halted, as it failed on {}", halt.node)
        };
        return (NodeState::Halted, why);
    }
    let told_to_retry =
        lease.is_forgiven(ledger) || !lease.grant.retry.is_empty() && lease.grant.retry != report.retried;
    let why = if report.pending.is_empty() { &report.reason } else { &report.pending }.clone();
    // A node that is held back is not updated by restarting what it runs.
    let progress = if report.progress == Progress::Done { report.desired().1 } else { &report.progress };
    match progress {
        Progress::Idle | Progress::Failed { .. } if told_to_retry => {
            (NodeState::Preparing, "about to try again".into())
        }
        Progress::Done if report.healthy => (NodeState::Updated, String::new()),
        Progress::Done if report.recovering => (NodeState::Preparing, report.reason.clone()),
        Progress::Done | Progress::Failed { .. } if row.agent != AgentState::Running => {
            (NodeState::Preparing, "its agent is not ready".into())
        }
        Progress::Failed { cause, .. } => (NodeState::Failed, cause.clone()),
        Progress::Idle => (NodeState::NotUpdated, why),
        Progress::Preparing => (NodeState::Preparing, why),
        Progress::Ready { .. } => (NodeState::Waiting, why),
        Progress::Switching => (NodeState::Switching, why),
        Progress::Done => (NodeState::Failed, format!("unhealthy: {}", report.reason)),
    }
}

/// A failed trial is a halt before any coordinator has recorded it, or told the other nodes.
pub fn ledger_with_all_halts(fleet: &Fleet) -> Ledger {
    let mut ledger = fleet.ledger.clone();
    fleet.halt_failed_targets(&mut ledger);
    ledger
}

/// What keeps a node from its target.
pub fn halt(row: &Row, ledger: &Ledger) -> Option<Halt> {
    let lease = row.lease?;
    let (report, running) = (&lease.report, &lease.report.revision);
    let halt_of = |(target, progress): (&str, &Progress)| {
        let halt = ledger.halt_of(target, running).or(lease.grant.halt_of(target, running));
        halt.filter(|_| *progress != Progress::Done).cloned()
    };
    // While a halted node restarts what it runs, that is what there is to wait for.
    let is_restarting = matches!(report.progress, Progress::Preparing | Progress::Ready { .. } | Progress::Switching);
    halt_of((&report.target, &report.progress)).or_else(|| halt_of(report.desired()).filter(|_| !is_restarting))
}

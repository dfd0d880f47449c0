//! The fleet as its Leases show it, and the form in which they hold it.

use std::collections::BTreeMap;

use kproxy_policy::{Halt, Rollout};
use kube::api::{DynamicObject, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    ledger::Ledger,
    report::{Grant, Progress, Report},
};

/// Whatever the budget, so that the ledger fits in an annotation.
const MOST_TURNS: usize = 500;

pub const LEDGER_LEASE: &str = "rollout";
const LEDGER: &str = "kproxy/ledger";
const REPORT: &str = "kproxy/report";
const ACCEPTED: &str = "kproxy/accepted";
const ANSWERED: &str = "kproxy/answered";
/// The one annotation that the admission policy lets other agents write.
const GRANT: &str = "kproxy/grant";

/// The name of a node's Lease. The chart's admission policy cuts a long one in the same way.
pub fn lease_name(node: &str) -> String {
    format!("node-{}", node[..node.floor_char_boundary(248)].trim_end_matches(['-', '.']))
}

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// By the node's name.
    pub leases: BTreeMap<String, NodeLease>,
    pub ledger: Ledger,
    /// The node that holds the ledger.
    pub coordinator: Option<String>,
    /// `None` while there is no such Lease.
    pub ledger_version: Option<String>,
}

/// One node's Lease.
#[derive(Clone, Debug, Default)]
pub struct NodeLease {
    pub report: Report,
    pub grant: Grant,
    /// The UID of the Node that the report came from.
    pub node_uid: String,
    /// Set from when the node takes a turn until its switch is over, to a value that it never uses again.
    pub accepted: Option<String>,
    /// The last roll call that the node has answered.
    pub answered: u64,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRef {
    pub name: String,
    pub uid: String,
}

/// The part of its Lease that only the node may write.
#[derive(Clone, Debug, PartialEq)]
pub struct Post {
    pub report: Report,
    pub accepted: Option<String>,
    pub answered: u64,
}

impl Post {
    pub fn is_shown_by(&self, lease: &NodeLease) -> bool {
        (&self.report, &self.accepted, self.answered) == (&lease.report, &lease.accepted, lease.answered)
    }
}

impl NodeLease {
    /// The node missed a turn or a roll call, and has not been heard from since.
    pub fn is_silent(&self) -> bool {
        self.answered < self.grant.roll_call
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.grant.halt_of(&self.report.target, &self.report.revision).is_some()
    }

    /// The retry stamp that the node should have. A ledger that was deleted has none, which asks for no retry.
    fn retry_stamp<'a>(&'a self, ledger: &'a Ledger) -> &'a str {
        if ledger.retry.is_empty() { &self.grant.retry } else { &ledger.retry }
    }

    pub(crate) fn has_failed(&self) -> bool {
        [&self.report.progress, self.report.desired().1].iter().any(|it| matches!(it, Progress::Failed { .. }))
    }

    /// Whether the node's failure dates from before the last `rollout retry`.
    pub fn is_forgiven(&self, ledger: &Ledger) -> bool {
        let stamp = self.retry_stamp(ledger);
        self.has_failed() && !stamp.is_empty() && self.report.retried != stamp
    }

    /// Brings `grant` in line with the ledger's retry stamp, and with the halts that matter to this node.
    pub fn with_halts(&self, ledger: &Ledger, mut grant: Grant) -> Grant {
        let report = &self.report;
        let restart = report.held.as_ref().map(|_| (report.target.as_str(), &report.progress));
        for (halt, goal) in [(&mut grant.halt, Some(report.desired())), (&mut grant.restart_halt, restart)] {
            // A halt stays when the node moves on, in case its target comes back.
            halt.take_if(|halt| !ledger.halts.contains(halt));
            let unreached = goal.filter(|(_, progress)| **progress != Progress::Done);
            *halt = unreached.and_then(|(target, _)| ledger.halt_of(target, &report.revision)).cloned().or(halt.take());
        }
        // Every node hears of a retry at once, or its next failure would pass for an earlier one.
        grant.retry = self.retry_stamp(ledger).to_owned();
        grant
    }

    /// The node is switching in a turn, or could start to.
    pub(crate) fn spends_budget(&self) -> bool {
        self.grant.turn.is_some() || self.live_acceptance().is_some()
    }

    pub(crate) fn live_acceptance(&self) -> Option<&str> {
        self.accepted.as_deref().filter(|_| self.accepted != self.grant.lapsed)
    }
}

impl Fleet {
    /// Takes in a Lease, with its report passed through `keep`.
    pub(crate) fn insert(&mut self, lease: &DynamicObject, keep: fn(Report) -> Report) {
        if lease.name_any() == LEDGER_LEASE {
            self.ledger = annotation(lease, LEDGER);
            self.coordinator = lease.data["spec"]["holderIdentity"].as_str().map(str::to_owned);
            self.ledger_version = lease.resource_version();
        } else if let Some(NodeRef { name, uid }) = node_of(lease) {
            let lease = NodeLease {
                report: keep(annotation(lease, REPORT)),
                grant: annotation(lease, GRANT),
                node_uid: uid,
                accepted: lease.annotations().get(ACCEPTED).cloned(),
                answered: annotation(lease, ANSWERED),
                version: lease.resource_version().unwrap_or_default(),
            };
            self.leases.insert(name, lease);
        }
    }

    pub(crate) fn remove(&mut self, lease: &DynamicObject) {
        if lease.name_any() == LEDGER_LEASE {
            (self.ledger, self.coordinator, self.ledger_version) = Default::default();
        } else if let Some(node) = node_of(lease) {
            self.leases.remove(&node.name);
        }
    }

    /// How many nodes may switch at once.
    pub fn budget(&self, rollout: &Rollout) -> usize {
        let size = self.leases.values().filter(|lease| !lease.report.target.is_empty()).count();
        rollout.max_unavailable.of(size).min(MOST_TURNS)
    }

    /// Adds a halt for each failed trial that `ledger` does not know yet.
    pub fn halt_failed_targets(&self, ledger: &mut Ledger) {
        for (node, lease) in &self.leases {
            let report = &lease.report;
            for (target, progress) in [(report.target.as_str(), &report.progress), report.desired()] {
                if let Progress::Failed { cause, trial: true } = progress
                    && !target.is_empty()
                    && !lease.is_forgiven(ledger)
                    && ledger.halt_of(target, &report.revision).is_none()
                {
                    ledger.halts.push(Halt { target: target.into(), node: node.clone(), cause: cause.clone() });
                }
            }
        }
    }

    pub(crate) fn version_of(&self, node: &str) -> Option<&str> {
        self.leases.get(node).map(|lease| lease.version.as_str())
    }
}

/// What cannot be read counts as absent, and is put right by its next writer.
fn annotation<T: DeserializeOwned + Default>(lease: &DynamicObject, key: &str) -> T {
    lease.annotations().get(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn node_of(lease: &DynamicObject) -> Option<NodeRef> {
    let name = lease.metadata.name.as_deref()?;
    Some(match lease.owner_references().iter().find(|owner| lease_name(&owner.name) == name) {
        Some(owner) => NodeRef { name: owner.name.clone(), uid: owner.uid.clone() },
        None => NodeRef { name: name.strip_prefix("node-")?.to_owned(), uid: String::new() },
    })
}

/// Fields to set in one Lease, unless it has changed since it was read.
pub(crate) struct Write {
    pub lease: String,
    /// `None` creates the Lease.
    pub version: Option<String>,
    pub fields: Value,
}

impl Write {
    pub fn post(fleet: &Fleet, node: &NodeRef, post: &Post) -> Self {
        let mut fields = json!({"metadata": {
            "labels": {"app.kubernetes.io/part-of": "kproxy", "kproxy/lease": "node"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}],
            "annotations": {REPORT: json!(post.report).to_string(), ANSWERED: post.answered.to_string()},
        }});
        let version = fleet.version_of(&node.name).map(str::to_owned);
        // Null removes it in a patch, but would be stored as "" in a new Lease.
        if post.accepted.is_some() || version.is_some() {
            fields["metadata"]["annotations"][ACCEPTED] = json!(post.accepted);
        }
        Self { lease: lease_name(&node.name), version, fields }
    }

    pub fn grant(node: &str, lease: &NodeLease, grant: &Grant) -> Self {
        let fields = json!({"metadata": {"annotations": {GRANT: json!(grant).to_string()}}});
        Self { lease: lease_name(node), version: Some(lease.version.clone()), fields }
    }

    pub fn ledger(fleet: &Fleet, ledger: &Ledger, coordinator: Option<&str>) -> Self {
        let fields = json!({
            "metadata": {
                "labels": {"app.kubernetes.io/part-of": "kproxy", "kproxy/lease": "rollout"},
                "annotations": {LEDGER: json!(ledger).to_string()},
            },
            // The time is for people, and makes each write a change. No agent reads it.
            "spec": {"holderIdentity": coordinator, "renewTime": format!("{:.6}", jiff::Timestamp::now())},
        });
        Self { lease: LEDGER_LEASE.to_owned(), version: fleet.ledger_version.clone(), fields }
    }
}

//! Works out each node's result, and groups the nodes that get the same one.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use kproxy_fleet::Report;
use kproxy_policy::{
    ClusterSnapshot, DesiredState, Diagnostic, EffectiveConfig, HostFacts, Memory, Mode, NodeFacts, Resolver, Revision,
    mode,
};

use super::inventory::PlanNode;

pub struct Plan {
    /// In the order of their first nodes.
    pub groups: Vec<Group>,
}

pub struct Group {
    pub nodes: Vec<Member>,
    pub plan: NodePlan,
}

/// What is a node's own in its group's plan.
pub struct Member {
    pub name: String,
    /// For its mode. It may name the node's own pod or process.
    pub reason: String,
    pub node_ip: Option<IpAddr>,
    /// The same in general for the whole group, but with the node's own addresses.
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(PartialEq)]
pub struct NodePlan {
    pub mode: Mode,
    pub effective: Option<EffectiveConfig>,
    /// It would run no kube-proxy even if it were adopted.
    pub is_served_otherwise: bool,
    pub has_errors: bool,
    pub notes: Vec<String>,
    /// How a change of the proxy mode goes.
    pub mode_change: Option<String>,
    pub before: Before,
}

#[derive(PartialEq)]
pub struct Before {
    pub mode: Mode,
    /// What the node resolves to now.
    pub revision: Option<Revision>,
    pub has_errors: bool,
    /// What the node is held on instead, as after a rollback.
    pub held_on: Option<Revision>,
    /// The revision and image that its agent reports, if that is not `revision`.
    pub lagging: Option<(String, String)>,
}

impl Plan {
    /// `faults` are errors that concern every node.
    pub fn new(now: &ClusterSnapshot, planned: &ClusterSnapshot, nodes: &[PlanNode], faults: &[Diagnostic]) -> Self {
        let (now, planned) = (Resolver::new(now), Resolver::new(planned));
        let mut groups: Vec<Group> = Vec::new();
        // Groups by a cheap part of their plan, so that a node is compared with few of them.
        let mut alike: HashMap<_, Vec<usize>> = HashMap::new();
        for node in nodes {
            let (member, node_plan, kind_of_reason) = plan_node(&now, &planned, node, faults);
            let revision = node_plan.effective.as_ref().map(|effective| effective.revision.id.clone());
            let findings: Vec<_> = member.errors.iter().chain(&member.warnings).map(Diagnostic::in_general).collect();
            let candidates = alike.entry((revision, kind_of_reason, member.errors.len(), findings)).or_default();
            match candidates.iter().find(|index| groups[**index].plan == node_plan) {
                Some(index) => groups[*index].nodes.push(member),
                None => {
                    candidates.push(groups.len());
                    groups.push(Group { nodes: vec![member], plan: node_plan });
                }
            }
        }
        Self { groups }
    }

    /// Each as it is on the first node of its group.
    pub fn errors(&self) -> BTreeSet<&Diagnostic> {
        self.groups.iter().flat_map(|group| &group.nodes[0].errors).collect()
    }
}

impl Group {
    pub fn names(&self) -> Vec<&str> {
        self.nodes.iter().map(|member| member.name.as_str()).collect()
    }
}

/// Also gives the reason for the node's mode without what is the node's own.
fn plan_node(now: &Resolver, planned: &Resolver, node: &PlanNode, faults: &[Diagnostic]) -> (Member, NodePlan, String) {
    let report = node.report.as_ref();
    let reported = report.map(|report| with_report(now, &node.facts, report));
    let facts = reported.as_ref().unwrap_or(&node.facts);
    let before = now.resolve(facts, &Memory::default());
    // Only a node with an agent has a past.
    let after = planned.resolve(facts, &report.map(|_| before.memory.clone()).unwrap_or_default());
    let host = report.map_or_else(|| node.host.clone(), |report| host_facts(report, &before));
    let (reason, kind_of_reason) = (reason(node, &after, &host), mode(&after, &unnamed(&host)).1);
    let (mode_before, mode) = (mode(&before, &host).0, mode(&after, &host).0);
    let is_served_otherwise = after.replacement.is_some() || after.unsupported.is_some() || mode == Mode::Disabled;

    let in_general = |revision: Revision| Revision { node_ip: None, ..revision };
    let revision = before.effective.map(|effective| effective.revision);
    let held_on = report.and_then(|report| report.running.as_deref());
    let lagging = report.filter(|report| {
        !report.revision.is_empty() && revision.as_ref().is_none_or(|resolved| resolved.id != report.revision)
    });
    let DesiredState { mut effective, errors: own_errors, mut warnings, notes, rollout, .. } = after;
    let mut errors: Vec<_> = faults.iter().filter(|fault| !own_errors.contains(fault)).cloned().collect();
    errors.extend(own_errors);
    let mut mode_change = None;
    if let Some(to) = effective.as_ref().filter(|_| errors.is_empty()) {
        let from = held_on.or(revision.as_ref());
        match from.map_or(Ok(None), |from| to.mode_change(from.proxy_mode(), &rollout)) {
            Ok(warning) => mode_change = warning,
            Err(error) => errors.extend((mode == Mode::Managed).then_some(error)),
        }
        if !is_served_otherwise {
            let held_back = held_on.zip(revision.as_ref()).filter(|_| before.errors.is_empty());
            warnings.extend(held_back.and_then(|(running, held_back)| to.brings_back(running, held_back)));
            warnings.extend(planned.warnings(facts, from, to));
        }
    }
    let node_ip = effective.as_mut().and_then(|effective| effective.revision.node_ip.take());
    let before = Before {
        mode: mode_before,
        revision: revision.map(in_general),
        has_errors: !before.errors.is_empty(),
        held_on: held_on.cloned().map(in_general),
        lagging: lagging.map(|report| (report.revision.clone(), report.image.clone())),
    };
    let node_plan =
        NodePlan { mode, effective, is_served_otherwise, has_errors: !errors.is_empty(), notes, mode_change, before };
    (Member { name: facts.name.clone(), reason, node_ip, errors, warnings }, node_plan, kind_of_reason)
}

/// The facts as the node's agent has them.
fn with_report(now: &Resolver, facts: &NodeFacts, report: &Report) -> NodeFacts {
    let mut facts = facts.clone();
    facts.host_addresses = report.addresses.clone();
    facts.running =
        report.running.clone().or_else(|| now.revision_of(&facts).filter(|it| it.id == report.revision).map(Arc::new));
    facts
}

impl NodePlan {
    /// What a change starts from.
    pub fn from(&self) -> Option<&Revision> {
        self.before.held_on.as_ref().or(self.before.revision.as_ref())
    }

    /// Whether the node would do anything that it is not doing now.
    pub fn changes(&self) -> bool {
        let id = self.effective.as_ref().map(|effective| &effective.revision.id);
        let is = |other: Option<&Revision>| other.map(|revision| &revision.id) == id;
        // What holds a node back from a revision goes on doing so, unless that was an error.
        let stays = is(self.from()) || (is(self.before.revision.as_ref()) && !self.before.has_errors);
        !self.has_errors && (self.mode != self.before.mode || (self.mode == Mode::Managed && !stays))
    }
}

/// Where the cause is on the node, its agent has put it best.
fn reason(node: &PlanNode, desired: &DesiredState, host: &HostFacts) -> String {
    let (mode, reason) = mode(desired, host);
    let is_local = host.local_flag.is_some() || host.foreign_process.is_some();
    let own = node.report.as_ref().filter(|report| is_local && report.mode == mode.to_string());
    own.map_or(reason, |report| report.reason.clone())
}

/// The facts without what tells one node's from another's.
fn unnamed(host: &HostFacts) -> HostFacts {
    let blank = |fact: &Option<String>| fact.as_ref().map(|_| String::new());
    HostFacts {
        local_flag: blank(&host.local_flag),
        foreign_process: blank(&host.foreign_process),
        foreign_static_pod: blank(&host.foreign_static_pod),
        ours_works: host.ours_works,
    }
}

/// A mode in the report that the cluster's objects do not explain has its cause on the node, and will stay.
fn host_facts(report: &Report, now: &DesiredState) -> HostFacts {
    let mut host = HostFacts { ours_works: report.healthy && !report.image.is_empty(), ..HostFacts::default() };
    let (explained, _) = mode(now, &host);
    let reported = |mode: Mode| report.mode == mode.to_string() && explained != mode;
    if reported(Mode::Unmanaged) {
        host.local_flag = Some(report.reason.clone());
    } else if reported(Mode::Yielded) {
        host.foreign_process = Some(report.reason.clone());
    }
    host
}

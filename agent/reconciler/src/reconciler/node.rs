//! What the agent keeps on its own Node: the condition, the start-up taint and kproxy's labels.
//!
//! Each edit follows from the Node as it is watched, so one that is lost is made again, and none is made at rest.

use std::time::Duration;

use kproxy_gate::BootTime;
use kproxy_policy::names::{NOT_READY_TAINT, READY_CONDITION};
use kproxy_proto::{Problem, Status};

use super::Reconciler;
use crate::{
    attempt::Attempt,
    cluster::Condition,
    effect::{Effect, NodeEdit, Task},
    journal::{Entry, Kind},
    spec::Desired,
};

/// Of a restart, and of a switch. The rules stand meanwhile, and whatever acts on the condition should not.
const GRACE: Duration = Duration::from_secs(10);
const GRACE_IN_TRIAL: Duration = Duration::from_secs(60);
/// In a crash loop the reason changes with every start.
const BETWEEN_REASONS: Duration = Duration::from_secs(30);
const LONGEST_MESSAGE: usize = 1024;

#[derive(Default)]
pub(super) struct NodeEdits {
    /// One for each kind of edit, so that none waits for another.
    attempts: [Option<Attempt<NodeEdit, Result<(), String>>>; 4],
    /// Of an edit that has failed more than once.
    error: Option<String>,
    unhealthy_since: Option<BootTime>,
    condition_written: BootTime,
}

impl NodeEdits {
    pub fn due_times(&self) -> impl Iterator<Item = BootTime> {
        let retries = self.attempts.iter().flatten().map(|attempt| attempt.retry.until);
        retries.chain(self.unhealthy_since.map(|since| since + GRACE))
    }
}

impl Reconciler {
    pub(super) fn node_problems(&self) -> impl Iterator<Item = Problem> {
        let node = &self.config.node;
        let taint = self.cluster.as_ref().and_then(|cluster| cluster.snapshot.node.taint);
        let tainted = taint.filter(|_| self.service_probe.passed() == Some(false)).map(|_| Problem {
            kind: "StillTainted".into(),
            message: format!(
                "the taint {NOT_READY_TAINT} stays, as no connection to the `kubernetes` Service gets through"
            ),
            remedy: "it is lifted as soon as one does; if this lasts, look at whatever serves the node's Services"
                .into(),
        });
        let failed = self.node_edits.error.as_ref().map(|cause| Problem {
            kind: "NodeNotUpdated".into(),
            message: format!("the Node's condition {READY_CONDITION}, taint or label cannot be written: {cause}"),
            remedy: format!(
                "it is tried again by itself; `kproxyctl doctor --node {node}` checks the agent's permissions"
            ),
        });
        tainted.into_iter().chain(failed)
    }

    pub(super) fn tend_node(&mut self, status: &Status) {
        let now = self.observed.now;
        let is_known = self.observed.link.up_since().is_some() && self.spec.desired != Desired::Unknown;
        let edits = &mut self.node_edits;
        edits.unhealthy_since = (is_known && !status.healthy).then(|| edits.unhealthy_since.unwrap_or(now));
        let Some(cluster) = self.cluster.as_ref().filter(|_| is_known) else { return };
        let (taint, label) = (cluster.snapshot.node.taint.filter(|_| status.healthy), self.label_to_set(cluster));
        let condition = self.condition_to_write(status, cluster.snapshot.node.condition.as_ref());
        let awaits_provider = matches!(self.spec.desired, Desired::Yielded { .. }) && self.adopts_itself(cluster);
        self.probe_service(taint.is_some() || awaits_provider);
        let taint = taint.filter(|_| self.service_probe.passed() == Some(true));

        let slots = self.slots_label_to_set().map(NodeEdit::Slots);
        let wanted = [label.map(NodeEdit::Adopted), slots, taint.map(NodeEdit::LiftTaint), condition];
        let edits = &mut self.node_edits;
        edits.error.take_if(|_| wanted.iter().all(Option::is_none));
        for (slot, wanted) in edits.attempts.iter_mut().zip(wanted) {
            slot.take_if(|attempt| !attempt.running && wanted.as_ref() != Some(&attempt.subject));
            if let Some(edit) = wanted.filter(|_| slot.as_ref().is_none_or(|attempt| attempt.may_retry(now))) {
                Attempt::start(slot, edit.clone());
                self.effects.push(Effect::Start(Task::EditNode(edit)));
            }
        }
    }

    fn condition_to_write(&self, status: &Status, shown: Option<&Condition>) -> Option<NodeEdit> {
        let (now, edits) = (self.observed.now, &self.node_edits);
        // While all is well it names no revision, so that a change costs no write.
        let (reason, message) = match status.problems.first() {
            _ if status.healthy => (status.mode().name(), &self.journal.last_status.reason),
            problem => (problem.map_or("KubeProxyUnhealthy", |problem| problem.kind.as_str()), &status.reason),
        };
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].into();
        let condition = Condition { healthy: Some(status.healthy), reason: reason.into(), message };

        let grace = if self.observed.trial().is_some() { GRACE_IN_TRIAL } else { GRACE };
        let was_healthy = shown.and_then(|shown| shown.healthy);
        let can_wait = match (edits.unhealthy_since, was_healthy) {
            (Some(since), Some(true)) => now.since(since) < grace,
            (Some(_), Some(false)) => now.since(edits.condition_written) < BETWEEN_REASONS,
            _ => false,
        };
        let is_transition = was_healthy != condition.healthy;
        (shown != Some(&condition) && !can_wait).then_some(NodeEdit::Condition { condition, is_transition })
    }

    pub(super) fn node_edited(&mut self, edit: &NodeEdit, outcome: Result<(), String>) {
        let (now, edits) = (self.observed.now, &mut self.node_edits);
        let mut slots = edits.attempts.iter_mut();
        let Some(slot) = slots.find(|slot| slot.as_ref().is_some_and(|it| it.subject == *edit)) else { return };
        let earlier = slot.as_ref().and_then(|attempt| attempt.outcome.clone());
        Attempt::end(slot, edit, outcome.clone(), now);
        let (kind, message) = match (outcome, earlier, edit) {
            (Err(cause), Some(Err(_)), _) => return edits.error = Some(cause),
            (Err(_), ..) | (_, Some(Ok(())), _) | (.., NodeEdit::Slots(_)) => return,
            (.., NodeEdit::Condition { .. }) => return edits.condition_written = now,
            (.., NodeEdit::LiftTaint(_)) => {
                (Kind::TaintLifted, format!("Services work here, so the taint {NOT_READY_TAINT} was lifted"))
            }
            (.., NodeEdit::Adopted(true)) => {
                (Kind::Adopting, "the node joined after `kproxyctl adopt ALL`, so kproxy takes it over".into())
            }
            (.., NodeEdit::Adopted(false)) => {
                (Kind::AdoptionFailed, "kproxy's kube-proxy did not work here, so the provider's is called back".into())
            }
        };
        self.note(Entry::new(kind, message, None));
    }
}

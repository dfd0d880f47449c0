//! What must always hold on a node, judged from the model's own facts and never from the agent's view of them.

use std::time::Duration;

use kproxy_gate::{Check, Job, PodId, Record, Verdict};

use super::{model::Behaviour, node::SimNode};

/// Far longer than the latest that a gate wakes in a schedule.
const GATES_GO_BACK_WITHIN: Duration = Duration::from_secs(30);

impl SimNode {
    pub(super) fn require(&mut self, holds: bool, invariant: &str) {
        if !holds {
            self.violations.push(format!("at {} ms: {invariant}", self.now.time.0));
        }
    }

    pub(super) fn check_running(&mut self) {
        let writers = self.gates.values().filter(|gate| gate.holds_lock()).count();
        self.require(writers <= 1, "never two of our kube-proxies at once");
        self.require(
            !self.kernel.had_gap,
            "a rehearsed change of mode, and the way back, never leave a node without rules",
        );

        let overstays = self.record.as_ref().is_some_and(|Record { settled, trial, .. }| {
            let lapsed = trial.as_ref().filter(|trial| trial.boot != self.now.boot || self.now.time >= trial.deadline);
            settled.as_ref().is_some_and(|fallback| self.gates.contains_key(fallback))
                && lapsed.and_then(|trial| self.gates.get(&trial.pod)).is_some_and(|gate| gate.runs(Job::Serve))
        });
        self.overstaying_since = overstays.then(|| self.overstaying_since.unwrap_or(self.now.time));
        let is_timely = self.overstaying_since.is_none_or(|since| self.now.time.since(since) < GATES_GO_BACK_WITHIN);
        self.require(is_timely, "a trial with no verdict ends on the fallback");
    }

    pub(super) fn check_record(&mut self, new: &Record) {
        let old = self.record.clone().unwrap_or_default();
        let incumbent_works = old.settled.as_ref().and_then(|pod| self.gates.get(pod)).is_some_and(|gate| gate.works());
        if let (None, Some(trial), true) = (&old.trial, &new.trial, incumbent_works) {
            let is_checked =
                self.gates.get(&trial.pod).is_some_and(|it| matches!(it.report.check, Check::Passed { .. }));
            let is_excused = trial.in_place && self.full;
            self.require(
                is_checked || is_excused,
                "a working kube-proxy stops only for one that is parked and checked",
            );
            let gate = self.gates.get(&trial.pod);
            let fails_rehearsal = gate.is_some_and(|gate| {
                let verdict = gate.report.rehearsed.as_ref().map(|rehearsed| &rehearsed.verdict);
                matches!(verdict, Some(Verdict::Passed { .. } | Verdict::Failed { .. }))
                    && matches!(
                        Behaviour::of(&gate.revision),
                        Behaviour::Crashes | Behaviour::NeverSyncs | Behaviour::FailsWrites
                    )
            });
            self.require(!fails_rehearsal, "what a rehearsal can show never stops a working kube-proxy");
        }
    }

    pub(super) fn check_confirmation(&mut self, pod: &PodId) {
        let revision = self.folders.get(pod).and_then(|folder| Some(&folder.target.as_ref()?.revision));
        let journals = self.journal.iter().flatten();
        // Only what worked before the switch is known to be meant to.
        let had_no_traffic = !journals.into_iter().any(|journal| journal.service_worked);
        let may_pass = |it: Behaviour| it.passes_trial() || it == Behaviour::DropsTraffic && had_no_traffic;
        self.require(revision.is_none_or(|it| may_pass(Behaviour::of(it))), "only what works is confirmed");
    }

    pub(super) fn check_discard(&mut self, pod: &PodId) {
        let is_named = self.record.as_ref().is_some_and(|Record { settled, trial, .. }| {
            settled.as_ref() == Some(pod) || trial.as_ref().is_some_and(|trial| trial.pod == *pod)
        });
        self.require(!is_named, "a pod that the record names is never removed");
    }

    pub(super) fn check_capacity(&mut self) {
        let static_pods = self.manifests.len() - self.slots.len();
        self.require(!self.full || static_pods + self.slots.len().min(1) <= 1, "no user's pod is evicted");
    }
}

//! The next safe step. Nothing here reads a clock or touches anything.

mod change;
mod debug;
mod evidence;
mod first_start;
mod heal;
mod launcher;
mod probation;
mod proxy_mode;
mod rehearsal;
mod stand_down;
mod target;
mod trial;

use std::{sync::LazyLock, time::Duration};

use kproxy_gate::{BootTime, PodId, Record, Rehearsal, Trial};

pub use self::target::Course;
use crate::{
    effect::Pull,
    files::{Integrity, Pod},
    journal::Journal,
    observed::Observed,
    proof::{Health, NextSync},
    reason::Reason,
    spec::{Desired, Spec},
    target::Target,
};

/// Long enough to wait for a sync after it.
const PROBE_LASTS: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Replace a lost record.
    Rebuild(Record),
    /// Describe again a pod whose description is lost.
    Recover(PodId, Target),
    Stage(Target),
    Restore(PodId),
    Launch(PodId),
    Withdraw(PodId),
    /// On a full node: one manifest goes and the other comes, with nothing in between.
    Swap {
        out: PodId,
        into: PodId,
    },
    Discard(PodId),
    /// Discard a pod that the kubelet does not start, and try again later.
    GiveUp(PodId),
    Rehearse(Box<Rehearsal>),
    Begin(Trial),
    Confirm(PodId),
    /// Remember that the pod's target is bad. Going back follows from that.
    Reject {
        pod: PodId,
        cause: String,
        trial: bool,
    },
    /// Close the trial. `interruption` is why, if neither a rejection nor a newer target explains it.
    Close {
        interruption: Option<String>,
    },
    /// Drop a closed trial from the record.
    Settle,
    Stop {
        cleanup: bool,
    },
    EndCleanup,
    EndSweep,
    /// Restart a kube-proxy that will not recover by itself.
    Heal(Health),
    /// Go back from a revision that has failed on probation.
    Revert {
        to: Target,
        cause: String,
    },
    /// Give up the debug override, for this cause. Going back follows from that.
    EndDebug(String),
    /// Go back from a debug pod to this one, which has had its trial.
    Return(PodId),
    /// Restart kube-proxy for an operator.
    Restart,
    Pull(Pull),
    Count(PodId),
    Probe,
    ReadFleet,
    AwaitSync,
    Wait(Reason),
}

/// All that a decision depends on.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    spec: &'a Spec,
    journal: &'a Journal,
    observed: &'a Observed,
    record: &'a Record,
    now: BootTime,
}

/// What runs goes on running, unless it was on trial and its fallback is still there.
fn rebuilt_record(observed: &Observed) -> Record {
    let runs = |pod: &Pod| pod.gate.as_ref().is_some_and(|gate| gate.running_since.is_some());
    let candidates =
        observed.files.pods.iter().filter(|(_, pod)| runs(pod) || pod.confirmed && !observed.foreign_runs());
    let best = candidates.max_by_key(|(id, pod)| (pod.gate.is_some(), pod.confirmed, runs(pod), id.serial()));
    Record { settled: best.map(|(id, _)| id.clone()), ..Record::default() }
}

impl<'a> Inputs<'a> {
    pub fn new(spec: &'a Spec, journal: &'a Journal, observed: &'a Observed) -> Self {
        static EMPTY: LazyLock<Record> = LazyLock::new(Record::default);
        Self { spec, journal, observed, record: observed.files.record.as_ref().unwrap_or(&EMPTY), now: observed.now }
    }

    pub fn next_step(self) -> Step {
        let files = &self.observed.files;
        if files.record.is_none() && !files.pods.is_empty() {
            return Step::Rebuild(rebuilt_record(self.observed));
        }
        if self.record.settled.as_ref().is_some_and(|pod| !files.pods.contains_key(pod)) {
            return Step::Rebuild(Record { settled: None, ..self.record.clone() });
        }
        if let Some(trial) = &self.record.trial {
            return self.judge(trial);
        }
        if let Some(pod) = &self.record.cleanup {
            return self.await_cleanup(pod);
        }
        if let Some(step) = self.watch_debug() {
            return step;
        }
        match &self.spec.desired {
            Desired::Unknown => Step::Wait(Reason::Unknown),
            Desired::Unmanaged => self.unmanaged(),
            Desired::Disabled => self.disable(),
            Desired::Yielded { .. } => self.stand_aside(),
            Desired::Managed(_) | Desired::Invalid { .. } => self.unless_debug_is_stuck(self.keep_running()),
        }
    }

    fn keep_running(self) -> Step {
        let target = self.target();
        let Some((id, pod)) = self.observed.settled() else {
            let start =
                || target.map_or_else(|| self.tidy_then(Reason::NothingToRun), |target| self.change_to(&target));
            return self.consult_fleet().unwrap_or_else(start);
        };
        if let Some(step) = self.heal(id, pod, target.as_ref()).or_else(|| self.consult_fleet()) {
            return step;
        }
        if let Some(step) = self.end_sweep() {
            return step;
        }
        let is_dead = self.observed.will_not_start(id) || self.observed.will_not_restart(id);
        let drifted = pod.files == Integrity::Edited || is_dead || self.must_move(pod);
        match (&pod.target, &target) {
            // A repair needs no turn, so it comes before a change that may have to wait for one.
            (Some(own), _) if drifted && pod.confirmed && !self.is_ruled_out(own) => self.change_to(own),
            (Some(own), Some(target)) if target.is_met_by(own) && !drifted => {
                self.tidy_then(self.at_rest(id, pod, own))
            }
            (_, Some(target)) => self.change_to(target),
            (_, None) => self.tidy_then(Reason::Settled),
        }
    }

    fn at_rest(self, id: &PodId, pod: &Pod, own: &Target) -> Reason {
        match self.rejection(own) {
            Some(rejection) if !pod.confirmed => rejection.into(),
            _ if !pod.confirmed => self.unproven(id),
            _ => self.sweeping().or(self.held()).unwrap_or(Reason::Settled),
        }
    }

    fn unproven(self, pod: &PodId) -> Reason {
        let synced = self.observed.proof_of(pod).is_some_and(|proof| proof.first_sync.is_some());
        if synced { Reason::Soaking } else { Reason::Switching }
    }

    /// The pods that the record does not name, and that no debug override will go back to.
    fn spare_pods(self) -> impl Iterator<Item = (&'a PodId, &'a Pod)> {
        let needed = [self.record.settled.as_ref(), self.observed.before_debug().map(|(id, _)| id)];
        self.observed.files.pods.iter().filter(move |(id, _)| !needed.contains(&Some(*id)))
    }

    fn tidy_then(self, reason: Reason) -> Step {
        self.spare_pods().next().map_or(Step::Wait(reason), |(id, _)| Step::Discard(id.clone()))
    }

    /// `step`, once the API server is known to answer right now.
    fn if_api_answers(self, step: Step, meanwhile: Reason) -> Step {
        if self.observed.link.up_since().is_none() {
            Step::Wait(Reason::ApiServerDown)
        } else if self.observed.api_just_answered() {
            step
        } else {
            self.probe(meanwhile)
        }
    }

    fn probe(self, meanwhile: Reason) -> Step {
        if self.observed.probes.next_at().is_some_and(|at| self.now >= at) {
            Step::Probe
        } else {
            Step::Wait(meanwhile)
        }
    }

    /// `step`, once a new kube-proxy is known to get what it needs: the API server, and a token that it accepts.
    pub fn if_able_to_sync(self, step: Step, meanwhile: Reason) -> Step {
        let probes = &self.observed.probes;
        match self.observed.token_since {
            _ if self.observed.link.up_since().is_none() => Step::Wait(Reason::ApiServerDown),
            None => Step::Wait(Reason::NoToken),
            Some(since) if probes.accepted_since(since).is_some() && self.now.since(probes.ended_at) < PROBE_LASTS => {
                step
            }
            Some(_) => self.probe(meanwhile),
        }
    }

    /// `step`, which stops kube-proxy, once that is safe and costs least.
    pub fn when_safe_to_stop(self, step: Step, meanwhile: Reason) -> Step {
        let step = match self.observed.next_sync() {
            NextSync::Unasked => Step::AwaitSync,
            NextSync::Awaited => Step::Wait(meanwhile.clone()),
            NextSync::Ended(_) => step,
        };
        self.if_able_to_sync(step, meanwhile)
    }

    /// Why a working kube-proxy may not be stopped for `key` yet, if it may not.
    fn awaited_turn(self, key: &str, in_place: bool) -> Option<Reason> {
        let paused = self.spec.rollout.paused;
        let has_turn = !paused && self.spec.grant.turn.as_deref() == Some(key);
        (self.observed.has_working_proxy() && !has_turn).then_some(Reason::Turn { in_place, paused })
    }
}

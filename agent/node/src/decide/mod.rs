//! The next safe step. Nothing here reads a clock or touches anything.

mod change;
mod heal;
mod stand_down;
mod trial;

use kproxy_gate::{BootTime, PodId, Record, Trial};

use crate::{Files, Goal, Health, Journal, Observed, Pod, Reason, ScrapeOrder, Target, Want};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Replace a lost record.
    Rebuild(Record),
    /// Describe again a pod whose description is lost.
    Recover(PodId, Target),
    Stage(Target),
    Restore(PodId),
    Publish(PodId),
    Withdraw(PodId),
    /// On a full node: one manifest goes and the other comes, with nothing in between.
    Swap {
        out: PodId,
        into: PodId,
    },
    Discard(PodId),
    /// Discard a pod that the kubelet does not start, and try again later.
    GiveUp(PodId),
    Begin(Trial),
    Confirm(PodId),
    /// Remember that the pod's target is bad. Going back follows from that.
    Reject {
        pod: PodId,
        cause: String,
        trial: bool,
    },
    /// Close the trial. `setback` is why, if neither a rejection nor a newer target explains it.
    Close {
        setback: Option<String>,
    },
    /// Drop a closed trial from the record.
    Settle,
    Stop {
        cleanup: bool,
    },
    EndCleanup,
    /// Restart a kube-proxy that will not recover by itself.
    Heal(Health),
    Ask(Errand),
    Wait(Reason),
}

/// Slow work, whose outcome comes back later.
#[derive(Clone, Debug, PartialEq)]
pub enum Errand {
    Pull {
        image: String,
        secrets: Vec<String>,
    },
    CountRoom(PodId),
    /// Find out whether the API server answers.
    Probe,
    /// Wait for a good moment to stop this process.
    AwaitLull(ScrapeOrder),
}

/// The inputs of one decision.
#[derive(Clone, Copy)]
struct Case<'a> {
    want: &'a Want,
    journal: &'a Journal,
    seen: &'a Observed,
    record: &'a Record,
    now: BootTime,
}

pub fn next_step(want: &Want, journal: &Journal, seen: &Observed) -> Step {
    let empty = Record::default();
    let record = match &seen.survey.record {
        Some(record) => record,
        None if seen.survey.pods.is_empty() => &empty,
        None => return Step::Rebuild(rebuilt_record(seen)),
    };
    let case = Case { want, journal, seen, record, now: seen.now() };
    if record.settled.as_ref().is_some_and(|pod| !seen.survey.pods.contains_key(pod)) {
        return Step::Rebuild(Record { settled: None, ..record.clone() });
    }
    if let Some(trial) = &record.trial {
        return case.judge(trial);
    }
    if let Some(pod) = &record.cleanup {
        return case.await_cleanup(pod);
    }
    match &want.goal {
        Goal::Unknown => Step::Wait(Reason::Unknown),
        Goal::HandsOff => case.hands_off(),
        Goal::Disable => case.disable(),
        Goal::Yield { prepare } => case.stand_aside(prepare.as_ref()),
        Goal::Run(_) | Goal::Keep { .. } => case.keep_running(),
    }
}

/// What runs goes on running, unless it was on trial and its fallback is still there.
fn rebuilt_record(seen: &Observed) -> Record {
    let runs = |pod: &Pod| pod.gate.as_ref().is_some_and(|gate| gate.running_since.is_some());
    let candidates =
        seen.survey.pods.iter().filter(|(_, pod)| runs(pod) || pod.confirmed && !seen.outside.foreign_runs);
    let best = candidates.max_by_key(|(id, pod)| (pod.gate.is_some(), pod.confirmed, runs(pod), id.serial()));
    Record { settled: best.map(|(id, _)| id.clone()), ..Record::default() }
}

impl Want {
    /// What a managed node is heading for.
    pub fn aim<'a>(&'a self, journal: &'a Journal, seen: &'a Observed) -> Option<&'a Target> {
        let rolled_back = journal.rollback.as_ref().map(|rollback| &rollback.to);
        match (&self.goal, seen.settled()) {
            (Goal::Unknown | Goal::HandsOff | Goal::Disable, _) => None,
            (Goal::Yield { prepare }, _) => prepare.as_ref(),
            (Goal::Run(target), _) => rolled_back.or(Some(target)),
            (Goal::Keep { otherwise }, None) => rolled_back.or(otherwise.as_ref()),
            // A first revision that never worked is nothing to keep.
            (Goal::Keep { otherwise: Some(target) }, Some((_, pod))) if !pod.confirmed && !seen.has_working_proxy() => {
                Some(target)
            }
            (Goal::Keep { .. }, Some((_, pod))) => rolled_back.or(pod.target.as_ref()),
        }
    }
}

impl<'a> Case<'a> {
    fn keep_running(self) -> Step {
        let aim = self.want.aim(self.journal, self.seen);
        let Some((id, pod)) = self.seen.settled() else {
            return aim.map_or_else(|| self.tidy_then(Reason::NothingToRun), |aim| self.change_to(aim));
        };
        if let Some(step) = self.heal(id, pod, aim) {
            return step;
        }
        let spoilt = pod.files == Files::Edited || self.seen.will_not_start(id);
        match (&pod.target, aim) {
            // A repair needs no turn, so it comes before a change that may have to wait for one.
            (Some(own), _) if spoilt && pod.confirmed && self.journal.rejection(own).is_none() => self.change_to(own),
            (Some(own), Some(aim)) if aim.is_met_by(own) && !spoilt => self.tidy_then(self.at_rest(id, pod, own)),
            (_, Some(aim)) => self.change_to(aim),
            (_, None) => self.tidy_then(Reason::Settled),
        }
    }

    fn at_rest(self, id: &PodId, pod: &Pod, own: &Target) -> Reason {
        match self.journal.rejection(own) {
            Some(rejection) if !pod.confirmed => rejection.into(),
            _ if !pod.confirmed => self.unproven(id),
            _ if self.journal.rollback.is_some() => Reason::RolledBack,
            _ => Reason::Settled,
        }
    }

    fn unproven(self, pod: &PodId) -> Reason {
        let synced = self.seen.proof_of(pod).is_some_and(|proof| proof.first_sync.is_some());
        if synced { Reason::Soaking } else { Reason::Switching }
    }

    /// The pods that the record does not name.
    fn spare_pods(self) -> impl Iterator<Item = (&'a PodId, &'a Pod)> {
        self.seen.survey.pods.iter().filter(move |(id, _)| self.record.settled.as_ref() != Some(id))
    }

    fn tidy_then(self, reason: Reason) -> Step {
        self.spare_pods().next().map_or(Step::Wait(reason), |(id, _)| Step::Discard(id.clone()))
    }

    /// `step`, once the API server is known to answer right now.
    fn if_api_answers(self, step: Step, meanwhile: Reason) -> Step {
        if self.seen.outside.api_up_since.is_none() {
            Step::Wait(Reason::ApiServerDown)
        } else if self.seen.api_just_answered() {
            step
        } else if self.seen.probing {
            Step::Wait(meanwhile)
        } else {
            Step::Ask(Errand::Probe)
        }
    }

    /// Why a working kube-proxy may not be stopped for `key` yet, if it may not.
    fn awaited_turn(self, key: &str, in_place: bool) -> Option<Reason> {
        let paused = self.want.rollout.paused;
        let has_turn = !paused && self.want.turn.as_deref() == Some(key);
        (self.seen.has_working_proxy() && !has_turn).then_some(Reason::Turn { in_place, paused })
    }
}

impl From<&crate::journal::Rejection> for Reason {
    fn from(rejection: &crate::journal::Rejection) -> Self {
        Self::Rejected { cause: rejection.cause.clone(), trial: rejection.trial }
    }
}

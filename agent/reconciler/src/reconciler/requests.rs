//! Operators' actions, from their arrival to the outcome that they wait for. A refusal gives the cause, then the remedy.

use std::mem;

use kproxy_fleet::revision_of;
use kproxy_policy::Mode;

use super::{Awaited, Purpose, Reconciler};
use crate::{
    cluster::Link,
    decide::Step,
    effect::{Effect, Failure, Write},
    event::{Action, Event, Request},
    journal::{Entry, Kind},
    local_flag::LocalFlag,
    reason::Reason,
    spec::Desired,
    target::Target,
};

const MOST_WAITING: usize = 256;

/// How a request begins.
enum Begin {
    NotYet,
    Write(Vec<Write>),
    Await(Awaited),
}

impl Reconciler {
    pub(super) fn queue(&mut self, request: Request) {
        if self.queued.len() + self.begun.len() < MOST_WAITING {
            let rehearsal = self.observed.files.record.as_ref().and_then(|record| record.rehearsal.as_ref());
            let rehearsed = rehearsal.filter(|_| self.reason == Reason::Rehearsing).map(|order| &order.pod);
            let tried = self.observed.trial().map(|trial| &trial.pod).or(rehearsed).map(|pod| pod.revision().into());
            self.queued.push_back((request, tried));
        } else {
            let refusal = Failure::Refused("too many actions are waiting; try again later".into());
            self.effects.push(Effect::Reply(request.id, Err(refusal)));
        }
    }

    /// Once kproxy has been removed from the node.
    pub(super) fn refuse(&mut self, event: Event) -> Vec<Effect> {
        let requests = self.queued.drain(..).map(|(request, _)| request);
        let requests = requests.chain(if let Event::Request(request) = event { Some(request) } else { None });
        let cause = "kproxy has been removed from this node; delete the agent's pod to start afresh";
        let outcome = |action| if action == Action::Purge { Ok(()) } else { Err(Failure::Refused(cause.into())) };
        requests.map(|request| Effect::Reply(request.id, outcome(request.action))).collect()
    }

    /// Begins the first request that can be begun, and says whether there was one.
    pub(super) fn begin_request(&mut self) -> bool {
        for index in 0..self.queued.len() {
            let (request, tried) = self.queued[index].clone();
            match self.begin(&request, tried) {
                Ok(Begin::NotYet) => continue,
                Ok(Begin::Write(writes)) => self.write(writes, Purpose::Request(request)),
                Ok(Begin::Await(awaited)) => self.begun.push((request.id, awaited)),
                Err(cause) => self.begun.push((request.id, Awaited::Nothing(Err(Failure::Refused(cause))))),
            }
            self.queued.remove(index);
            return true;
        }
        false
    }

    fn begin(&mut self, Request { action, caller, .. }: &Request, tried: Option<String>) -> Result<Begin, String> {
        Ok(match action {
            Action::Restart { force } => {
                if let Some((_, under_way)) = self.begun.iter().find(|(_, it)| matches!(it, Awaited::Restart { .. })) {
                    return Ok(Begin::Await(under_way.clone()));
                }
                let step = self.inputs().when_safe_to_stop(Step::Restart, Reason::Switching);
                match self.may_disturb(step)? {
                    None => Begin::NotYet,
                    Some(Err(cause)) if !force => return Err(format!("{cause}; use --force to restart all the same")),
                    Some(_) => Begin::Write(self.begin_step(&Step::Restart)),
                }
            }
            Action::Rollback if self.inputs().is_debugging() => {
                Err("the node runs a debug override; end that first, with `kproxyctl debug --end`")?
            }
            Action::Debug { documents, duration } => {
                match self.may_disturb(self.inputs().if_able_to_sync(Step::Restart, Reason::Switching))? {
                    None => Begin::NotYet,
                    Some(Err(cause)) => return Err(format!("{cause}; try again when that is put right")),
                    Some(Ok(())) => self.begin_debug(documents, *duration, caller)?.map_or(Begin::NotYet, Begin::Await),
                }
            }
            Action::EndDebug => {
                self.end_debug("that was asked for", caller);
                let awaited = self.inputs().is_debugging().then_some(Awaited::EndOfDebug { asked: self.observed.now });
                Begin::Await(awaited.unwrap_or(Awaited::Nothing(Ok(()))))
            }
            Action::Rollback => {
                match self.may_disturb(self.inputs().if_able_to_sync(Step::Restart, Reason::Switching))? {
                    None => Begin::NotYet,
                    Some(Err(cause)) => return Err(format!("{cause}; try again when that is put right")),
                    Some(Ok(())) => Begin::Await(Awaited::Revision(self.roll_back(tried, caller)?)),
                }
            }
            Action::Retry if self.retry_here(caller) => Begin::Await(Awaited::Nothing(Ok(()))),
            Action::Retry => {
                Err("nothing is rejected, rolled back or waiting to be tried again here; see `kproxyctl status`")?
            }
            Action::Unmanage { reason, duration } => {
                let flag = LocalFlag::new(reason.clone(), *duration, caller.clone(), self.wall);
                Begin::Write(vec![Write::LocalFlag(Some(flag))])
            }
            Action::Manage => Begin::Write(vec![Write::LocalFlag(None)]),
            Action::Purge => {
                if self.observed.serving().is_some() {
                    return Err("kproxy's kube-proxy still serves this node; run `kproxyctl release` first".into());
                }
                let pods: Vec<_> = self.observed.files.pods.keys().cloned().collect();
                Begin::Write(pods.into_iter().flat_map(|pod| self.discard(pod)).chain([Write::Purge]).collect())
            }
        })
    }

    /// Whether a new kube-proxy could sync, given the `step` that leads to a restart. `None` until that is known and no
    /// trial is under way. An error if this is no node to restart kube-proxy on.
    fn may_disturb(&mut self, step: Step) -> Result<Option<Result<(), String>>, String> {
        let last = &self.journal.last_status;
        let cannot_sync =
            |cause| format!("the API server cannot be read ({cause}), so a new kube-proxy could not sync");
        match (last.mode, &self.observed.link) {
            (Some(Mode::Unmanaged), _) => Err(format!(
                "the node is Unmanaged: {}; lift that first, with `kproxyctl manage` or `kproxyctl override delete`",
                last.reason
            )),
            (Some(mode @ (Mode::Yielded | Mode::Disabled)), _) => {
                Err(format!("the node is {mode}, so kproxy runs no kube-proxy here: {}", last.reason))
            }
            _ if self.observed.trial().is_some() => Ok(None),
            _ if self.observed.settled().is_none() => {
                Err("kproxy has started no kube-proxy here yet; `kproxyctl status` says why".into())
            }
            (_, Link::Down { cause }) => Ok(Some(Err(cannot_sync(cause)))),
            _ if let (Step::Wait(Reason::NoToken), Some(cause)) = (&step, self.credentials.trouble()) => {
                Ok(Some(Err(format!("a new kube-proxy would have no token: {cause}"))))
            }
            _ if step == Step::Restart => Ok(Some(Ok(()))),
            _ => {
                self.begin_step(&step);
                Ok(None)
            }
        }
    }

    /// Goes back from what the operator saw: the revision on trial or in rehearsal when they asked, if there was one.
    fn roll_back(&mut self, tried: Option<String>, caller: &str) -> Result<String, String> {
        let from = tried.or_else(|| Some(self.observed.settled()?.0.revision().into())).unwrap_or_default();
        let to = self.journal.before(&from).cloned();
        let to = to.ok_or("this node has confirmed no earlier revision; change the overrides instead")?;
        let revision = to.revision.id.clone();
        self.note_action(Kind::RolledBack, format!("a rollback to {revision} was asked for"), Some(&to), caller);
        self.journal.forgive(&revision);
        self.journal.rollback = Some(self.journal.rollback_to(to)).filter(|it| it.instead_of != revision);
        Ok(revision)
    }

    /// A failed trial has halted its revision here too, so this takes no turn.
    fn retry_here(&mut self, caller: &str) -> bool {
        let is_halted = matches!(self.inputs().held(), Some(Reason::Halted(_) | Reason::Rejected { trial: true, .. }));
        if let (Desired::Managed(desired), true) = (&self.spec.desired, is_halted) {
            self.observed.forced = Some(desired.key());
        }
        let was_rolled_back = self.journal.rollback.take().is_some();
        if was_rolled_back {
            self.note_action(Kind::Retried, "the rollback was ended".into(), None, caller);
        }
        self.forget_failures(caller) || is_halted || was_rolled_back
    }

    /// `false` if there were none.
    pub(super) fn forget_failures(&mut self, caller: &str) -> bool {
        self.forget_fleet_record();
        let failed_pull = self.observed.pull.take_if(|pull| matches!(pull.outcome, Some(Err(_))));
        let was_rejected = !mem::take(&mut self.journal.rejections).is_empty();
        let had_failed = self.observed.interruption.take().is_some() || failed_pull.is_some() || was_rejected;
        if had_failed {
            self.note_action(Kind::Retried, "what failed here earlier is tried again".into(), None, caller);
        }
        had_failed
    }

    pub(super) fn request_written(&mut self, Request { id, action, caller }: Request, written: Result<(), String>) {
        let mut awaited = Awaited::Nothing(Ok(()));
        match (action, written) {
            (Action::Unmanage { .. } | Action::Manage, Err(cause)) => {
                let message = format!("{cause}; free some space, or use the Node annotation `kproxy/unmanaged`");
                awaited = Awaited::Nothing(Err(Failure::Failed(message)));
            }
            (_, Err(cause)) => {
                let message = format!("{cause}; free some space, or mount the disk writable");
                awaited = Awaited::Nothing(Err(Failure::Refused(message)));
            }
            (Action::Restart { .. }, Ok(())) => {
                let own = self.observed.settled().and_then(|(_, pod)| pod.target.clone());
                self.note_action(Kind::Restarted, "a restart was asked for".into(), own.as_ref(), &caller);
                // The gate may have been quicker than this news, but not than the reading that led to the write.
                awaited =
                    Awaited::Restart { asked: self.disk.read_at, forced: self.observed.link.up_since().is_none() };
            }
            (Action::Unmanage { reason, duration }, Ok(())) => {
                let flag = LocalFlag::new(reason, duration, String::new(), self.wall).describe();
                self.note_action(Kind::Unmanaged, format!("`kproxyctl unmanage` was run: {flag}"), None, &caller);
            }
            (Action::Manage, Ok(())) if self.observed.files.local_flag.is_some() => {
                self.note_action(Kind::Managed, "`kproxyctl manage` was run".into(), None, &caller);
            }
            (Action::Purge, Ok(())) => {
                self.has_left = true;
                self.effects.push(Effect::Leave);
            }
            (Action::Manage | Action::Rollback | Action::Retry | Action::Debug { .. } | Action::EndDebug, Ok(())) => {}
        }
        self.begun.push((id, awaited));
    }

    fn note_action(&mut self, kind: Kind, message: String, about: Option<&Target>, caller: &str) {
        self.note(Entry { caller: caller.into(), ..Entry::new(kind, message, about) });
    }

    pub(super) fn reply(&mut self) {
        if let Some(cause) = &self.disk.read_error {
            let failure = Failure::Refused(format!("{cause}; run `kproxyctl doctor`"));
            self.effects
                .extend(self.queued.drain(..).map(|(request, _)| Effect::Reply(request.id, Err(failure.clone()))));
        }
        for (id, awaited) in mem::take(&mut self.begun) {
            match self.outcome(&awaited) {
                Some(outcome) => self.effects.push(Effect::Reply(id, outcome)),
                None => self.begun.push((id, awaited)),
            }
        }
    }

    fn outcome(&self, awaited: &Awaited) -> Option<Result<(), Failure>> {
        let (observed, reason) = (&self.observed, &self.reason);
        let failed = |cause: String| Some(Err(Failure::Failed(format!("{cause}; see `kproxyctl status`"))));
        match awaited {
            Awaited::Nothing(outcome) => Some(outcome.clone()),
            Awaited::Restart { asked, forced } => {
                let fresh = observed.proof.as_ref().filter(|proof| proof.started >= *asked);
                let (patience, health) = (self.spec.rollout.trial_timeout, observed.health().describe());
                if fresh.is_some_and(|proof| *forced || proof.first_sync.is_some()) {
                    Some(Ok(()))
                } else if observed.now.since(*asked) > patience {
                    failed(format!("{}s after the restart, kube-proxy {health}", patience.as_secs()))
                } else {
                    None
                }
            }
            Awaited::Debug(revision) => Some(self.debug_outcome(revision)?.map_err(Failure::Failed)),
            Awaited::EndOfDebug { asked } => self.outcome_of_ending(*asked)?.map_or_else(failed, |()| Some(Ok(()))),
            Awaited::Revision(revision) => {
                let rejection = self.journal.rejections.iter().find(|it| revision_of(&it.target) == revision);
                if observed.trial().is_some() && self.disk.read_error.is_none() {
                    None
                } else if observed.confirmed().is_some_and(|own| own.revision.id == *revision) {
                    Some(Ok(()))
                } else if let Some(rejection) = rejection {
                    failed(format!("revision {revision} was rejected: {}", rejection.cause))
                } else if self.inputs().target().is_none_or(|target| target.revision.id != *revision) {
                    failed("the rollback was overtaken by another change".into())
                } else if reason.is_trouble() || *reason == Reason::ApiServerDown {
                    failed(format!("the rollback goes on in the background, but cannot end yet: {reason}"))
                } else {
                    None
                }
            }
        }
    }
}

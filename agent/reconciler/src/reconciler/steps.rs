//! What each step writes, and what is remembered of it. A crash may come between any two writes, so their order matters.

use std::time::Duration;

use kproxy_gate::{PodId, Record, Trial};

use super::Reconciler;
use crate::{
    attempt::{Attempt, Backoff},
    cluster::Link,
    decide::Step,
    effect::{Effect, LauncherKind, Task, Write},
    files::Pod,
    journal::{Entry, Kind, Rejection, Unrehearsed},
    observed::Interruption,
    proof::NextSync,
};

impl Reconciler {
    /// Returns the step's writes. One that has none is over.
    pub(super) fn begin_step(&mut self, step: &Step) -> Vec<Write> {
        let record = self.observed.files.record.clone().unwrap_or_default();
        let only = |record| vec![Write::Record(record)];
        let launch = |pod: PodId| Write::Launch(pod.clone(), self.inputs().launcher_of(&pod));
        match step.clone() {
            Step::Rebuild(rebuilt) => only(rebuilt),
            Step::Recover(pod, target) => vec![Write::Stage(pod, target)],
            Step::Stage(target) => {
                let last = self.observed.files.pods.keys().map(PodId::serial).fold(self.journal.serial, u64::max);
                self.journal.serial = last.wrapping_add(1);
                let pod = PodId::new(&target.revision.id, self.journal.serial);
                // So that a missing record always means a lost one.
                let first_record = self.observed.files.record.is_none().then_some(Write::Record(record));
                let journal = Write::Journal(self.journal.clone().into());
                [journal].into_iter().chain(first_record).chain([Write::Stage(pod, target)]).collect()
            }
            Step::Restore(pod) => vec![Write::Restore(pod)],
            Step::Launch(pod) => vec![launch(pod)],
            Step::Withdraw(pod) => vec![Write::Withdraw(pod)],
            Step::Swap { out, into } => vec![Write::Withdraw(out), launch(into)],
            Step::Discard(pod) | Step::GiveUp(pod) => self.discard(pod),
            Step::Rehearse(order) => only(Record { rehearsal: Some(order), ..record }),
            Step::Begin(trial) => {
                // A journal that was rebuilt has yet to learn what a rollback would return to.
                if let Some(old) = self.observed.confirmed().filter(|_| self.journal.confirmed.is_empty()).cloned() {
                    self.edit_journal().confirm(&old);
                }
                let service_worked = self.observed.probes.last().is_some_and(|probe| probe.service);
                if service_worked != self.journal.service_worked && record.trial.is_none() {
                    self.edit_journal().service_worked = service_worked;
                }
                only(Record { trial: Some(trial), rehearsal: None, ..record })
            }
            // The mark comes last: a settled pod without it is confirmed again.
            Step::Confirm(pod) => {
                if let Some(target) = self.observed.target_of(&pod).filter(|it| !it.is_debug).cloned() {
                    self.confirm(&target);
                }
                vec![
                    Write::Record(Record {
                        settled: Some(pod.clone()),
                        trial: None,
                        sweep: self.inputs().sweep_for(&pod),
                        ..record
                    }),
                    Write::MarkConfirmed(pod),
                ]
            }
            Step::Close { interruption } => {
                let cut_off = interruption.is_some() && matches!(self.observed.link, Link::Down { .. });
                let has_rebooted = |trial: &&Trial| trial.boot != self.observed.files.boot;
                if let Some(trial) = record.trial.as_ref().filter(|trial| cut_off || has_rebooted(trial)) {
                    self.suspect(&trial.pod);
                }
                only(Record { trial: record.trial.map(|trial| Trial { cut_off, ..trial.closed() }), ..record })
            }
            // With nothing to go back to, what was tried stays: it may yet come right.
            Step::Settle => {
                let settled = record.settled.or(record.trial.map(|trial| trial.pod));
                let sweep = settled.as_ref().and_then(|pod| self.inputs().sweep_for(pod));
                only(Record { settled, trial: None, sweep, ..record })
            }
            Step::Stop { cleanup } => {
                let cleanup = record.settled.filter(|_| cleanup);
                only(Record { restarts: record.restarts, cleanup, ..Record::default() })
            }
            Step::Return(pod) => {
                let is_launched = self.observed.files.pods.get(&pod).is_some_and(|it| it.launched);
                let out = record.settled.clone().filter(|_| !is_launched);
                let swap = out.into_iter().flat_map(|out| [Write::Withdraw(out), launch(pod.clone())]);
                only(Record { settled: Some(pod.clone()), ..record }).into_iter().chain(swap).collect()
            }
            Step::EndSweep => only(Record { sweep: None, ..record }),
            Step::EndCleanup => only(Record { cleanup: None, ..record }),
            Step::Heal(_) | Step::Restart => only(Record { restarts: record.restarts.wrapping_add(1), ..record }),
            step @ (Step::Reject { .. }
            | Step::Revert { .. }
            | Step::EndDebug(_)
            | Step::ReadFleet
            | Step::Pull(_)
            | Step::Count(_)
            | Step::Probe
            | Step::AwaitSync
            | Step::Wait(_)) => {
                self.end_step(step);
                Vec::new()
            }
        }
    }

    /// The step's writes have succeeded. What is observed is still from before them.
    pub(super) fn end_step(&mut self, step: Step) {
        let record = self.observed.files.record.clone().unwrap_or_default();
        match step {
            Step::Rebuild(_) => self.note(Entry::new(
                Kind::StateRebuilt,
                "the file that says which pod runs kube-proxy was lost or damaged, and was written again",
                None,
            )),
            Step::Recover(pod, target) => {
                self.note(Entry::new(
                    Kind::StateRebuilt,
                    format!("kproxy's description of pod {pod} was lost, and was written again"),
                    Some(&target),
                ));
            }
            Step::Restore(pod) => self.repaired(&pod, "files that had gone from the pod's folder were written again"),
            Step::Launch(pod) => {
                self.observed.count = None;
                if record.settled.as_ref() == Some(&pod) {
                    // It gets its time to start before the node counts as broken.
                    self.observed.troubled_since = Some(self.observed.now);
                    let message = match self.inputs().launcher_of(&pod) {
                        LauncherKind::StaticPods => {
                            format!("the manifest {} had gone, and was written again", pod.manifest_name())
                        }
                        LauncherKind::Slots => format!("pod {pod} was in no slot, and was given one"),
                    };
                    self.repaired(&pod, &message);
                }
            }
            Step::GiveUp(pod) => {
                self.observed.unstartable.extend(self.observed.target_of(&pod).map(|it| it.revision.image.clone()));
                self.interrupt(&pod, "the kubelet did not start the new pod".into());
            }
            Step::Begin(Trial { pod, in_place, .. }) => {
                let message = match &record.settled {
                    Some(old) if in_place => format!("the node is full, so pod {pod} replaces pod {old} in place"),
                    Some(old) => format!("switching from pod {old} to pod {pod}"),
                    None => format!("starting kube-proxy in pod {pod}"),
                };
                let cause = self.inputs().why_unrehearsed(&pod, in_place);
                let skipped =
                    cause.as_ref().map(|cause| format!("; its rehearsal was skipped: {cause}")).unwrap_or_default();
                self.edit_journal().unrehearsed =
                    cause.map(|cause| Unrehearsed { revision: pod.revision().into(), cause });
                self.totals.switches += 1;
                self.note_about(&pod, Kind::Switching, message + &skipped);
            }
            Step::Confirm(pod) => {
                (self.observed.interruption, self.observed.pull) = (None, None);
                self.forget_fleet_record();
                self.totals.confirmations += 1;
                self.note_about(&pod, Kind::Confirmed, format!("pod {pod} synced and stayed healthy"));
            }
            Step::Reject { pod, cause, trial } => {
                self.reject(self.observed.files.pods.get(&pod).cloned().unwrap_or_default(), cause, trial);
            }
            Step::Revert { to, cause } => self.revert(to, cause),
            Step::EndDebug(cause) => _ = self.end_debug(&cause, ""),
            Step::Return(pod) => {
                self.note_about(&pod, Kind::Switching, format!("going back to pod {pod} after debugging"))
            }
            Step::Close { interruption } => {
                if let Some((trial, cause)) = record.trial.zip(interruption) {
                    self.interrupt(&trial.pod, cause);
                }
            }
            Step::Stop { .. } => {
                let message = format!("kube-proxy was stopped: {}", self.journal.last_status.reason);
                self.note(Entry::new(Kind::Stopped, message, None));
            }
            Step::EndCleanup => {
                let message = match record.cleanup.and_then(|pod| self.observed.gate(&pod)?.cleanup.as_ref()) {
                    Some(exit) if exit.success => "the Service rules were cleared".into(),
                    Some(exit) => format!("some Service rules may be left: `kube-proxy --cleanup` {}", exit.how),
                    None => "the Service rules were not cleared".into(),
                };
                self.note(Entry::new(Kind::Stopped, message, None));
            }
            Step::EndSweep => match self.inputs().swept().map(|swept| swept.outcome.clone()) {
                Some(Ok(done)) if !done.is_empty() => self.note(Entry::new(Kind::Swept, done, None)),
                Some(Err(cause)) => {
                    self.note(Entry::new(
                        Kind::SweepFailed,
                        format!("another mode's rules may be left: {cause}"),
                        None,
                    ));
                }
                Some(Ok(_)) | None => {}
            },
            Step::Heal(health) => {
                self.observed.healed = Some((self.disk.read_at, health));
                self.observed.heals.fail(self.observed.now, Duration::from_secs(60), Duration::from_secs(900));
                if let Some(pod) = &record.settled {
                    self.repaired(pod, &format!("kube-proxy {}, and was restarted", health.describe()));
                }
            }
            Step::Pull(pull) => {
                let is_urgent = !self.observed.has_working_proxy() && !self.observed.foreign_runs();
                let is_retry = self.observed.pull.as_ref().is_some_and(|last| last.subject.image == pull.image);
                let spread = !is_urgent && !is_retry && self.journal.rollback.is_none();
                Attempt::start(&mut self.observed.pull, pull.clone());
                self.effects.push(Effect::Start(Task::Pull { pull, spread }));
            }
            Step::Count(pod) => self.count(pod),
            Step::Probe => {
                self.observed.probes.running_since = Some(self.observed.now);
                let token = self.credentials.held.as_ref().map(|held| held.token.clone());
                self.effects.push(Effect::Start(Task::Probe(token)));
            }
            Step::ReadFleet => {
                Attempt::start(&mut self.observed.fleet_read, ());
                self.effects.push(Effect::Start(Task::ReadFleet));
            }
            Step::AwaitSync => {
                self.observed.proof.iter_mut().for_each(|proof| proof.next_sync = NextSync::Awaited);
                self.effects.extend(self.process().map(|process| Effect::Start(Task::AwaitSync(process))));
            }
            Step::Stage(_)
            | Step::Rehearse(_)
            | Step::Withdraw(_)
            | Step::Swap { .. }
            | Step::Discard(_)
            | Step::Settle
            | Step::Restart
            | Step::Wait(_) => {}
        }
    }

    fn note_about(&mut self, pod: &PodId, kind: Kind, message: String) {
        self.note(Entry::new(kind, message, self.observed.target_of(pod)));
    }

    fn repaired(&mut self, pod: &PodId, message: &str) {
        self.totals.repairs += 1;
        self.note_about(pod, Kind::Repaired, message.into());
    }

    pub(super) fn discard(&mut self, pod: PodId) -> Vec<Write> {
        let detail = self.observed.files.pods.get(&pod).map(|pod| pod.edits.clone()).unwrap_or_default();
        if !detail.is_empty() && self.journal.history.last().is_none_or(|last| last.detail != detail) {
            let message = format!("pod {pod} had been edited by hand and was removed; the edit is kept here");
            self.note(Entry { detail, ..Entry::new(Kind::HandEdit, message, self.observed.target_of(&pod)) });
        }
        vec![Write::Withdraw(pod.clone()), Write::Discard(pod)]
    }

    fn count(&mut self, pod: PodId) {
        let manifest = |id: &PodId| {
            let preview = self.observed.target_of(id).map(|target| target.revision.preview(&self.config.node, None));
            preview.map_or_else(|| serde_json::json!({}), |preview| preview.pod)
        };
        let ours = self
            .observed
            .files
            .pods
            .iter()
            .filter(|(_, pod)| pod.launched && pod.slot.is_none())
            .map(|(id, _)| manifest(id))
            .collect();
        let allocatable = self.cluster.as_ref().map(|it| it.snapshot.node.allocatable.clone()).unwrap_or_default();
        self.effects.push(Effect::Start(Task::Count { new: manifest(&pod), pod: pod.clone(), allocatable, ours }));
        Attempt::start(&mut self.observed.count, pod);
    }

    pub(super) fn reject(&mut self, pod: Pod, mut cause: String, trial: bool) {
        let (Some(target), detail) = (pod.target, pod.output) else { return };
        if let Some(complaint) = complaint(&detail) {
            cause = format!("{cause}: {complaint}");
        }
        let message = format!("revision {} was rejected: {cause}", target.revision.id);
        self.note(Entry { detail, ..Entry::new(Kind::Rejected, message, Some(&target)) });
        if target.is_debug {
            self.end_debug(&format!("it was rejected, as {cause}; see `kproxyctl logs --previous`"), "");
            return;
        }
        self.totals.rejections += 1;
        self.observed.forced = None;
        self.journal.reject(Rejection { target: target.key(), cause, trial });
        self.journal.rollback.take_if(|rollback| rollback.to == target);
    }

    fn interrupt(&mut self, pod: &PodId, cause: String) {
        if self.observed.target_of(pod).is_some_and(|target| target.is_debug) {
            self.end_debug(&cause, "");
            return;
        }
        let Some(target) = self.observed.target_of(pod).map(|target| target.key()) else { return };
        let earlier = self.observed.interruption.take().filter(|earlier| earlier.target == target);
        let mut retry = earlier.map_or_else(Backoff::default, |earlier| earlier.retry);
        retry.fail(self.observed.now, Duration::from_secs(10), Duration::from_secs(600));
        self.note_about(pod, Kind::Interrupted, format!("pod {pod} will be tried again: {cause}"));
        self.observed.interruption = Some(Interruption { target, cause, retry });
    }
}

/// kube-proxy's last error, if it printed one, cut to fit a status line.
fn complaint(output: &str) -> Option<String> {
    // A sound kube-proxy prints these as errors too: with no `nodePortAddresses`, and at a scrape before its first sync.
    const NOISE: [&str; 2] = ["configuration may be incomplete or incorrect", "failed to collect nfacct counter"];
    let mut lines = output.lines().rev().filter(|line| !NOISE.iter().any(|noise| line.contains(noise)));
    let error = lines.find_map(|line| match line.split_once("] ") {
        Some((header, message)) if header.starts_with(['E', 'F']) && header.contains(".go:") => Some(message),
        _ => line.strip_prefix("Error: "),
    });
    error.map(|error| error.chars().take(300).collect())
}

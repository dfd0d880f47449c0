//! What each step does. A crash may come between any two writes, so their order matters.

use std::{io, time::Duration};

use kproxy_gate::{PodId, Record, Trial};

use super::Keeper;
use crate::{
    Disk, Entry, Files, Kind, Step, Target,
    journal::Rejection,
    observed::{Backoff, Setback},
};

impl Keeper {
    pub(super) fn carry_out(&mut self, disk: &mut impl Disk, step: Step) -> io::Result<()> {
        let record = self.record();
        match step {
            Step::Rebuild(rebuilt) => {
                disk.write_record(&rebuilt)?;
                self.note(Entry::new(Kind::StateRebuilt, "the record was rebuilt from what runs", None));
            }
            Step::Recover(pod, target) => {
                disk.stage(&pod, &target)?;
                self.note(Entry::new(Kind::StateRebuilt, format!("pod {pod} was described again"), Some(&target)));
            }
            Step::Stage(target) => self.stage(disk, &target)?,
            Step::Restore(pod) => {
                disk.restore(&pod)?;
                self.repaired(&pod, "files that had gone from the pod's folder were written again".into());
            }
            Step::Publish(pod) => {
                disk.publish(&pod)?;
                self.seen.room = None;
                if record.settled.as_ref() == Some(&pod) {
                    self.repaired(
                        &pod,
                        format!("the manifest {} had gone, and was written again", pod.manifest_name()),
                    );
                }
            }
            Step::Withdraw(pod) => disk.withdraw(&pod)?,
            Step::Swap { out, into } => {
                disk.withdraw(&out)?;
                disk.publish(&into)?;
            }
            Step::Discard(pod) => self.discard(disk, &pod)?,
            Step::GiveUp(pod) => {
                self.discard(disk, &pod)?;
                self.set_back(&pod, "the kubelet did not start the new pod".into());
            }
            Step::Begin(trial) => self.begin(disk, trial)?,
            Step::Confirm(pod) => self.confirm(disk, &pod)?,
            Step::Reject { pod, cause, trial } => self.reject(disk, &pod, cause, trial),
            Step::Close { setback } => {
                let tried = record.trial.as_ref().map(|trial| trial.pod.clone());
                disk.write_record(&Record { trial: record.trial.map(Trial::closed), ..record })?;
                if let (Some(pod), Some(cause)) = (tried, setback) {
                    self.set_back(&pod, cause);
                }
            }
            // With nothing to go back to, what was tried stays: it may yet come right.
            Step::Settle => {
                let settled = record.settled.or(record.trial.map(|trial| trial.pod));
                disk.write_record(&Record { settled, trial: None, ..record })?;
            }
            Step::Stop { cleanup } => self.stop(disk, cleanup)?,
            Step::EndCleanup => self.end_cleanup(disk)?,
            Step::Heal(health) => {
                self.bump_restarts(disk)?;
                self.seen.heals.fail(self.seen.now(), Duration::from_secs(60), Duration::from_secs(900));
                if let Some(pod) = &record.settled {
                    self.repaired(pod, format!("kube-proxy {}, and was restarted", health.describe()));
                }
            }
            Step::Ask(errand) => self.ask(errand),
            Step::Wait(_) => {}
        }
        Ok(())
    }

    pub(super) fn record(&self) -> Record {
        self.seen.survey.record.clone().unwrap_or_default()
    }

    pub(super) fn bump_restarts(&mut self, disk: &mut impl Disk) -> io::Result<()> {
        let record = self.record();
        disk.write_record(&Record { restarts: record.restarts.wrapping_add(1), ..record })
    }

    pub(super) fn target_of(&self, pod: &PodId) -> Option<Target> {
        self.seen.survey.pods.get(pod)?.target.clone()
    }

    fn note_about(&mut self, pod: &PodId, kind: Kind, message: String) {
        self.note(Entry::new(kind, message, self.target_of(pod).as_ref()));
    }

    fn repaired(&mut self, pod: &PodId, message: String) {
        self.totals.repairs += 1;
        self.note_about(pod, Kind::Repaired, message);
    }

    fn stage(&mut self, disk: &mut impl Disk, target: &Target) -> io::Result<()> {
        let last = self.seen.survey.pods.keys().map(PodId::serial).fold(self.journal.serial, u64::max);
        let serial = last.wrapping_add(1);
        self.edit_journal().serial = serial;
        disk.write_journal(&self.journal)?;
        // So that a missing record always means a lost one.
        if self.seen.survey.record.is_none() {
            disk.write_record(&Record::default())?;
        }
        disk.stage(&PodId::new(&target.revision.id, serial), target)
    }

    pub(super) fn discard(&mut self, disk: &mut impl Disk, pod: &PodId) -> io::Result<()> {
        if self.seen.survey.pods.get(pod).is_some_and(|pod| pod.files == Files::Edited) {
            let detail = disk.edits(pod);
            if !detail.is_empty() && self.journal.history.last().is_none_or(|last| last.detail != detail) {
                let message = format!("pod {pod} had been edited by hand and was removed; the edit is kept here");
                self.note(Entry { detail, ..Entry::new(Kind::HandEdit, message, self.target_of(pod).as_ref()) });
                self.save(disk);
            }
        }
        disk.withdraw(pod)?;
        disk.discard(pod)
    }

    fn begin(&mut self, disk: &mut impl Disk, trial: Trial) -> io::Result<()> {
        let (record, pod) = (self.record(), trial.pod.clone());
        let message = match &record.settled {
            Some(old) if trial.in_place => format!("the node is full, so pod {pod} replaces pod {old} in place"),
            Some(old) => format!("switching from pod {old} to pod {pod}"),
            None => format!("starting kube-proxy in pod {pod}"),
        };
        // A journal that was rebuilt has yet to learn what a rollback would return to.
        let old = self.seen.settled().filter(|(_, old)| old.confirmed && self.journal.confirmed.is_empty());
        if let Some(old) = old.and_then(|(_, old)| old.target.clone()) {
            self.edit_journal().confirm(&old);
        }
        disk.write_record(&Record { trial: Some(trial), ..record })?;
        self.totals.switches += 1;
        self.note_about(&pod, Kind::Switching, message);
        Ok(())
    }

    /// The mark comes last: a settled pod without it is confirmed again.
    fn confirm(&mut self, disk: &mut impl Disk, pod: &PodId) -> io::Result<()> {
        disk.write_record(&Record { settled: Some(pod.clone()), trial: None, ..self.record() })?;
        if let Some(target) = self.target_of(pod) {
            self.edit_journal().confirm(&target);
            self.save(disk);
        }
        disk.mark_confirmed(pod)?;
        (self.seen.setback, self.seen.pull) = (None, None);
        self.totals.confirmations += 1;
        self.note_about(pod, Kind::Confirmed, format!("pod {pod} synced and stayed healthy"));
        Ok(())
    }

    fn reject(&mut self, disk: &mut impl Disk, pod: &PodId, mut cause: String, trial: bool) {
        let Some(target) = self.target_of(pod) else { return };
        let detail = disk.output(pod);
        if let Some(complaint) = complaint(&detail) {
            cause = format!("{cause}: {complaint}");
        }
        self.totals.rejections += 1;
        self.seen.insisted = None;
        let message = format!("revision {} was rejected: {cause}", target.revision.id);
        self.note(Entry { detail, ..Entry::new(Kind::Rejected, message, Some(&target)) });
        self.journal.reject(Rejection { target: target.key(), cause, trial });
        self.journal.rollback.take_if(|rollback| rollback.to.is_met_by(&target));
        self.save(disk);
    }

    fn set_back(&mut self, pod: &PodId, cause: String) {
        let Some(target) = self.target_of(pod).map(|target| target.key()) else { return };
        let earlier = self.seen.setback.take().filter(|earlier| earlier.target == target);
        let mut retry = earlier.map_or_else(Backoff::default, |earlier| earlier.retry);
        retry.fail(self.seen.now(), Duration::from_secs(10), Duration::from_secs(600));
        self.note_about(pod, Kind::Interrupted, format!("pod {pod} will be tried again: {cause}"));
        self.seen.setback = Some(Setback { target, cause, retry });
    }

    fn stop(&mut self, disk: &mut impl Disk, cleanup: bool) -> io::Result<()> {
        let Record { settled, restarts, .. } = self.record();
        disk.write_record(&Record { restarts, cleanup: settled.filter(|_| cleanup), ..Record::default() })?;
        self.note(Entry::new(Kind::Stopped, format!("kube-proxy was stopped: {}", self.journal.standing.reason), None));
        Ok(())
    }

    fn end_cleanup(&mut self, disk: &mut impl Disk) -> io::Result<()> {
        let record = self.record();
        let exit = record.cleanup.as_ref().and_then(|pod| self.seen.gate(pod)?.cleanup.clone());
        disk.write_record(&Record { cleanup: None, ..record })?;
        let message = match exit {
            Some(exit) if exit.success => "the Service rules were cleared".into(),
            Some(exit) => format!("some Service rules may be left: `kube-proxy --cleanup` {}", exit.how),
            None => "the Service rules were not cleared".into(),
        };
        self.note(Entry::new(Kind::Stopped, message, None));
        Ok(())
    }
}

/// kube-proxy's last error, if it printed one, cut to fit a status line.
fn complaint(output: &str) -> Option<String> {
    // Every kube-proxy with no `nodePortAddresses` prints this advice as an error.
    let mut lines = output.lines().rev().filter(|line| !line.contains("configuration may be incomplete or incorrect"));
    let error = lines.find_map(|line| match line.split_once("] ") {
        Some((header, message)) if header.starts_with(['E', 'F']) && header.contains(".go:") => Some(message),
        _ => line.strip_prefix("Error: "),
    });
    error.map(|error| error.chars().take(300).collect())
}

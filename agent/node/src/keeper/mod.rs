//! The loop around [`next_step`]: look, decide, act.

mod actions;
mod effects;
mod errands;

use std::{mem, time::Duration};

use kproxy_gate::BootTime;
use kproxy_proto::Totals;

use crate::{
    Disk, Entry, Errand, Health, Journal, Kind, Observed, Outside, Reason, Step, Survey, Target, Want, next_step,
    proof::Proof,
};

/// Edits that come closer together than this are one burst, and only its last is acted on.
const BURST: Duration = Duration::from_secs(2);
/// Longer than the keeper's caller ever sleeps, so the node was frozen or the agent held up.
const LONG_BREAK: Duration = Duration::from_secs(20);
/// Half of a write is a change of the files too, and must not have the next try follow at once.
const DISK_REST: Duration = Duration::from_secs(3);
/// More steps in a row than any change takes: something undoes each of them.
const MOST_STEPS: usize = 64;

#[derive(Default)]
pub struct Keeper {
    journal: Journal,
    /// The journal differs from its file.
    unsaved: bool,
    save_error: Option<String>,
    writes_resume: BootTime,
    seen: Observed,
    reason: Reason,
    /// The key of the last aim, and when it changed.
    aim: Option<(String, BootTime)>,
    crashes_noted_until: Option<BootTime>,
    news: Vec<Entry>,
    errands: Vec<Errand>,
    totals: Totals,
}

impl Keeper {
    pub fn open(disk: &mut impl Disk) -> Self {
        match disk.read_journal() {
            Ok(journal) => Self::with(journal),
            Err(cause) => {
                let mut keeper = Self::default();
                keeper.note(Entry::new(Kind::StateRebuilt, format!("the journal was set aside: {cause}"), None));
                keeper
            }
        }
    }

    pub(crate) fn with(journal: Journal) -> Self {
        Self { journal, ..Self::default() }
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn seen(&self) -> &Observed {
        &self.seen
    }

    /// What the last [`Self::advance`] ended on.
    pub fn reason(&self) -> &Reason {
        &self.reason
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }

    pub(crate) fn save_error(&self) -> Option<&str> {
        self.save_error.as_deref()
    }

    /// The entries added to the history since the last call.
    pub fn take_news(&mut self) -> Vec<Entry> {
        mem::take(&mut self.news)
    }

    pub fn note(&mut self, entry: Entry) {
        self.news.push(entry.clone());
        self.edit_journal().add(entry);
    }

    /// The change is saved by the next [`Self::advance`].
    pub fn edit_journal(&mut self) -> &mut Journal {
        self.unsaved = true;
        &mut self.journal
    }

    /// Reads the disk, and changes nothing on it. A failure becomes the [`Self::reason`].
    pub fn look(&mut self, disk: &mut impl Disk) -> bool {
        let surveyed = disk.survey().map(|survey| self.absorb(survey));
        surveyed.map_err(|error| self.reason = Reason::DiskFailed(error.to_string())).is_ok()
    }

    /// Takes steps until there is a reason to wait, and returns the errands that the caller is to start. `want` must
    /// follow from a [`Self::look`] that was made just before.
    pub fn advance(&mut self, disk: &mut impl Disk, want: &Want, outside: Outside) -> Vec<Errand> {
        self.seen.outside = outside;
        self.follow_aim(want);
        if self.seen.now() >= self.writes_resume {
            self.reason = self.take_steps(disk, want);
            self.save(disk);
            if matches!(self.reason, Reason::DiskFailed(_)) {
                self.writes_resume = self.seen.now() + DISK_REST;
            }
        }
        mem::take(&mut self.errands)
    }

    fn take_steps(&mut self, disk: &mut impl Disk, want: &Want) -> Reason {
        let local_flag = self.seen.survey.local_flag.clone();
        for _ in 0..MOST_STEPS {
            match next_step(want, &self.journal, &self.seen) {
                Step::Wait(reason) => return reason,
                step => {
                    if let Err(error) = self.carry_out(disk, step) {
                        return Reason::DiskFailed(error.to_string());
                    }
                }
            }
            // A flag that was set meanwhile makes `want` out of date.
            if !self.look(disk) || self.seen.survey.local_flag != local_flag {
                return self.reason.clone();
            }
        }
        Reason::DiskFailed("kproxy's files do not stay as they are written".into())
    }

    /// A journal that cannot be saved must not keep a node from going back, so it only shows in the status.
    fn save(&mut self, disk: &mut impl Disk) {
        if self.unsaved {
            self.save_error = disk.write_journal(&self.journal).err().map(|error| error.to_string());
            self.unsaved = self.save_error.is_some();
        }
    }

    fn absorb(&mut self, survey: Survey) {
        self.unsaved |= !survey.journal_intact;
        let (seen, now) = (&mut self.seen, survey.now.time);
        let gateless = survey.pods.iter().filter(|(_, pod)| pod.published && pod.gate.is_none());
        seen.gateless_since =
            gateless.map(|(id, _)| (id.clone(), *seen.gateless_since.get(id).unwrap_or(&now))).collect();
        if now.since(seen.now()) > LONG_BREAK {
            seen.awake_since = now;
        }
        let served_by = seen.serving().map(|(pod, _)| pod.clone());
        seen.survey = survey;
        if seen.serving().map(|(pod, _)| pod) != served_by.as_ref() {
            seen.troubled_since = None;
        }

        let known = seen.proof.take();
        seen.proof = seen.running().map(|(pod, started)| {
            let same = known.filter(|proof| proof.pod == *pod && proof.started == started);
            same.unwrap_or_else(|| Proof::new(pod.clone(), started, now))
        });
        seen.troubled_since = (seen.health() != Health::Working).then(|| seen.troubled_since.unwrap_or(now));
        self.note_crash();
    }

    /// The kubelet sees none of these. In a crash loop, one entry a minute is enough.
    fn note_crash(&mut self) {
        let noted_until = *self.crashes_noted_until.get_or_insert(self.seen.now());
        let Some((id, pod)) = self.seen.settled() else { return };
        let crash = self.seen.gate(id).and_then(|gate| gate.last_crash.as_ref());
        if let Some(crash) = crash.filter(|crash| crash.at > noted_until) {
            self.crashes_noted_until = Some(crash.at + Duration::from_secs(60));
            let message = format!("kube-proxy {}, and the gate starts it again", crash.how);
            self.note(Entry::new(Kind::Crashed, message, pod.target.as_ref()));
        }
    }

    fn follow_aim(&mut self, want: &Want) {
        let now = self.seen.now();
        if let (crate::Goal::Run(target), Some(rollback)) = (&want.goal, &self.journal.rollback)
            && rollback.instead_of != target.revision.id
        {
            self.edit_journal().rollback = None;
        }
        let Some(key) = want.aim(&self.journal, &self.seen).map(Target::key) else { return };
        match self.aim.take() {
            Some((last, changed)) if last == key => self.aim = Some((last, changed)),
            Some((_, changed)) => {
                self.seen.insisted = None;
                self.seen.calm_at = if now.since(changed) < BURST { now + BURST } else { now };
                self.aim = Some((key, now));
            }
            None => self.aim = Some((key, BootTime::default())),
        }
    }

    /// When the passing of time alone next calls for a step. Readings of the metrics wake the caller besides.
    pub fn wake_at(&self) -> Option<BootTime> {
        let seen = &self.seen;
        let trial = seen.survey.record.as_ref().and_then(|record| record.trial.as_ref());
        let times = [
            Some(seen.calm_at),
            Some(self.writes_resume),
            seen.pull.as_ref().map(|pull| pull.retry.until),
            seen.room.as_ref().map(|count| count.retry.until),
            seen.setback.as_ref().map(|setback| setback.retry.until),
            trial.map(|trial| trial.sync_by),
        ];
        times.into_iter().flatten().filter(|time| *time > seen.now()).min()
    }
}

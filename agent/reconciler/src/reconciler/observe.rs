//! Taking in each event.

use std::time::Duration;

use super::{DISK_REST, Purpose, Reconciler};
use crate::{
    attempt::Attempt,
    cluster::{Link, Watches},
    event::{Event, JournalError, Time},
    files::NodeFiles,
    journal::{Entry, Journal, Kind},
    metrics::ProxyProcess,
    probe::{Answer, Probe},
    proof::{NextSync, Proof},
};

/// Longer than the reconciler ever sleeps, so the node was frozen, the agent held up or the disk unreadable.
const LONG_BREAK: Duration = Duration::from_secs(20);

impl Reconciler {
    /// Takes an event in, and decides nothing. Returns whether it may call for a decision.
    pub fn observe(&mut self, event: Event, time: Time) -> bool {
        let now = time.boot;
        (self.observed.now, self.wall) = (now, time.wall);
        match event {
            Event::Tick => {}
            Event::FilesChanged => (self.observed.scans.is_stale, self.credentials.write_at) = (true, now),
            Event::Watches(watches) => self.watched(watches),
            Event::RouteChosen(route) => (self.config.api_server, self.credentials.write_at) = (route, now),
            Event::Grant(grant) => self.spec.grant = grant,
            Event::Request(request) => self.queue(request),
            Event::TokenFound(token) => {
                let age = time.wall.duration_since(token.issued).unsigned_abs();
                self.hold_token(token, Some(age));
            }
            Event::JournalRead(read) => self.journal_read(read),
            Event::FilesRead(read) => {
                self.disk.reading = false;
                self.disk.read_error = read.map(|files| self.files_read(files)).err();
            }
            Event::JournalSaved(saved) => {
                if saved.is_err() {
                    (self.disk.unsaved, self.disk.saves_resume) = (true, now + DISK_REST);
                }
                return std::mem::replace(&mut self.disk.save_error, saved.err()) != self.disk.save_error;
            }
            Event::Written(written) => match (self.disk.writing.take(), written) {
                (Some(Purpose::Step(step)), Ok(())) => self.end_step(step),
                (Some(Purpose::Step(_)), Err(cause)) => self.disk_failed(cause),
                (Some(Purpose::Request(request)), written) => self.request_written(request, written),
                (None, _) => {}
            },
            Event::CredentialsWritten(written) => {
                return self.credentials.written.replace(written) != self.credentials.written;
            }
            Event::Pulled(pull, outcome) => {
                let outcome = outcome.map(|pulled| self.remember_access(&pull.image, pulled));
                let slot = if pull.for_release { &mut self.release_pull } else { &mut self.observed.pull };
                let is_first = Attempt::end(slot, &pull, outcome.clone(), now);
                if let (Err(failure), true) = (outcome, is_first && !pull.for_release) {
                    self.observed.unstartable.extend(failure.missing.then(|| pull.image.clone()));
                    self.note(Entry { image: pull.image, ..Entry::new(Kind::PullFailed, failure.cause, None) });
                }
            }
            Event::Counted(pod, capacity) => _ = Attempt::end(&mut self.observed.count, &pod, capacity, now),
            Event::Probed(probe) => self.probed(probe),
            Event::FleetRead(record) => {
                Attempt::end(&mut self.observed.fleet_read, &(), record, now);
                self.resolve_known_good();
            }
            Event::Scraped(process, mut sample) => {
                if let (Some(sample), Some(gate)) = (&mut sample, self.observed.gate(&process.pod)) {
                    sample.failed_writes += gate.failed_writes.of(&process.families);
                }
                if let (Some(began), Some(_)) = (self.scrapes.running_since.take(), &sample) {
                    self.scrapes.took = now.since(began);
                }
                self.scrapes.have_begun = true;
                let api_up_since = self.observed.link.up_since();
                self.proof_for(&process).into_iter().for_each(|proof| proof.add(sample.clone(), now, api_up_since));
            }
            Event::Synced(process) => {
                self.proof_for(&process).into_iter().for_each(|proof| proof.next_sync = NextSync::Ended(now));
            }
            Event::Scanned(scan) => self.observed.scans.end(scan, now),
            Event::ServiceProbed(passes) => self.service_probe.end(passes, now),
            Event::NodeEdited(edit, outcome) => self.node_edited(&edit, outcome),
            Event::ReplacementsFound(found) => self.replacements_found(found),
            Event::SlotImagesSet(images, outcome) => _ = Attempt::end(&mut self.slot_images, &images, outcome, now),
            Event::TokenIssued(Ok(token)) => self.hold_token(token, None),
            Event::TokenIssued(Err(cause)) => self.credentials.request_failed(&cause, now),
        }
        true
    }

    fn journal_read(&mut self, read: Result<Box<Journal>, JournalError>) {
        self.disk.reading = false;
        match read {
            Ok(journal) => self.journal = *journal,
            Err(JournalError::Damaged(cause)) => {
                self.note(Entry::new(
                    Kind::StateRebuilt,
                    format!("this node's history was damaged, and starts afresh: {cause}"),
                    None,
                ));
            }
            Err(JournalError::Unreadable(cause)) => return self.disk.read_error = Some(cause),
        }
        self.disk.has_journal = true;
        let (last, config) = (&mut self.journal.last_status, &self.config);
        (last.node, last.static_pod_dir) = (config.node.clone(), config.static_pod_dir.clone());
        self.read_files();
    }

    fn files_read(&mut self, mut files: NodeFiles) {
        let now = self.observed.now;
        if now.since(std::mem::replace(&mut self.disk.read_at, now)) > LONG_BREAK {
            self.observed.awake_since = now;
        }
        self.disk.unsaved |= !files.journal_intact;
        files.local_flag.take_if(|flag| flag.until.is_some_and(|until| until <= self.wall));
        self.observed.absorb(files);
        self.note_crash();
    }

    /// The kubelet sees none of these. In a crash loop, one entry a minute is enough.
    fn note_crash(&mut self) {
        let noted_until = *self.published.crashes_until.get_or_insert(self.observed.now);
        let Some((_, pod)) = self.observed.settled() else { return };
        let crash = pod.gate.as_ref().and_then(|gate| gate.last_crash.as_ref());
        if let Some(crash) = crash.filter(|crash| crash.at > noted_until) {
            self.published.crashes_until = Some(crash.at + Duration::from_secs(60));
            let message = format!(
                "kube-proxy {}, and is started again; see `kproxyctl logs --previous --node {}`",
                crash.how, self.config.node
            );
            self.note(Entry::new(Kind::Crashed, message, pod.target.as_ref()));
        }
    }

    fn watched(&mut self, watches: Watches) {
        if watches.link != self.watches.link {
            self.link_changed = self.observed.now;
        }
        self.watches = watches;
        self.settle_link();
    }

    fn probed(&mut self, probe: Probe) {
        let began = self.observed.probes.running_since.unwrap_or(self.observed.now);
        let held = self.credentials.held.as_mut().filter(|held| held.since <= began);
        if let (Some(held), false) = (held, matches!(probe.api, Answer::Unreachable(_))) {
            held.answer = Some(probe.api.clone());
        }
        self.observed.probes.end(probe, self.observed.now);
        self.settle_link();
    }

    /// The watches' connection may outlive by a minute the path that it took.
    pub(super) fn settle_link(&mut self) {
        let probes = &self.observed.probes;
        self.observed.link = match (&self.watches.link, probes.last().map(|probe| &probe.api)) {
            (Link::Up { .. } | Link::Connecting, Some(Answer::Unreachable(cause))) => {
                Link::Down { cause: cause.clone() }
            }
            (Link::Up { since }, _) => Link::Up { since: probes.recovered_at.max(*since) },
            (link, _) => link.clone(),
        };
    }

    fn proof_for(&mut self, process: &ProxyProcess) -> Option<&mut Proof> {
        self.observed.proof.as_mut().filter(|proof| proof.pod == process.pod && proof.started == process.started)
    }
}

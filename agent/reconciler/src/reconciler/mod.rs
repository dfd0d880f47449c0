//! The reconciler's state, and its pass: read the files, take one step, and again until there is a reason to wait.

mod adoption;
mod credentials;
mod debug;
mod mode;
mod node;
mod observe;
mod problems;
mod provider_restart;
mod publish;
mod replacements;
mod report;
mod requests;
mod resolve;
mod service;
mod slots;
mod status;
mod steps;
mod suspicion;
mod timers;

use std::{collections::VecDeque, mem, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;
use kproxy_gate::{BootTime, PodId};
use kproxy_policy::{DesiredState, NodeFacts};
use kproxy_proto::Totals;

use crate::{
    attempt::Attempt,
    cluster::{ReplacementSigns, Snapshot, Watches},
    decide::{Inputs, Step},
    effect::{DiskEffect, Effect, Failure, Pull, Write},
    event::{Event, Request, Time},
    files::Pod,
    journal::{Entry, Journal},
    observed::{Observed, PullFailure},
    reason::Reason,
    slots::SlotImages,
    spec::Spec,
    target::Target,
    token::Credentials,
};

/// Half of a write is a change of the files too, and must not have the next try follow at once.
const DISK_REST: Duration = Duration::from_secs(3);
/// More steps in a row than any change takes: something undoes each of them.
const MOST_STEPS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub node: String,
    pub static_pod_dir: PathBuf,
    /// The way to it, for people. `None` while no address is known.
    pub api_server: Option<String>,
    pub version: String,
    /// For jitter.
    pub seed: u64,
}

#[derive(Default)]
pub struct Reconciler {
    config: Config,
    wall: Timestamp,
    watches: Watches,
    cluster: Option<Cluster>,
    spec: Spec,
    journal: Journal,
    observed: Observed,
    credentials: Credentials,
    replacements: replacements::Replacements,
    node_edits: node::NodeEdits,
    service_probe: service::ServiceProbe,
    disk: DiskState,
    /// What the last pass ended on.
    reason: Reason,
    /// The key of the last target, and when it changed.
    last_target: Option<(String, BootTime)>,
    scrapes: Scrapes,
    /// When the watches last came up or went down. A probe from before then says nothing of now.
    link_changed: BootTime,
    going_back: Option<Return>,
    release_pull: Option<Attempt<Pull, Result<(), PullFailure>>>,
    slot_images: Option<Attempt<SlotImages, Result<(), String>>>,
    /// Each with the revision that was on trial when it came.
    queued: VecDeque<(Request, Option<String>)>,
    begun: Vec<(u64, Awaited)>,
    published: Published,
    totals: Totals,
    has_left: bool,
    effects: Vec<Effect>,
}

/// A snapshot, and what it asks of this node.
struct Cluster {
    snapshot: Arc<Snapshot>,
    /// What else `desired` follows from.
    facts: NodeFacts,
    signs: ReplacementSigns,
    desired: DesiredState,
    target: Option<Target>,
}

#[derive(Default)]
struct DiskState {
    has_journal: bool,
    /// The journal differs from its file.
    unsaved: bool,
    save_error: Option<String>,
    saves_resume: BootTime,
    /// A reading of the files has been asked for, and the next pass follows it.
    reading: bool,
    read_at: BootTime,
    read_error: Option<String>,
    /// What the writes under way are for.
    writing: Option<Purpose>,
    steps_in_a_row: usize,
    writes_resume: BootTime,
}

/// From a trial in which the node was cut off.
struct Return {
    from: Pod,
    began: BootTime,
}

enum Purpose {
    Step(Step),
    Request(Request),
}

/// What a request that has been begun waits for.
#[derive(Clone)]
enum Awaited {
    Nothing(Result<(), Failure>),
    /// A process that started after `asked`. It has to sync, unless it was forced.
    Restart {
        asked: BootTime,
        forced: bool,
    },
    Revision(String),
    /// The debug override that gives this revision.
    Debug(String),
    EndOfDebug {
        asked: BootTime,
    },
}

#[derive(Default)]
struct Scrapes {
    running_since: Option<BootTime>,
    /// How long the last answer took, which shows how slow the node is.
    took: Duration,
    have_begun: bool,
}

/// What others have been told, so that they are told only what is new.
#[derive(Default)]
struct Published {
    history: bool,
    /// The pod that served when the configuration was.
    config_of: Option<Option<PodId>>,
    skipped: Option<String>,
    adoption_undone: bool,
    crashes_until: Option<BootTime>,
}

impl Reconciler {
    pub fn new(config: Config) -> Self {
        Self { config, ..Self::default() }
    }

    /// The API server's, when it last answered.
    pub fn server_version(&self) -> Option<String> {
        self.journal.last_status.server_version.clone()
    }

    /// Only a fresh reading of the files leads to a decision, so every other event asks for one.
    pub fn handle(&mut self, event: Event, now: Time) -> Vec<Effect> {
        if self.has_left {
            self.observed.now = now.boot;
            return self.refuse(event);
        }
        let is_fresh = matches!(event, Event::FilesRead(_) | Event::JournalRead(Err(_)));
        let is_news = self.observe(event, now);
        if self.has_left {
            self.reply();
        } else if is_fresh && !self.disk.reading {
            self.pass();
        } else if is_news {
            self.read_files();
        }
        mem::take(&mut self.effects)
    }

    fn pass(&mut self) {
        // Until kube-proxy has been looked at, any decision or status would be a guess.
        let has_looked = self.observed.scans.at.is_some() && (self.scrapes.have_begun || self.observed.proof.is_none());
        if let Some(cause) = &self.disk.read_error {
            self.reason = Reason::DiskFailed(cause.clone());
        } else if has_looked {
            self.resolve();
            self.settle_mode();
            self.review_debug();
            self.review_suspicions();
            self.tend_credentials();
            while !self.take_steps() && self.begin_request() && self.disk.writing.is_none() {}
            if self.disk.writing.is_some() {
                return;
            }
        }
        self.disk.steps_in_a_row = 0;
        self.start_due_tasks();
        if has_looked || self.disk.read_error.is_some() {
            self.tend_slots();
            self.note_skipped();
            self.save_journal();
            self.publish();
            self.reply();
        }
    }

    /// Returns whether a step has writes under way.
    fn take_steps(&mut self) -> bool {
        self.follow_target();
        while self.observed.now >= self.disk.writes_resume {
            self.disk.steps_in_a_row += 1;
            match self.inputs().next_step() {
                Step::Wait(reason) => {
                    (self.reason, self.disk.steps_in_a_row) = (reason, 0);
                    break;
                }
                _ if self.disk.steps_in_a_row > MOST_STEPS => {
                    self.disk_failed("kproxy's files do not stay as they are written".into());
                }
                step => {
                    let writes = self.begin_step(&step);
                    if !writes.is_empty() {
                        self.write(writes, Purpose::Step(step));
                        return true;
                    }
                    self.follow_target();
                }
            }
        }
        false
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.spec, &self.journal, &self.observed)
    }

    fn read_files(&mut self) {
        if !mem::replace(&mut self.disk.reading, true) {
            let read = if self.disk.has_journal { DiskEffect::ReadFiles } else { DiskEffect::ReadJournal };
            self.effects.push(Effect::Disk(read));
        }
    }

    /// The journal goes first, so that what led to a write is not lost if the agent dies after it.
    fn write(&mut self, writes: Vec<Write>, purpose: Purpose) {
        self.save_journal();
        self.effects.push(Effect::Disk(DiskEffect::Write(writes)));
        self.disk.writing = Some(purpose);
        self.read_files();
    }

    fn disk_failed(&mut self, cause: String) {
        (self.reason, self.disk.writes_resume) = (Reason::DiskFailed(cause), self.observed.now + DISK_REST);
    }

    /// A journal that cannot be saved must not keep a node from going back, so it only shows in the status.
    fn save_journal(&mut self) {
        if self.disk.has_journal && self.observed.now >= self.disk.saves_resume && mem::take(&mut self.disk.unsaved) {
            self.effects.push(Effect::Disk(DiskEffect::SaveJournal(self.journal.clone().into())));
        }
    }

    fn edit_journal(&mut self) -> &mut Journal {
        self.disk.unsaved = true;
        &mut self.journal
    }

    fn note(&mut self, entry: Entry) {
        let entry = Entry { time: self.wall, ..entry };
        let node_uid = self.cluster.as_ref().map(|cluster| cluster.snapshot.node.uid.clone());
        self.effects.push(Effect::Announce(entry.clone(), node_uid));
        self.edit_journal().add(entry);
        self.published.history = false;
    }
}

//! `kproxyctl debug`: how an override begins and ends, and what is said of it.

use std::time::Duration;

use kproxy_fleet::{Held, Progress, Report};
use kproxy_gate::BootTime;
use kproxy_policy::{Diagnostic, EffectiveConfig, Mode, Overrides, Revision};
use kproxy_proto::{self as api, to_timestamp};

use super::{Awaited, Reconciler};
use crate::{
    journal::{DebugOverride, Entry, Kind},
    reason::Reason,
    spec::Desired,
    target::Target,
};

/// What errors call the documents.
const KEY: &str = "debug";
const VERBOSITY: &str = "config.logging.verbosity";
/// A clock that is set back further would make the override last longer than was asked.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

impl Reconciler {
    fn overlaid(&self, documents: &str) -> Result<(&Target, EffectiveConfig), String> {
        let (Some(own), Some(cluster)) = (self.observed.confirmed(), &self.cluster) else {
            return Err("no revision has worked on this node yet; see `kproxyctl logs --previous`".into());
        };
        let overrides = Overrides::parse(&[(KEY.into(), documents.into())].into());
        let server = cluster.snapshot.cluster.server_version.as_deref();
        match kproxy_policy::overlay(&own.revision, &overrides, &cluster.facts, server) {
            Ok(effective) => Ok((own, effective)),
            Err(errors) => Err(errors.iter().take(3).map(Diagnostic::one_line).collect::<Vec<_>>().join("; ")),
        }
    }

    /// `None` while the node goes back from an earlier override. The same one again gets the new end.
    pub(super) fn begin_debug(
        &mut self,
        documents: &str,
        duration: Duration,
        caller: &str,
    ) -> Result<Option<Awaited>, String> {
        let (own, EffectiveConfig { revision, user_fields, pull_secrets, .. }) = self.overlaid(documents)?;
        let (id, changes) = (revision.id.clone(), changes(&own.revision, &revision));
        if id == own.revision.id {
            return Err(format!("that changes nothing in the node's revision {id}; see `kproxyctl config`"));
        }
        let target = Target { revision: revision.into(), user_fields, is_debug: true, ..own.clone() };
        let same = self.journal.debug.as_ref().filter(|debug| debug.target.revision.id == id);
        if same.is_none() && self.inputs().is_debugging() {
            if self.end_debug("another takes its place", caller) {
                self.read_files();
            }
            return Ok(None);
        }
        let target = same.map_or(target, |same| same.target.clone());
        let (since, until) = (self.wall, self.wall.checked_add(duration).map_err(|error| error.to_string())?);
        let entry =
            Entry::new(Kind::DebugStarted, format!("debugging until {until:.0}, with {changes}"), Some(&target));
        self.note(Entry { caller: caller.into(), ..entry });
        self.journal.debug =
            Some(DebugOverride { documents: documents.into(), target, pull_secrets, changes, since, until });
        Ok(Some(Awaited::Debug(id)))
    }

    /// `false` if there was none.
    pub(super) fn end_debug(&mut self, cause: &str, caller: &str) -> bool {
        let Some(debug) = self.journal.debug.take() else { return false };
        let entry = Entry::new(Kind::DebugEnded, format!("the debug override has ended: {cause}"), Some(&debug.target));
        self.note(Entry { caller: caller.into(), ..entry });
        self.observed.pull.take_if(|pull| pull.subject.image == debug.target.revision.image);
        true
    }

    pub(super) fn review_debug(&mut self) {
        let Some(debug) = &self.journal.debug else { return };
        let cause = match self.spec.desired {
            _ if self.wall >= debug.until => "its time is up",
            _ if self.wall.saturating_add(CLOCK_SLACK).is_ok_and(|it| it < debug.since) => {
                "the node's clock was set back"
            }
            Desired::Disabled | Desired::Yielded { .. } => "kproxy is to run no kube-proxy here",
            Desired::Unmanaged if self.observed.settled_debug().is_none() => "the node is unmanaged",
            _ => return,
        };
        self.end_debug(cause, "");
    }

    /// An error is the cause of a failure.
    pub(super) fn debug_outcome(&self, revision: &str) -> Option<Result<(), String>> {
        let is_it = |target: &Target| target.revision.id == revision;
        if self.observed.trial().is_some() && self.disk.read_error.is_none() {
            None
        } else if self.journal.debug.as_ref().is_none_or(|debug| !is_it(&debug.target)) {
            let ending = self.journal.history.iter().rfind(|it| it.kind == Kind::DebugEnded && it.revision == revision);
            Some(Err(ending.map_or("the debug override has ended", |ending| &ending.message).into()))
        } else if self.observed.settled_debug().is_some_and(is_it) {
            Some(Ok(()))
        } else {
            matches!(self.reason, Reason::DiskFailed(_))
                .then(|| Err(format!("the debug override is held up: {}", self.reason)))
        }
    }

    pub(super) fn outcome_of_ending(&self, asked: BootTime) -> Option<Result<(), String>> {
        let observed = &self.observed;
        let is_leaving = self.journal.debug.is_none() && self.inputs().is_debugging();
        let is_back = observed.running().is_some_and(|(pod, _)| observed.target_of(pod).is_some_and(|it| !it.is_debug));
        let has_synced = observed.proof.as_ref().is_some_and(|proof| proof.first_sync.is_some());
        if !is_leaving && is_back && (has_synced || observed.link.up_since().is_none()) {
            Some(Ok(()))
        } else if self.journal.last_status.mode == Some(Mode::Unmanaged) {
            Some(Err("the node is Unmanaged, so the debug pod runs until it is managed again".into()))
        } else {
            let is_late = observed.now.since(asked) > self.spec.rollout.trial_timeout;
            is_late.then(|| Err(format!("the debug override has ended, but the node is not back yet: {}", self.reason)))
        }
    }

    pub(super) fn debug_status(&self) -> Option<api::DebugOverride> {
        self.journal.debug.as_ref().map(|debug| api::DebugOverride {
            changes: debug.changes.clone(),
            revision: debug.target.revision.id.clone(),
            since: Some(to_timestamp(debug.since)),
            until: Some(to_timestamp(debug.until)),
        })
    }

    /// For the status's reason, and the fleet's report.
    pub(super) fn debug_in_words(&self) -> Option<String> {
        match &self.journal.debug {
            Some(DebugOverride { until, changes, .. }) => Some(format!("debugging until {until:.0}, with {changes}")),
            None => {
                self.observed.settled_debug().map(|_| "the debug override has ended, but its pod still runs".into())
            }
        }
    }

    /// The configuration, while the debug pod serves.
    pub(super) fn debug_config(&self) -> Option<EffectiveConfig> {
        let debug = self.journal.debug.as_ref()?;
        self.observed.serving().filter(|(_, pod)| pod.target.as_ref() == Some(&debug.target))?;
        let (own, mut effective) = self.overlaid(&debug.documents).ok()?;
        if let Some(desired) = self.cluster.as_ref()?.desired.effective.as_ref() {
            effective.pull_secrets.extend(desired.pull_secrets.iter().cloned());
            if effective.revision.image == own.revision.image {
                effective.image_source = desired.image_source;
            }
        }
        Some(effective)
    }

    /// A node that debugs has no target, so it takes no turn, proves nothing and is waited for by nobody.
    pub(super) fn apart_from_rollouts(&self, report: Report) -> Report {
        let inputs = self.inputs();
        if !inputs.is_debugging() || self.spec.desired == Desired::Disabled {
            return report;
        }
        // A failure from before must still halt the others.
        let held = match (&self.spec.desired, inputs.held()) {
            (Desired::Managed(desired), Some(Reason::Rejected { cause, trial })) => {
                Some(Held { target: desired.key(), progress: Progress::Failed { cause, trial } })
            }
            _ => None,
        };
        let desired = self.journal.last_status.desired.as_ref().map(|desired| &desired.revision);
        let running = self.observed.confirmed().map(|own| own.revision.clone()).filter(|own| Some(&own.id) != desired);
        let debug = self
            .journal
            .debug
            .as_ref()
            .map(|it| kproxy_fleet::DebugOverride { changes: it.changes.clone(), until: it.until });
        let pending = self.debug_in_words().unwrap_or(report.pending);
        Report { target: String::new(), progress: Progress::Idle, held, running, debug, pending, ..report }
    }
}

fn changes(from: &Revision, to: &Revision) -> String {
    const NAMED: usize = 8;
    let mut paths = from.differences(to);
    // The command only repeats the verbosity.
    if paths.contains(VERBOSITY) {
        paths.remove("command");
    }
    let level = to.config["logging"]["verbosity"].as_u64().unwrap_or_default();
    let named =
        paths.iter().take(NAMED).map(|path| if path == VERBOSITY { format!("--v={level}") } else { path.clone() });
    let more = (paths.len() > NAMED).then(|| format!("{} more", paths.len() - NAMED));
    named.chain(more).collect::<Vec<_>>().join(", ")
}

//! The node's status, from what the reconciler has seen and remembers.

use jiff::{SignedDuration, Timestamp, Unit};
use kproxy_gate::{BootTime, PodId};
use kproxy_policy::{ImageSource, Mode};
use kproxy_proto::{
    self as api, KubeProxy, Pending, Problem, Status, UnmanagedHold, to_timestamp, unmanaged_hold::Source,
};

use super::Reconciler;
use crate::{
    decide::Course,
    files::Integrity,
    journal::{Hold, Kind},
    proof::Health,
    reason::Reason,
    spec::Desired,
};

pub(super) fn image_source(source: ImageSource) -> api::ImageSource {
    match source {
        ImageSource::Override => api::ImageSource::Override,
        ImageSource::Flag => api::ImageSource::Flag,
        ImageSource::Discovered => api::ImageSource::Discovered,
        ImageSource::Default => api::ImageSource::Default,
    }
}

impl Reconciler {
    pub fn status(&self) -> Status {
        self.status_with(&self.inputs().course(), None)
    }

    /// For a node whose agent is not there. The mode and what is desired are the agent's last word.
    pub fn status_without_agent(mut self) -> Status {
        self.journal.last_status = self.journal.last_status.under(self.observed.files.local_flag.as_ref());
        let away = Problem {
            kind: "AgentAway".into(),
            message: "the agent is not running, so this was read from disk".into(),
            remedy: "kube-proxy goes on without it; the kubelet starts the agent once it reaches the API server".into(),
        };
        Status { totals: None, ..self.status_with(&self.inputs().course(), Some(away)) }
    }

    pub(super) fn status_with(&self, course: &Course, extra: Option<Problem>) -> Status {
        let (observed, last) = (&self.observed, &self.journal.last_status);
        let mode = last.mode;
        let (runs, running) = (observed.running().is_some(), observed.running_or_crashed());
        let healthy = match mode {
            Some(Mode::Yielded | Mode::Disabled) if !runs => true,
            Some(Mode::Unmanaged) if !runs => observed.foreign_runs(),
            _ => observed.health() == Health::Working && !last.token_revoked && !self.api_is_lost(),
        };
        let pending = self.pending(course);
        let own = [self.health_problem().filter(|_| !healthy), self.change_problem(pending.as_ref()), extra];
        let problems: Vec<_> = own.into_iter().flatten().chain(self.other_problems()).collect();

        let detour = self.debug_in_words().or_else(|| self.detour(course));
        let wrong = problems.iter().take(3).map(|problem| &problem.message);
        let causes: Vec<_> = match healthy {
            true => [&last.reason].into_iter().chain(&detour).chain(wrong).collect(),
            // Why a node is managed would read as why it is unhealthy.
            false => wrong.chain(&detour).chain((mode != Some(Mode::Managed)).then_some(&last.reason)).collect(),
        };
        let reason = causes.into_iter().filter(|cause| !cause.is_empty()).cloned().collect::<Vec<_>>().join("; ");
        let edited = running.filter(|(_, pod)| pod.files == Integrity::Edited);
        let desired = last.desired.as_ref();
        let unrehearsed =
            self.journal.unrehearsed.as_ref().filter(|it| running.is_some_and(|(id, _)| id.revision() == it.revision));
        Status {
            node: self.config.node.clone(),
            mode: match mode {
                None => api::Mode::Unspecified,
                Some(Mode::Managed) => api::Mode::Managed,
                Some(Mode::Unmanaged) => api::Mode::Unmanaged,
                Some(Mode::Disabled) => api::Mode::Disabled,
                Some(Mode::Yielded) => api::Mode::Yielded,
            }
            .into(),
            reason: if reason.is_empty() { self.reason.to_string() } else { reason },
            healthy,
            image: running.map(|(_, pod)| self.image_of(pod)).unwrap_or_default(),
            revision: running.map(|(id, _)| id.revision().into()).unwrap_or_default(),
            proxy_mode: (running.map(|(_, pod)| pod.proxy_mode.clone()))
                .or_else(|| observed.scans.last.foreign_mode.clone())
                .unwrap_or_default(),
            desired_image: desired.map(|desired| desired.image.clone()).unwrap_or_default(),
            desired_revision: desired.map(|desired| desired.revision.clone()).unwrap_or_default(),
            image_source: desired.map(|desired| image_source(desired.source)).unwrap_or_default().into(),
            pending,
            problems,
            notes: edited
                .map(|(id, _)| format!("pod {id} has been edited, so it differs from its revision"))
                .into_iter()
                .chain(running.and_then(|(_, pod)| self.slots_note(pod)))
                .chain(unrehearsed.map(|it| format!("this revision's rehearsal was skipped: {}", it.cause)))
                .chain(self.cluster.iter().flat_map(|cluster| cluster.desired.remarks()))
                .collect(),
            kube_proxy: observed.serving().map(|(id, _)| self.kube_proxy(id)),
            unmanaged: self.holds(),
            mode_since: last.since.map(to_timestamp),
            api_server_reachable: observed.link.up_since().is_some(),
            token_expires_at: self.credentials.held.as_ref().map(|held| to_timestamp(held.token.expires)),
            agent_version: self.config.version.clone(),
            totals: Some(self.totals),
            debug: self.debug_status(),
        }
    }

    fn pending(&self, course: &Course) -> Option<Pending> {
        let reason = &self.reason;
        let revision = match (self.observed.trial(), &self.spec.desired) {
            (Some(trial), _) => trial.pod.revision().into(),
            (_, Desired::Managed(desired)) if course.held.as_ref() == Some(reason) => desired.revision.id.clone(),
            _ => course.target.as_ref().map(|target| target.revision.id.clone()).unwrap_or_default(),
        };
        let mut history = self.journal.history.iter().rev().filter(|_| matches!(reason, Reason::Rejected { .. }));
        let rejection = history.find(|entry| entry.kind == Kind::Rejected && entry.revision == revision);
        let log = rejection.map(|entry| entry.detail.clone()).unwrap_or_default();
        Some(Pending { revision, phase: reason.phase()?.into(), reason: reason.explained(), log })
    }

    /// Why the node heads for another revision than the desired one, of its own accord.
    fn detour(&self, course: &Course) -> Option<String> {
        let Desired::Managed(desired) = &self.spec.desired else { return None };
        let other = &course.target.as_ref().filter(|it| it.revision.id != desired.revision.id)?.revision.id;
        match self.journal.rollback.as_ref() {
            Some(rollback) => Some(format!("going back to revision {other}: {}", rollback.blames.as_ref()?.cause)),
            None if self.observed.has_working_proxy() => None,
            None => Some(format!(
                "with no working kube-proxy, the node starts from revision {other}, which is known to be safer"
            )),
        }
    }

    fn pod_name(&self, pod: &PodId) -> String {
        match self.observed.slot_of(pod) {
            Some(_) => self.slots_pod().map(|slots| slots.name.clone()).unwrap_or_default(),
            None => format!("{}-{}", pod.pod_name(), self.config.node),
        }
    }

    fn kube_proxy(&self, pod: &PodId) -> KubeProxy {
        let pid = self.observed.scans.last.our_pid.filter(|_| self.observed.scan_is_current());
        let gate = self.observed.gate(pod).cloned().unwrap_or_default();
        let sample = self.observed.proof_of(pod).and_then(|proof| proof.sample.clone()).unwrap_or_default();
        let last_sync = SignedDuration::try_from_secs_f64(sample.last_sync).ok().filter(SignedDuration::is_positive);
        KubeProxy {
            pod: self.pod_name(pod),
            slot: self.observed.slot_of(pod).map(|slot| slot.to_string()).unwrap_or_default(),
            pid: gate.running_since.and(pid).unwrap_or_default(),
            started_at: gate.running_since.and_then(|time| self.wall_time(time)).map(to_timestamp),
            restarts: gate.starts.saturating_sub(1),
            crashes: gate.crashes,
            last_sync_at: last_sync.and_then(|since| Timestamp::from_duration(since).ok()).map(to_timestamp),
            cpu_seconds: sample.cpu_seconds,
            memory_bytes: sample.memory_bytes as u64,
            version: sample.version,
        }
    }

    /// The time of boot is rounded, so that a status does not change just by being taken again.
    fn wall_time(&self, time: BootTime) -> Option<Timestamp> {
        let since_boot = |time: BootTime| time.since(BootTime::default());
        let boot = self.wall.checked_sub(since_boot(self.observed.now)).ok()?.round(Unit::Second).ok()?;
        boot.checked_add(since_boot(time)).ok()
    }

    fn holds(&self) -> Vec<UnmanagedHold> {
        let hold = |source: Source, detail: &str| UnmanagedHold {
            source: source.into(),
            detail: detail.into(),
            ..Default::default()
        };
        let in_cluster = self.journal.last_status.holds.iter().map(|held| match held {
            Hold::Entry { key } => hold(Source::Override, key),
            Hold::Annotation => hold(Source::Annotation, ""),
        });
        let local = self.observed.files.local_flag.as_ref().map(|flag| UnmanagedHold {
            since: flag.since.map(to_timestamp),
            until: flag.until.map(to_timestamp),
            ..hold(Source::Local, &flag.reason)
        });
        in_cluster.chain(local).collect()
    }
}

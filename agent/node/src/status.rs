//! The node's status, from what the keeper has seen and remembers.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, Unit};
use kproxy_gate::{BootTime, PodId};
use kproxy_policy::{ImageSource, Mode};
use kproxy_proto::{
    self as api, KubeProxy, Pending, Problem, Status, UnmanagedHold, to_timestamp, unmanaged_hold::Source,
};

use crate::{Files, Goal, Health, Hold, Keeper, Reason, Want};

pub fn problem(kind: &str, message: impl Into<String>, remedy: impl Into<String>) -> Problem {
    Problem { kind: kind.into(), message: message.into(), remedy: remedy.into() }
}

pub fn image_source(source: ImageSource) -> api::ImageSource {
    match source {
        ImageSource::Override => api::ImageSource::Override,
        ImageSource::Flag => api::ImageSource::Flag,
        ImageSource::Discovered => api::ImageSource::Discovered,
        ImageSource::Default => api::ImageSource::Default,
    }
}

impl Keeper {
    /// `problems` are those that only the caller knows of.
    pub fn status(&self, want: &Want, pid: Option<u32>, problems: Vec<Problem>) -> Status {
        let (seen, standing) = (self.seen(), &self.journal().standing);
        let mode = standing.mode;
        let running = seen.running().and_then(|(id, _)| seen.survey.pods.get_key_value(id));
        let healthy = match mode {
            Some(Mode::Yielded | Mode::Disabled) if running.is_none() => true,
            Some(Mode::Unmanaged) if running.is_none() => seen.outside.foreign_runs,
            _ => seen.health() == Health::Working && !standing.token_revoked,
        };
        let pending = self.pending(want);
        let own = [self.health_problem(mode).filter(|_| !healthy), self.change_problem(pending.as_ref())];
        let unsaved = self.save_error().map(|error| Reason::DiskFailed(error.into()));
        let unsaved = unsaved.filter(|_| !matches!(self.reason(), Reason::DiskFailed(_)));
        let unsaved = unsaved.and_then(|reason| problem_of(&reason, reason.to_string()));
        let problems: Vec<_> = own.into_iter().flatten().chain(problems).chain(unsaved).collect();

        let causes =
            [standing.reason.clone()].into_iter().chain(problems.iter().take(3).map(|problem| problem.message.clone()));
        let edited = running.filter(|(_, pod)| pod.files == Files::Edited);
        let desired = standing.desired.as_ref();
        Status {
            node: standing.node.clone(),
            mode: match mode {
                None => api::Mode::Unspecified,
                Some(Mode::Managed) => api::Mode::Managed,
                Some(Mode::Unmanaged) => api::Mode::Unmanaged,
                Some(Mode::Disabled) => api::Mode::Disabled,
                Some(Mode::Yielded) => api::Mode::Yielded,
            }
            .into(),
            reason: causes.filter(|cause| !cause.is_empty()).collect::<Vec<_>>().join("; "),
            healthy,
            image: running.map(|(_, pod)| pod.image.clone()).unwrap_or_default(),
            revision: running.map(|(id, _)| id.revision().into()).unwrap_or_default(),
            desired_image: desired.map(|desired| desired.image.clone()).unwrap_or_default(),
            desired_revision: desired.map(|desired| desired.revision.clone()).unwrap_or_default(),
            image_source: desired.map(|desired| image_source(desired.source)).unwrap_or_default().into(),
            pending,
            problems,
            notes: edited
                .map(|(id, _)| format!("pod {id} has been edited, so it differs from its revision"))
                .into_iter()
                .collect(),
            kube_proxy: seen.serving().map(|(id, _)| self.kube_proxy(id, pid)),
            unmanaged: self.holds(),
            mode_since: standing.since.map(to_timestamp),
            api_server_reachable: seen.outside.api_up_since.is_some(),
            totals: Some(self.totals()),
            ..Status::default()
        }
    }

    fn pending(&self, want: &Want) -> Option<Pending> {
        let (seen, reason) = (self.seen(), self.reason());
        let trial = seen.survey.record.as_ref().and_then(|record| record.trial.as_ref());
        let revision = match (trial, &want.goal, reason) {
            (Some(trial), ..) => trial.pod.revision(),
            (_, Goal::Run(desired), Reason::RolledBack) => &desired.revision.id,
            _ => want.aim(self.journal(), seen).map_or("", |aim| &aim.revision.id),
        };
        Some(Pending { revision: revision.into(), phase: reason.phase()?.into(), reason: reason.to_string() })
    }

    fn change_problem(&self, pending: Option<&Pending>) -> Option<Problem> {
        let message = match (self.reason(), pending?.revision.as_str()) {
            (reason @ Reason::DiskFailed(_), _) | (reason, "") => reason.to_string(),
            (reason, revision) => format!("revision {revision}: {reason}"),
        };
        problem_of(self.reason(), message)
    }

    fn health_problem(&self, mode: Option<Mode>) -> Option<Problem> {
        let seen = self.seen();
        let health = seen.health();
        if self.journal().standing.token_revoked && seen.running().is_some() {
            return Some(problem(
                "KubeProxyUnhealthy",
                "kube-proxy's token was revoked when its Node was deleted",
                "restart the kubelet, so that it registers the Node again; the agent then renews the token",
            ));
        }
        let pod = seen.serving().map(|(id, _)| id);
        let crash = pod.and_then(|pod| seen.gate(pod)?.last_crash.as_ref());
        let crash = crash.filter(|crash| seen.now().since(crash.at) < Duration::from_secs(30));
        let last_crash = crash.map(|crash| format!(" (it last {})", crash.how)).unwrap_or_default();
        let remedy = match (health, pod) {
            (Health::Working, _) => return None,
            _ if mode == Some(Mode::Unmanaged) => {
                "the agent leaves an unmanaged node alone; put it right by hand, or manage it again".into()
            }
            (Health::Starting, _) if seen.outside.api_up_since.is_none() => {
                "it can write none until the API server answers, and then does so by itself".into()
            }
            (Health::NotRunning, None) => "it starts when the pending change is through".into(),
            (Health::Silent | Health::Stalled | Health::Refused | Health::CutOff, _) => {
                "the agent restarts it; if that does not help, run `kproxyctl doctor`".into()
            }
            (_, pod) => {
                let name = pod.map(|pod| self.pod_name(pod)).unwrap_or_default();
                format!("if this lasts, read `kubectl -n kube-system logs {name}` and run `kproxyctl doctor`")
            }
        };
        Some(problem("KubeProxyUnhealthy", format!("kube-proxy {}{last_crash}", health.describe()), remedy))
    }

    fn pod_name(&self, pod: &PodId) -> String {
        format!("{}-{}", pod.pod_name(), self.journal().standing.node)
    }

    fn kube_proxy(&self, pod: &PodId, pid: Option<u32>) -> KubeProxy {
        let gate = self.seen().gate(pod).cloned().unwrap_or_default();
        let sample = self.seen().proof_of(pod).and_then(|proof| proof.sample.clone()).unwrap_or_default();
        let last_sync = SignedDuration::try_from_secs_f64(sample.last_sync).ok().filter(SignedDuration::is_positive);
        KubeProxy {
            pod: self.pod_name(pod),
            pid: gate.running_since.and(pid).unwrap_or_default(),
            started_at: gate.running_since.and_then(wall_time).map(to_timestamp),
            restarts: gate.starts.saturating_sub(1),
            crashes: gate.crashes,
            last_sync_at: last_sync.and_then(|since| Timestamp::from_duration(since).ok()).map(to_timestamp),
            cpu_seconds: sample.cpu_seconds,
            memory_bytes: sample.memory_bytes as u64,
            version: sample.version,
        }
    }

    fn holds(&self) -> Vec<UnmanagedHold> {
        let hold = |source: Source, detail: &str| UnmanagedHold {
            source: source.into(),
            detail: detail.into(),
            ..Default::default()
        };
        let in_cluster = self.journal().standing.holds.iter().map(|held| match held {
            Hold::Entry { key } => hold(Source::Override, key),
            Hold::Annotation => hold(Source::Annotation, ""),
        });
        let local = self.seen().survey.local_flag.as_ref().map(|flag| UnmanagedHold {
            since: flag.since.map(to_timestamp),
            until: flag.until.map(to_timestamp),
            ..hold(Source::Local, &flag.reason)
        });
        in_cluster.chain(local).collect()
    }
}

fn problem_of(reason: &Reason, message: String) -> Option<Problem> {
    reason.trouble().map(|(kind, remedy)| problem(kind, message, remedy))
}

/// The time of boot is rounded, so that a status does not change just by being taken again.
fn wall_time(time: BootTime) -> Option<Timestamp> {
    let since_boot = |time: BootTime| time.since(BootTime::default());
    let boot = Timestamp::now().checked_sub(since_boot(BootTime::now())).ok()?.round(Unit::Second).ok()?;
    boot.checked_add(since_boot(time)).ok()
}

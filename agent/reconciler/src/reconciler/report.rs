//! The node's report to the fleet.

use kproxy_fleet::{Held, Prepared, Progress, Report};
use kproxy_proto::Status;

use super::{Cluster, Reconciler};
use crate::{
    cluster::Prepare,
    decide::Course,
    observed::PullFailure,
    proof::Health,
    reason::Reason,
    spec::{DISABLED, Desired},
};

impl Reconciler {
    pub(super) fn report(&self, status: &Status, course: &Course, cluster: &Cluster) -> Report {
        let (inputs, observed) = (self.inputs(), &self.observed);
        let desired = if let Desired::Managed(desired) = &self.spec.desired { Some(desired) } else { None };
        let restart = course.held_restart.as_ref();
        let tried = observed.trial().and_then(|trial| observed.target_of(&trial.pod)).filter(|it| !it.is_debug);
        let target = match (restart.or(desired), tried) {
            (Some(wanted), tried) if tried.is_none_or(|tried| wanted.is_met_by(tried)) => wanted.key(),
            (_, Some(tried)) => tried.key(),
            _ if self.spec.desired == Desired::Disabled => DISABLED.into(),
            _ => String::new(),
        };

        let prepare = cluster.snapshot.node.prepare;
        let release_pull = self.release_pull.as_ref().and_then(|pull| pull.outcome.as_ref());
        let failed = |cause: String| Progress::Failed { cause, trial: false };
        let takes_part = matches!(self.spec.desired, Desired::Invalid { .. }) || prepare == Some(Prepare::Adopt);
        let is_rolled_back = self.journal.rollback.is_some() && self.spec.desired != Desired::Disabled;
        let progress = match (self.spec.errors.first(), release_pull, restart) {
            _ if tried.is_some() => Progress::Switching,
            (_, Some(Err(failure)), _) if failure.missing => failed(failure.cause.clone()),
            (Some(error), ..) if takes_part => failed(error.to_string()),
            (.., Some(restart)) if observed.confirmed().is_some_and(|own| restart.is_met_by(own)) => Progress::Done,
            _ => match progress(&self.reason) {
                failed @ Progress::Failed { .. } => failed,
                _ if target.is_empty() || is_rolled_back && restart.is_none() => Progress::Idle,
                progress => progress,
            },
        };
        // Where only the kubelet has the credentials, it pulls the provider's image while ours still serves.
        let is_pulled = release_pull.is_some_and(|pulled| !pulled.as_ref().is_err_and(|failure| failure.missing));
        let prepared = match prepare {
            Some(Prepare::Adopt) if self.reason == Reason::Prepared => Some(Prepared::Adopt),
            Some(Prepare::Release) if is_pulled || cluster.desired.provider_image.is_none() => Some(Prepared::Release),
            _ => None,
        };
        let held = restart.and(desired).zip(course.held.as_ref());
        let stays = course.held.is_some() || matches!(progress, Progress::Failed { .. });
        let is_deferred = cluster.desired.deferred.is_some();
        let running =
            observed.confirmed().filter(|own| is_deferred || stays && own.revision.id != status.desired_revision);
        let (listed, real) = (&cluster.facts.addresses, &cluster.facts.host_addresses);
        let differ = real.len() != listed.len() || !real.iter().all(|address| listed.contains(address));
        Report {
            mode: status.mode().name().into(),
            reason: status.reason.clone(),
            healthy: status.healthy,
            recovering: observed.has_working_proxy()
                && matches!(observed.health(), Health::NotRunning | Health::Starting | Health::Disconnected),
            image: status.image.clone(),
            desired_image: status.desired_image.clone(),
            image_source: status.image_source().name().into(),
            revision: status.revision.clone(),
            proxy_mode: status.proxy_mode.clone(),
            overtime_seconds: inputs.overtime(&self.reason).as_secs(),
            running: running.map(|own| own.revision.clone()),
            pending: status.pending.as_ref().map(|pending| pending.reason.clone()).unwrap_or_default(),
            overrides: cluster.snapshot.cluster.overrides.digest().into(),
            adoption_undone: self.undone_adoption(cluster).is_some(),
            retried: self.journal.retried.clone(),
            suspects: inputs.suspected().map(Into::into),
            switched_at: self.journal.probation.as_ref().map(|probation| probation.since),
            held: held.map(|(desired, why)| Held { target: desired.key(), progress: self::progress(why) }),
            addresses: if differ { real.clone() } else { Vec::new() },
            target,
            progress,
            prepared,
            debug: None,
        }
    }
}

fn progress(reason: &Reason) -> Progress {
    use Reason::*;
    match reason {
        Rejected { cause, trial } => Progress::Failed { cause: cause.clone(), trial: *trial },
        PullFailed(PullFailure { missing: true, .. }) | NoCapacity | NotStarting | DiskFailed(_) => {
            Progress::Failed { cause: reason.to_string(), trial: false }
        }
        Unknown | Unmanaged | NothingToRun | RolledBack | Halted(_) | Prepared => Progress::Idle,
        Settled | Stopped => Progress::Done,
        Debouncing | ConsultingFleet | Pulling | PullFailed(_) | Parking | CountFailed(_) | Checking | NoToken
        | ApiServerDown | Interrupted(_) => Progress::Preparing,
        Turn { in_place, .. } => Progress::Ready { in_place: *in_place },
        Rehearsing | Cleaning | Switching | Soaking | Restoring | Draining(_) | Sweeping => Progress::Switching,
    }
}

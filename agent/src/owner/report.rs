//! The node's report to the fleet. Pure.

use kproxy_fleet::{Prepared, Progress, Report};
use kproxy_node::{DISABLED, Goal, Keeper, PullFailure, Reason, Want};
use kproxy_proto::Status;

use super::intent::{Intent, Outlook};
use crate::cluster::Prepare;

/// `providers_image` is the outcome of the pull that `release` asked for.
pub fn report(
    status: &Status,
    keeper: &Keeper,
    want: &Want,
    outlook: &Outlook,
    intent: &Intent,
    providers_image: Option<&Result<(), PullFailure>>,
) -> Report {
    let seen = keeper.seen();
    let desired = match &want.goal {
        Goal::Run(target) => Some(target),
        _ => None,
    };
    let trial = seen.survey.record.as_ref().and_then(|record| record.trial.as_ref());
    let tried = trial.and_then(|trial| seen.survey.pods.get(&trial.pod)?.target.as_ref());
    let target = match (desired, tried) {
        (Some(desired), tried) if tried.is_none_or(|tried| desired.is_met_by(tried)) => desired.key(),
        (_, Some(tried)) => tried.key(),
        _ if want.goal == Goal::Disable => DISABLED.into(),
        _ => String::new(),
    };
    let prepare = outlook.picture.node.prepare;
    let failed = |cause: String| Progress::Failed { cause, trial: false };
    let takes_part = matches!(want.goal, Goal::Keep { .. }) || prepare == Some(Prepare::Adopt);
    let progress = match (intent.errors.first(), providers_image) {
        _ if tried.is_some() => Progress::Switching,
        (_, Some(Err(failure))) if failure.missing => failed(failure.cause.clone()),
        (Some(error), _) if takes_part => failed(error.to_string()),
        _ => progress(keeper, !target.is_empty()),
    };
    // Where only the kubelet has the credentials, it pulls the provider's image while ours still serves.
    let is_pulled = providers_image.is_some_and(|pulled| !pulled.as_ref().is_err_and(|failure| failure.missing));
    let prepared = match prepare {
        Some(Prepare::Adopt) if *keeper.reason() == Reason::Prepared => Some(Prepared::Adopt),
        Some(Prepare::Release) if is_pulled || outlook.resolution.provider_image.is_none() => Some(Prepared::Release),
        _ => None,
    };
    Report {
        mode: status.mode().name().into(),
        reason: status.reason.clone(),
        healthy: status.healthy,
        image: status.image.clone(),
        desired_image: status.desired_image.clone(),
        image_source: status.image_source().name().into(),
        revision: status.revision.clone(),
        pending: status.pending.as_ref().map(|pending| pending.reason.clone()).unwrap_or_default(),
        overrides: outlook.picture.cluster.overrides.digest().into(),
        retried: keeper.journal().retried.clone(),
        target,
        progress,
        prepared,
    }
}

fn progress(keeper: &Keeper, has_target: bool) -> Progress {
    use Reason::*;
    match keeper.reason() {
        Rejected { cause, trial } => Progress::Failed { cause: cause.clone(), trial: *trial },
        reason @ (PullFailed(PullFailure { missing: true, .. }) | NoRoom | NotStarting | DiskFailed(_)) => {
            Progress::Failed { cause: reason.to_string(), trial: false }
        }
        Unknown | HandsOff | NothingToRun | RolledBack | Halted(_) | Prepared => Progress::Idle,
        _ if !has_target || keeper.journal().rollback.is_some() => Progress::Idle,
        Settled | Stopped => Progress::Done,
        Calming | Pulling | PullFailed(_) | Parking | CountFailed(_) | Checking | NoToken | ApiServerDown
        | Setback(_) => Progress::Preparing,
        Turn { in_place, .. } => Progress::Ready { in_place: *in_place },
        Cleaning | Switching | Soaking => Progress::Switching,
    }
}

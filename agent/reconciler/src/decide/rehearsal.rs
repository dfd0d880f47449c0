//! Before a working kube-proxy is stopped for another revision, that revision syncs once in a namespace of its own.

use std::time::Duration;

use kproxy_gate::{DEFAULT_METRICS, ModeChange, PodId, Rehearsal, Rehearsed, Verdict};

use super::{Inputs, Step};
use crate::{reason::Reason, target::Target};

/// After this the rules that it wrote are too old to load, and what it showed may no longer hold.
const RESULT_LASTS: Duration = Duration::from_secs(60);
/// Beyond the gate's own limit, for it to set up and to read the rules.
const MARGIN: Duration = Duration::from_secs(60);
/// What a kube-proxy with few Services takes, with its tools.
const LEAST_MEMORY: u64 = 96 << 20;

impl<'a> Inputs<'a> {
    /// `None` once the switch may go ahead.
    pub(super) fn rehearse(self, id: &PodId, target: &Target) -> Option<Step> {
        if !self.calls_for_rehearsal(id, target) || !self.observed.gate(id)?.handles_rules {
            return None;
        }
        // It puts nothing at stake, so it is not worth a probe.
        let ask = || match self.observed.link.up_since() {
            Some(_) => Step::Rehearse(self.rehearsal_of(id, target).into()),
            None => Step::Wait(Reason::ApiServerDown),
        };
        let Some(order) = self.rehearsal_order(id) else { return Some(ask()) };
        let Some(Rehearsed { ended, verdict, .. }) = self.rehearsed(id) else {
            return (self.now < order.asked + order.longest() + MARGIN).then_some(Step::Wait(Reason::Rehearsing));
        };
        let api_was_up = self.observed.link.up_since().is_some_and(|since| since <= order.asked);
        let reject = |cause, trial| Step::Reject { pod: id.clone(), cause, trial };
        match verdict {
            _ if !api_was_up || self.now.since(*ended) > RESULT_LASTS => Some(ask()),
            Verdict::Passed { .. } | Verdict::Skipped { .. } => None,
            // It halts the rollout as a failed trial does.
            Verdict::Failed { cause } => Some(
                self.if_api_answers(reject(format!("in its rehearsal, kube-proxy {cause}"), true), Reason::Rehearsing),
            ),
            Verdict::Refused { services } => Some(reject(refusal(target, services), false)),
            Verdict::CannotDrain { connections } => {
                let remedy = "move to iptables first, use kube-proxy 1.34 or later, or set `rollout.drainTimeout: 0s`";
                Some(reject(
                    format!("this kube-proxy would reset {connections} ipvs connections with no drain; {remedy}"),
                    false,
                ))
            }
        }
    }

    /// A repair and a restart run nothing new. Going back waits only for rules that would otherwise be missing.
    fn calls_for_rehearsal(self, id: &PodId, target: &Target) -> bool {
        let is_new = self.observed.settled().is_some_and(|(settled, _)| settled.revision() != target.revision.id);
        let is_rollback = self.journal.rollback.as_ref().is_some_and(|rollback| rollback.to == *target);
        let needs_rules = self.mode_change(id).is_some_and(ModeChange::needs_preload);
        is_new && (!is_rollback || needs_rules) && self.observed.has_working_proxy()
    }

    fn rehearsal_of(self, id: &PodId, target: &Target) -> Rehearsal {
        let serving = self.observed.proof.as_ref().and_then(|proof| proof.sample.as_ref());
        Rehearsal {
            pod: id.clone(),
            boot: self.observed.files.boot.clone(),
            asked: self.now,
            timeout: self.spec.rollout.trial_timeout,
            // A first sync takes more than a process at rest.
            memory: serving.map_or(0, |sample| (2.0 * sample.memory_bytes) as u64).max(LEAST_MEMORY),
            config: target.revision.node_config().into_owned(),
            metrics: target.revision.metrics_address().unwrap_or(DEFAULT_METRICS),
            families: self.journal.last_status.families.clone(),
            mode_change: self.mode_change(id),
            drains: !self.spec.rollout.drain_timeout.is_zero(),
        }
    }

    fn rehearsal_order(self, id: &PodId) -> Option<&'a Rehearsal> {
        self.record.rehearsal.as_deref().filter(|order| order.pod == *id && order.boot == self.observed.files.boot)
    }

    pub(super) fn rehearsed(self, id: &PodId) -> Option<&'a Rehearsed> {
        let asked = self.rehearsal_order(id)?.asked;
        self.observed.gate(id)?.rehearsed.as_ref().filter(|rehearsed| rehearsed.asked == asked)
    }

    /// How long this pod's kube-proxy took to its first sync, if a rehearsal has measured that.
    pub(super) fn measured_start(self, id: &PodId) -> Option<Duration> {
        if let Verdict::Passed { took } = self.rehearsed(id)?.verdict { Some(took) } else { None }
    }

    /// Why a trial that begins now has had no rehearsal, if it should have had one.
    pub fn why_unrehearsed(self, id: &PodId, in_place: bool) -> Option<String> {
        self.observed.target_of(id).filter(|target| self.calls_for_rehearsal(id, target))?;
        Some(match self.rehearsed(id).map(|rehearsed| &rehearsed.verdict) {
            Some(Verdict::Skipped { cause }) => cause.clone(),
            Some(_) => return None,
            None if in_place => "the node has no room for a second pod".into(),
            None if self.rehearsal_order(id).is_some() => "it did not end in time".into(),
            None => "the pod was parked by an earlier release of kproxy".into(),
        })
    }
}

fn refusal(target: &Target, services: &[String]) -> String {
    const NAMED: usize = 5;
    let more = if services.len() > NAMED { format!(" and {} more", services.len() - NAMED) } else { String::new() };
    let (mode, named) = (target.revision.proxy_mode(), services[..services.len().min(NAMED)].join(", "));
    let remedy = if mode == "ipvs" { "list them in `ipvs.excludeCIDRs`" } else { "move them off this node" };
    format!("in {mode} mode kube-proxy would delete another program's ipvs services, {named}{more}; {remedy}")
}

//! What is wrong on the node and what to do about it, for someone who has not read the manual.

use std::time::Duration;

use kproxy_policy::Mode;
use kproxy_proto::{Pending, Problem};

use super::Reconciler;
use crate::{cluster::Link, proof::Health, reason::Reason};

const ERRORS_SHOWN: usize = 10;
/// For this long, a crash is why kube-proxy has not synced.
const CRASH_EXPLAINS: Duration = Duration::from_secs(30);

fn problem(kind: &str, message: impl Into<String>, remedy: impl Into<String>) -> Problem {
    Problem { kind: kind.into(), message: message.into(), remedy: remedy.into() }
}

impl Reconciler {
    pub(super) fn health_problem(&self) -> Option<Problem> {
        let unhealthy = |message: String, remedy: String| Some(problem("KubeProxyUnhealthy", message, remedy));
        let (observed, health) = (&self.observed, self.observed.health());
        if self.journal.last_status.token_revoked && observed.running().is_some() {
            return unhealthy(
                "kube-proxy's token was revoked, as when its Node, its ServiceAccount or that account's binding is deleted".into(),
                "restart the kubelet to register the Node again, or install the chart again; the agent then renews the token".into(),
            );
        }
        if self.api_is_lost() && matches!(health, Health::Working | Health::Disconnected) {
            let (fault, remedy) = match observed.trial() {
                Some(_) => ("since the switch, so the new revision may be at fault", "the node goes back by itself"),
                None => ("so the server or the network is at fault", "its rules stand, and it catches up by itself"),
            };
            return unhealthy(
                format!("neither kube-proxy nor the agent can reach the API server, {fault}"),
                remedy.into(),
            );
        }
        if health == Health::Working {
            return None;
        }
        let is_between_syncs = matches!(health, Health::NotRunning | Health::Starting);
        let crash = self.crash().filter(|_| is_between_syncs);
        let remedy = self.health_remedy(health, crash.is_some());
        let what = crash.unwrap_or_else(|| health.describe().into());
        let rules =
            if is_between_syncs && observed.has_rules { "; the earlier rules stand, but follow no change" } else { "" };
        unhealthy(format!("kube-proxy {what}{rules}"), remedy)
    }

    /// Reads on from "kube-proxy". It has no count, which would change the node's report at each crash.
    fn crash(&self) -> Option<String> {
        let observed = &self.observed;
        let gate = observed.serving()?.1.gate.as_ref();
        let last =
            gate.and_then(|gate| gate.last_crash.as_ref()).filter(|it| observed.now.since(it.at) < CRASH_EXPLAINS);
        Some(match (last, observed.crashes.is_loop()) {
            (Some(last), true) => format!("keeps crashing, and last {}", last.how),
            (None, true) => "keeps crashing".into(),
            (Some(last), false) if gate.is_some_and(|gate| gate.crashes > 1) => {
                format!("has crashed again: it {}", last.how)
            }
            (Some(last), false) => format!("{}, and is starting again", last.how),
            (None, false) => return None,
        })
    }

    fn health_remedy(&self, health: Health, has_crashed: bool) -> String {
        let (observed, node) = (&self.observed, &self.config.node);
        if self.journal.last_status.mode == Some(Mode::Unmanaged) {
            return "the agent leaves an unmanaged node alone; put it right by hand, or manage it again".into();
        }
        let Some((id, pod)) = observed.serving() else {
            let is_stuck = self.reason.is_trouble() || !self.spec.errors.is_empty();
            return if is_stuck { "see the next problem".into() } else { format!("none yet: {}", self.reason) };
        };
        let way_back = match self.journal.before(id.revision()) {
            Some(earlier) => format!("`kproxyctl rollback --node {node}` goes back to revision {}", earlier.revision.id),
            None => "with no earlier revision here for `kproxyctl rollback`, correct the overrides or run `kproxyctl rollout undo`".into(),
        };
        match health {
            Health::Starting if observed.link.up_since().is_none() => {
                "none here: it syncs by itself once the API server answers".into()
            }
            _ if observed.trial().is_some() && observed.settled().is_some() => {
                "none: a switch is under way, and the node goes back by itself if that fails".into()
            }
            _ if has_crashed => format!("read `kproxyctl logs --previous --node {node}`; if it goes on, {way_back}"),
            Health::Disconnected => "none: it reconnects by itself, within a minute or two".into(),
            Health::Silent | Health::Stalled | Health::Refused | Health::CutOff => {
                format!("the agent restarts it; if that does not help, run `kproxyctl doctor --node {node}`")
            }
            _ if pod.gate.is_none() => {
                format!("the kubelet has yet to start its pod; if this lasts, run `kproxyctl doctor --node {node}`")
            }
            _ => format!("read `kproxyctl logs --node {node}`; if it lasts, {way_back}"),
        }
    }

    /// The watches may be down for a cause that is the agent's alone. A probe takes kube-proxy's own path.
    pub(super) fn api_is_lost(&self) -> bool {
        matches!(self.observed.link, Link::Down { .. })
            && self.observed.probes.accepted_since(self.link_changed).is_none()
    }

    pub(super) fn change_problem(&self, pending: Option<&Pending>) -> Option<Problem> {
        let Pending { revision, reason, .. } = pending?;
        let message = match &self.reason {
            Reason::DiskFailed(cause) => cause.clone(),
            _ if revision.is_empty() => format!("the change is {reason}"),
            _ => format!("revision {revision} is {reason}"),
        };
        self.problem_of(&self.reason, message)
    }

    fn problem_of(&self, reason: &Reason, message: String) -> Option<Problem> {
        reason.trouble(&self.config.node).map(|(kind, remedy)| problem(kind, message, remedy))
    }

    pub(super) fn other_problems(&self) -> Vec<Problem> {
        let (mut problems, node) = (Vec::new(), &self.config.node);
        if let (Link::Down { cause }, None) = (&self.observed.link, &self.config.api_server) {
            let remedy = "set the chart's `apiServer`, or `paths.kubeletKubeconfig`";
            problems.push(problem("NoApiServer", format!("the API server's address is not known: {cause}"), remedy));
        }
        if let (Link::Down { cause }, Some(server)) = (&self.observed.link, &self.config.api_server) {
            let message = format!("the API server at {server} cannot be read, so this may be stale: {cause}");
            let remedy = "nothing is stopped or restarted meanwhile; on the node, run `kproxyctl doctor`";
            problems.push(problem("ApiServerDown", message, remedy));
        }
        problems.extend(self.spec.errors.iter().take(ERRORS_SHOWN).map(|error| {
            let remedy = error.hint().unwrap_or("correct it; `kproxyctl plan` shows every error with its line");
            problem("InvalidOverrides", error.to_string(), remedy)
        }));
        if let (Some(trouble), Link::Up { .. }) = (self.credentials.trouble(), &self.observed.link) {
            let remedy = format!("it is tried again by itself; run `kproxyctl doctor --node {node}`");
            let what = match self.credentials.are_unwanted {
                true => "kube-proxy's token is no longer needed, and cannot be removed",
                false => "kube-proxy has no fresh token for the API server",
            };
            problems.push(problem("TokenFailed", format!("{what}: {trouble}"), remedy));
        }
        problems.extend(self.replacements.error().map(|cause| {
            let message =
                format!("kube-proxy starts once it is known that nothing replaces it, and the search fails: {cause}");
            problem(
                "SearchFailed",
                message,
                "it is tried again by itself; `kubeProxy.enabled: true` starts kube-proxy without it",
            )
        }));
        problems.extend(self.slots_problem());
        problems.extend(self.adoption_problem());
        problems.extend(self.node_problems());
        let unsaved = self.disk.save_error.clone().filter(|_| !matches!(self.reason, Reason::DiskFailed(_)));
        problems.extend(unsaved.and_then(|cause| self.problem_of(&Reason::DiskFailed(cause.clone()), cause)));
        problems
    }
}

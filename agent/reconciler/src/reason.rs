//! Why the reconciler is waiting.

use std::{fmt, time::Duration};

use kproxy_policy::Halt;
use kproxy_proto::Phase;

use crate::{journal::Rejection, observed::PullFailure};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reason {
    #[default]
    Unknown,
    Unmanaged,
    /// Yielded or disabled, and nothing of ours is left.
    Stopped,
    Cleaning,
    NothingToRun,
    Settled,
    RolledBack,
    Debouncing,
    ConsultingFleet,
    Pulling,
    PullFailed(PullFailure),
    Parking,
    CountFailed(String),
    NoCapacity,
    NotStarting,
    Checking,
    Prepared,
    NoToken,
    ApiServerDown,
    Turn {
        in_place: bool,
        paused: bool,
    },
    Rehearsing,
    Switching,
    Soaking,
    Restoring,
    /// For this long at most.
    Draining(Duration),
    Sweeping,
    Interrupted(String),
    Rejected {
        cause: String,
        trial: bool,
    },
    Halted(Halt),
    DiskFailed(String),
}

impl Reason {
    /// `None` when no change is on its way.
    pub fn phase(&self) -> Option<Phase> {
        use Reason::*;
        Some(match self {
            Unknown | Unmanaged | Stopped | NothingToRun | Settled => return None,
            Debouncing | ConsultingFleet | Pulling => Phase::Pulling,
            Parking | Checking => Phase::Parking,
            Prepared | NoToken | ApiServerDown | Turn { .. } => Phase::Waiting,
            Rehearsing => Phase::Rehearsing,
            Cleaning | Switching | Restoring | Sweeping => Phase::Switching,
            Draining(_) => Phase::Draining,
            Soaking => Phase::Soaking,
            PullFailed(_) | CountFailed(_) | NoCapacity | NotStarting | Interrupted(_) | DiskFailed(_) => {
                Phase::Blocked
            }
            Rejected { .. } => Phase::Rejected,
            RolledBack | Halted(_) => Phase::Held,
        })
    }

    /// For someone who has not read the manual. Each way to be stopped says where it failed, and whether it goes on.
    pub fn explained(&self) -> String {
        match self.phase() {
            Some(Phase::Blocked) => format!("blocked for now, and tried again by itself: {self}"),
            _ => self.to_string(),
        }
    }

    /// A name for the trouble and what to do about it on `node`, if the wait is one.
    pub fn trouble(&self, node: &str) -> Option<(&'static str, String)> {
        let failed = |on: &str, retry: &str| {
            format!(
                "read `kproxyctl logs --previous --node {on}`, then correct the change or run `kproxyctl rollout undo`; \
                 if the cause lay elsewhere and is gone, run `{retry}`"
            )
        };
        Some(match self {
            Self::PullFailed(PullFailure { missing: true, .. }) => {
                ("PullFailed", "mirror that image, or correct `images.kubeProxy` in the overrides".into())
            }
            Self::PullFailed(_) => {
                ("PullFailed", "check the registry, and `images.pullSecrets` in the overrides".into())
            }
            Self::CountFailed(_) => {
                ("CountFailed", format!("run `kproxyctl doctor --node {node}`, which checks the pods' cgroups"))
            }
            Self::NoCapacity => ("NoRoom", "move a pod off this node, or lower kube-proxy's requests".into()),
            Self::NotStarting => (
                "PodNotStarting",
                format!(
                    "the kubelet's log says why; `kproxyctl doctor --node {node}` checks that it is given kproxy's pods"
                ),
            ),
            Self::Interrupted(_) => {
                ("Interrupted", format!("if it happens again, run `kproxyctl doctor --node {node}`"))
            }
            Self::Rejected { .. } => ("Rejected", failed(node, &format!("kproxyctl retry --node {node}"))),
            Self::Halted(halt) => ("Halted", failed(&halt.node, "kproxyctl rollout retry")),
            Self::DiskFailed(_) => {
                ("DiskFailed", "free some space, or mount the disk writable; kube-proxy is left running".into())
            }
            _ => return None,
        })
    }

    pub fn is_trouble(&self) -> bool {
        self.trouble("").is_some()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Unknown => "nothing is changed until the cluster has been read",
            Self::Unmanaged => "the node is unmanaged",
            Self::Stopped => "kproxy runs no kube-proxy here",
            Self::Cleaning => "clearing the Service rules",
            Self::NothingToRun => "there is no revision to run",
            Self::Settled => "up to date",
            Self::RolledBack => {
                "held, as this node was rolled back; that lasts until the next change, or `kproxyctl retry`"
            }
            Self::Debouncing => "waiting for the edits to stop",
            Self::ConsultingFleet => "finding out which revision last worked on the other nodes",
            Self::Pulling => "pulling the image",
            Self::PullFailed(failure) => &failure.cause,
            Self::Parking => "waiting for the kubelet to start the new pod",
            Self::CountFailed(cause) => return write!(out, "cannot tell whether a second pod fits: {cause}"),
            Self::NoCapacity => "the new pod does not fit on this node without evicting another",
            Self::NotStarting => "the kubelet has not started the new pod for over a minute",
            Self::Checking => "the new pod is checking its configuration",
            Self::Prepared => "ready, and waiting for the other kube-proxy to leave",
            Self::NoToken => "waiting for a token that the API server accepts from kube-proxy",
            Self::ApiServerDown => "waiting for the API server, as the new kube-proxy could not sync without it",
            Self::Turn { paused: true, .. } => "ready, but the rollout is paused until `kproxyctl rollout resume`",
            Self::Turn { in_place: true, .. } => {
                "waiting for its turn in the rollout; the node is full, so the pod is replaced in place"
            }
            Self::Turn { .. } => "ready, and waiting for its turn in the rollout",
            Self::Rehearsing => "rehearsing in a network namespace of its own, while the old kube-proxy serves",
            Self::Restoring => "going back: the rules from before the switch are being put back",
            Self::Draining(timeout) => {
                let timeout = jiff::SignedDuration::try_from(*timeout).unwrap_or_default();
                return write!(
                    out,
                    "draining: connections established through ipvs get {timeout:#} to end, and are then cut"
                );
            }
            Self::Sweeping => "removing what other proxy modes have left",
            Self::Switching => "waiting for kube-proxy's first sync",
            Self::Soaking => "kube-proxy has synced, and must now stay healthy for `rollout.soak`",
            Self::Interrupted(cause) => return write!(out, "the last try was interrupted: {cause}"),
            Self::Rejected { cause, .. } => return write!(out, "rejected, as it failed on this node: {cause}"),
            Self::Halted(halt) => return halt.fmt(out),
            Self::DiskFailed(cause) => cause,
        })
    }
}

impl From<&Rejection> for Reason {
    fn from(rejection: &Rejection) -> Self {
        Self::Rejected { cause: rejection.cause.clone(), trial: rejection.trial }
    }
}

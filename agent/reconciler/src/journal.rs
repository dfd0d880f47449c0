//! What the agent remembers across restarts. Nothing here decides who runs, so losing it stops nothing.

use std::path::PathBuf;

use jiff::Timestamp;
use kproxy_policy::{DesiredState, HostFacts, ImageSource, Memory, Mode};
use serde::{Deserialize, Serialize};

use crate::{local_flag::LocalFlag, metrics::Family, target::Target};

const HISTORY_ENTRIES: usize = 100;
/// Older entries lose their detail, which keeps the journal small.
const DETAILED_ENTRIES: usize = 10;
const REJECTIONS: usize = 32;
const CONFIRMED_TARGETS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    /// Of the last pod made. An id is never used twice, as the gate of a removed pod can linger.
    pub serial: u64,
    pub history: Vec<Entry>,
    pub rejections: Vec<Rejection>,
    /// What a rollback can return to, oldest first.
    pub confirmed: Vec<Target>,
    pub rollback: Option<Rollback>,
    /// The last fleet-wide retry that was acted on.
    pub retried: String,
    pub memory: Memory,
    #[serde(rename = "standing")]
    pub last_status: LastStatus,
    /// The last fleet-wide restart that asks nothing more of this node: empty for none, `None` until that is known.
    #[serde(default)]
    pub restarted_at: Option<String>,
    /// Likewise, of the provider's DaemonSet. The first that an agent sees is from before its time.
    #[serde(default)]
    pub provider_restarted_at: Option<String>,
    /// The UID of the Node that was adopted with success. If that loses its label, someone has released it.
    #[serde(default)]
    pub adopted_as: Option<String>,
    /// Traffic passed through the node's rules before the last switch, and so must after it.
    #[serde(default)]
    pub service_worked: bool,
    #[serde(default)]
    pub suspicion: Option<Suspicion>,
    #[serde(default)]
    pub probation: Option<Probation>,
    /// Set if the last trial had to do without its rehearsal.
    #[serde(default)]
    pub unrehearsed: Option<Unrehearsed>,
    /// Images that the kubelet would refuse a static pod.
    #[serde(default)]
    pub images_needing_secret: std::collections::BTreeSet<String>,
    /// A debug pod that this does not name is on its way out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debug: Option<DebugOverride>,
}

/// What `kproxyctl debug` has laid over the node's revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DebugOverride {
    pub documents: String,
    pub target: Target,
    pub pull_secrets: Vec<String>,
    /// In words, with no value that could be a secret.
    pub changes: String,
    pub since: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unrehearsed {
    pub revision: String,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub kind: Kind,
    pub message: String,
    pub revision: String,
    pub image: String,
    pub caller: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    ModeChanged,
    InvalidOverrides,
    Skipped,
    PullFailed,
    Switching,
    Confirmed,
    Swept,
    SweepFailed,
    Rejected,
    Interrupted,
    Stopped,
    Crashed,
    Restarted,
    Repaired,
    HandEdit,
    StateRebuilt,
    RolledBack,
    Reverted,
    Retried,
    Unmanaged,
    Managed,
    Adopting,
    AdoptionFailed,
    AdoptionUndone,
    TaintLifted,
    DebugStarted,
    DebugEnded,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

impl Kind {
    pub fn is_warning(self) -> bool {
        use Kind::*;
        matches!(
            self,
            InvalidOverrides
                | PullFailed
                | Rejected
                | Reverted
                | Interrupted
                | Crashed
                | Repaired
                | HandEdit
                | StateRebuilt
                | SweepFailed
                | AdoptionFailed
                | AdoptionUndone
        )
    }
}

impl Entry {
    /// The reconciler gives it its time.
    pub(crate) fn new(kind: Kind, message: impl Into<String>, about: Option<&Target>) -> Self {
        let (revision, image) = about.map(|it| (it.revision.id.clone(), it.revision.image.clone())).unwrap_or_default();
        let (time, caller, detail) = Default::default();
        Self { time, kind, message: message.into(), revision, image, caller, detail }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub target: String,
    pub cause: String,
    /// Whether it got as far as running.
    pub trial: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub to: Target,
    /// It holds while this revision is the desired one.
    pub instead_of: String,
    /// Set if the node went back by itself: the rejection to record if that cures it.
    #[serde(default)]
    pub blames: Option<Rejection>,
}

/// A revision in whose trial the node lost the API server, or rebooted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspicion {
    pub revision: String,
    /// How often going back from it restored the link.
    pub cut_offs: u32,
}

/// Of the revision that was confirmed last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probation {
    pub revision: String,
    pub since: Timestamp,
    pub is_over: bool,
}

/// The agent's last word on the node, for when the API server or the agent itself is away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastStatus {
    pub node: String,
    pub static_pod_dir: PathBuf,
    pub families: Vec<Family>,
    pub server_version: Option<String>,
    pub mode: Option<Mode>,
    pub reason: String,
    pub since: Option<Timestamp>,
    /// What holds the node unmanaged from within the cluster.
    pub holds: Vec<Hold>,
    pub desired: Option<DesiredRevision>,
    /// The token is dead, as with its Node or its account. kube-proxy's open watches outlive it by minutes, so its metrics do not show that.
    #[serde(default)]
    pub token_revoked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    Entry { key: String },
    Annotation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DesiredRevision {
    pub revision: String,
    pub image: String,
    pub source: ImageSource,
}

impl LastStatus {
    /// With no news of the cluster, only the node's own flag can change what was known.
    pub fn under(&self, flag: Option<&LocalFlag>) -> Self {
        let (mode, reason) = match flag {
            Some(flag) => {
                let host = HostFacts { local_flag: Some(flag.describe()), ..HostFacts::default() };
                let (mode, reason) = kproxy_policy::mode(&DesiredState::default(), &host);
                (Some(mode), reason)
            }
            None if self.mode == Some(Mode::Unmanaged) && self.holds.is_empty() => (None, String::new()),
            None => (self.mode, self.reason.clone()),
        };
        Self { mode, reason, ..self.clone() }
    }
}

impl Journal {
    /// One that lasts while the revision that is desired now stays so.
    pub fn rollback_to(&self, to: Target) -> Rollback {
        let instead_of = self.last_status.desired.as_ref().map(|it| it.revision.clone()).unwrap_or_default();
        Rollback { to, instead_of, blames: None }
    }

    pub(crate) fn add(&mut self, entry: Entry) {
        push_bounded(&mut self.history, entry, HISTORY_ENTRIES);
        let detailed = self.history.iter_mut().rev().filter(|entry| !entry.detail.is_empty());
        detailed.skip(DETAILED_ENTRIES).for_each(|entry| entry.detail = String::new());
    }

    pub(crate) fn reject(&mut self, rejection: Rejection) {
        push_bounded(&mut self.rejections, rejection, REJECTIONS);
    }

    pub(crate) fn forgive(&mut self, revision: &str) {
        self.rejections.retain(|rejection| kproxy_fleet::revision_of(&rejection.target) != revision);
    }

    /// The last confirmed revision other than `revision`.
    pub(crate) fn before(&self, revision: &str) -> Option<&Target> {
        self.confirmed.iter().rfind(|target| target.revision.id != revision)
    }

    pub(crate) fn confirm(&mut self, target: &Target) {
        self.forgive(&target.revision.id);
        if let Some(known) = self.confirmed.iter().position(|known| known.revision.id == target.revision.id) {
            // What was rolled back from is forgotten, so that a second rollback goes further back.
            let rolled_back = self.rollback.as_ref().is_some_and(|rollback| rollback.to.is_met_by(target));
            self.confirmed.drain(known..if rolled_back { self.confirmed.len() } else { known + 1 });
        }
        push_bounded(&mut self.confirmed, target.clone().unstamped(), CONFIRMED_TARGETS);
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(limit));
}

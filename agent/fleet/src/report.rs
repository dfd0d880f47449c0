//! What a node tells the fleet, and what the fleet tells it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use kproxy_policy::{Halt, Revision};
use serde::{Deserialize, Serialize};

/// For how long after its confirmation a revision is still suspected of what goes wrong on the node.
pub const PROBATION: Duration = Duration::from_secs(3600);

/// Names a revision, with the stamps of fleet-wide restarts, in turns, halts and rejections.
pub fn target_key<'a>(revision: &str, stamps: impl IntoIterator<Item = &'a str>) -> String {
    stamps.into_iter().fold(revision.into(), |key, stamp| format!("{key}+{stamp}"))
}

pub fn revision_of(target: &str) -> &str {
    target.split_once('+').map_or(target, |(revision, _)| revision)
}

/// Whether the failure of one target rules out another, on a node that runs the revision `running`. A new restart stamp
/// makes no revision good, but a node that runs the revision may still restart it.
pub fn rules_out(failed: &str, target: &str, running: &str) -> bool {
    failed == target || revision_of(failed) == revision_of(target) && revision_of(target) != running
}

/// A node's report. It is written only when it changes, so it holds no clock and no counter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub mode: String,
    pub reason: String,
    pub healthy: bool,
    /// It is not healthy, but only as for a while after a restart, a reboot or an outage of the API server.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub recovering: bool,
    pub image: String,
    pub desired_image: String,
    pub image_source: String,
    pub revision: String,
    pub proxy_mode: String,
    /// What the node runs, while it is held back from its desired revision. It is only ever shown, never run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<Arc<Revision>>,
    /// What is pending and why, in one line.
    pub pending: String,
    /// The overrides that this report follows from, as [`kproxy_policy::Overrides::digest`].
    pub overrides: String,
    /// What the node is heading for or has reached: a revision with its restart stamp, or `disabled`. Empty when the
    /// node is unmanaged or yielded, or cannot resolve its documents.
    pub target: String,
    pub progress: Progress,
    /// How much longer than a trial and its soak the present stage of its turn may take: a rehearsal, a trial that the
    /// rehearsal has shown to be slow, or a drain.
    pub overtime_seconds: u64,
    /// Set when the target is a fleet-wide restart of what runs, as the node is held back from its desired revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    /// A revision that may have harmed the node. It goes to no other until that is settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<String>,
    /// When the node last confirmed a new revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switched_at: Option<jiff::Timestamp>,
    /// While this lasts, the node has no target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debug: Option<DebugOverride>,
    /// The answer to the `kproxy/prepare` annotation.
    pub prepared: Option<Prepared>,
    /// The provider's DaemonSet has come back to a node that was adopted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adoption_undone: bool,
    /// The last [`Grant::retry`] that the node has acted on.
    pub retried: String,
    /// The host's addresses, unless they are just those that its Node lists, so that `plan` judges as the agent does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
}

/// What `kproxyctl debug` has laid over the node's revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DebugOverride {
    pub changes: String,
    pub until: jiff::Timestamp,
}

/// The desired target of a node that is held back, and how it fared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub target: String,
    pub progress: Progress,
}

impl Report {
    /// The target that the node should be on in the end, and how far it is from it.
    pub fn desired(&self) -> (&str, &Progress) {
        self.held.as_ref().map_or((&self.target, &self.progress), |held| (&held.target, &held.progress))
    }

    /// Cuts the free text, which may quote a log, to what every reader can afford.
    pub(crate) fn clipped(mut self) -> Self {
        const LONGEST: usize = 1000;
        const MOST_ADDRESSES: usize = 64;
        const LARGEST_REVISION: usize = 32 * 1024;
        let clip = |text: &mut String| text.truncate(text.floor_char_boundary(LONGEST));
        self.addresses.truncate(MOST_ADDRESSES);
        clip(&mut self.reason);
        clip(&mut self.pending);
        for progress in [&mut self.progress].into_iter().chain(self.held.as_mut().map(|held| &mut held.progress)) {
            if let Progress::Failed { cause, .. } = progress {
                clip(cause);
            }
        }
        self.running.take_if(|revision| serde_json::json!(revision).to_string().len() > LARGEST_REVISION);
        self
    }

    /// Only what a coordinator reads, as it holds one for every node.
    pub(crate) fn essentials(self) -> Self {
        let Self { healthy, revision, target, progress, overtime_seconds, held, suspects, retried, .. } = self;
        Self { healthy, revision, target, progress, overtime_seconds, held, suspects, retried, ..Self::default() }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.progress, Progress::Ready { .. })
    }

    pub fn has_reached(&self, target: &str) -> bool {
        self.progress == Progress::Done && self.target == target
    }
}

/// How far a node is from its target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Progress {
    /// It takes no part: it is unmanaged, yielded, rolled back or halted, or has not resolved its documents yet.
    #[default]
    Idle,
    /// It is pulling, parking or checking, or waits out a passing trouble.
    Preparing,
    /// It needs only a turn. A full node switches `in_place`, and should not be the first.
    Ready { in_place: bool },
    /// It is using its turn: to rehearse, for its trial, or to drain.
    Switching,
    /// It runs its target, confirmed.
    Done,
    /// It cannot reach its target without help: broken documents, a missing tag, a failed check or a failed trial.
    /// Only a failed `trial` halts the other nodes.
    Failed { cause: String, trial: bool },
}

/// What a node has made ready for `adopt` or `release`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Prepared {
    /// Our pod is parked and checked.
    Adopt,
    /// The provider's image is on the node.
    Release,
}

/// What the fleet allows a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Grant {
    /// The target that the node may switch to now.
    pub turn: Option<String>,
    /// Of the node's desired target.
    pub halt: Option<Halt>,
    /// Of the restart that a node which is held back makes instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_halt: Option<Halt>,
    /// A new value makes the node forget its rejections.
    pub retry: String,
    /// The last wave that included the node. A turn of that wave, once withdrawn, is never offered again.
    pub wave: u64,
    /// The node repeats each new value, to show that it is alive.
    pub roll_call: u64,
    /// An acceptance that has outlived any trial, and no longer counts against the budget.
    pub lapsed: Option<String>,
}

impl Grant {
    /// The halt that rules out `target`, on a node that runs the revision `running`.
    pub fn halt_of(&self, target: &str, running: &str) -> Option<&Halt> {
        self.halt.iter().chain(&self.restart_halt).find(|halt| rules_out(&halt.target, target, running))
    }
}

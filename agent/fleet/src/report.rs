//! What a node tells the fleet, and what the fleet tells it.

use kproxy_policy::Halt;
use serde::{Deserialize, Serialize};

/// A node's report. It is written only when it changes, so it holds no time and no counter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub mode: String,
    pub reason: String,
    pub healthy: bool,
    pub image: String,
    pub desired_image: String,
    pub image_source: String,
    pub revision: String,
    /// What is pending and why, in one line.
    pub pending: String,
    /// The overrides that this report follows from, as [`kproxy_policy::Overrides::digest`].
    pub overrides: String,
    /// What the node is heading for or has reached: a revision with its restart stamp, or `disabled`. Empty when the
    /// node is unmanaged or yielded, or cannot resolve its documents.
    pub target: String,
    pub progress: Progress,
    /// The answer to the `kproxy/prepare` annotation.
    pub prepared: Option<Prepared>,
    /// The last [`Grant::retry`] that the node has acted on.
    pub retried: String,
}

impl Report {
    /// Cuts the free text, which may quote a log, to what every reader can afford.
    pub(crate) fn clipped(mut self) -> Self {
        const LONGEST: usize = 1000;
        let clip = |text: &mut String| text.truncate(text.floor_char_boundary(LONGEST));
        clip(&mut self.reason);
        clip(&mut self.pending);
        if let Progress::Failed { cause, .. } = &mut self.progress {
            clip(cause);
        }
        self
    }

    /// Only what a coordinator reads, as it holds one for every node.
    pub(crate) fn essentials(self) -> Self {
        let Self { healthy, target, progress, retried, .. } = self;
        Self { healthy, target, progress, retried, ..Self::default() }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.progress, Progress::Ready { .. })
    }

    pub(crate) fn has_reached(&self, target: &str) -> bool {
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
    /// Its trial is running.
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
    pub halt: Option<Halt>,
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
    /// The halt, if it is for `target`.
    pub fn halt_of(&self, target: &str) -> Option<&Halt> {
        self.halt.as_ref().filter(|halt| halt.target == target)
    }
}

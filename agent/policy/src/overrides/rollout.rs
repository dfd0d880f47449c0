//! How a change spreads over the fleet.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{compose::Composed, json, units};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Count(usize),
    Percent(u8),
}

impl MaxUnavailable {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| (1..=100).contains(share)).map(Self::Percent),
            None => text.parse().ok().filter(|count| *count >= 1).map(Self::Count),
        }
    }

    /// How many of so many nodes may switch at once. A share is rounded down, but never below one.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count.max(1),
            Self::Percent(share) => (nodes * usize::from(share) / 100).max(1),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub max_unavailable: MaxUnavailable,
    pub trial_timeout: Duration,
    pub soak: Duration,
    pub canary_soak: Duration,
    pub paused: bool,
    pub restarted_at: Option<String>,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: MaxUnavailable::Percent(10),
            trial_timeout: Duration::from_secs(120),
            soak: Duration::from_secs(10),
            canary_soak: Duration::from_secs(60),
            paused: false,
            restarted_at: None,
        }
    }
}

impl Rollout {
    pub(super) fn new(composed: &Composed, paused: bool) -> Self {
        let default = Self::default();
        let text = |path| Some(composed.value(path)).filter(|value| !value.is_null()).map(json::plain);
        let time = |path| units::duration(&text(path)?);
        let budget = text("rollout.maxUnavailable").and_then(|text| MaxUnavailable::parse(&text));
        Self {
            max_unavailable: budget.unwrap_or(default.max_unavailable),
            trial_timeout: time("rollout.trialTimeout").unwrap_or(default.trial_timeout),
            soak: time("rollout.soak").unwrap_or(default.soak),
            canary_soak: time("rollout.canarySoak").unwrap_or(default.canary_soak),
            paused,
            restarted_at: text("rollout.restartedAt").filter(|text| !text.is_empty()),
        }
    }
}

/// A target that failed its trial on some node, and so goes to no other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub target: String,
    pub node: String,
    pub cause: String,
}

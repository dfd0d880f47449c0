//! How a change spreads over the fleet.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    compose::Composed,
    json,
    units::{self, MaxUnavailable},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub max_unavailable: MaxUnavailable,
    pub trial_timeout: Duration,
    pub soak: Duration,
    pub canary_soak: Duration,
    /// How long connections that a change would cut are given to end.
    pub drain_timeout: Duration,
    pub paused: bool,
    pub restarted_at: Option<String>,
}

impl Default for Rollout {
    fn default() -> Self {
        Self::new(&Composed::default(), false)
    }
}

impl Rollout {
    pub(super) fn new(composed: &Composed, paused: bool) -> Self {
        let text = |path| Some(composed.value(path)).filter(|value| !value.is_null()).map(json::plain);
        let time =
            |path, default| text(path).and_then(|text| units::duration(&text)).unwrap_or(Duration::from_secs(default));
        let budget = text("rollout.maxUnavailable").and_then(|text| MaxUnavailable::parse(&text));
        Self {
            max_unavailable: budget.unwrap_or(MaxUnavailable::Percent(10)),
            trial_timeout: time("rollout.trialTimeout", 120),
            soak: time("rollout.soak", 10),
            canary_soak: time("rollout.canarySoak", 60),
            drain_timeout: time("rollout.drainTimeout", 600),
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

/// Reads on from "the revision is".
impl std::fmt::Display for Halt {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "halted on all nodes, as it failed on {}: {}", self.node, self.cause)
    }
}

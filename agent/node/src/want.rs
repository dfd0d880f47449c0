//! What the cluster wants of this node.

use std::sync::Arc;

use kproxy_policy::{Halt, Revision, Rollout};
use serde::{Deserialize, Serialize};

/// The key under which stopping kube-proxy takes its turn.
pub const DISABLED: &str = "disabled";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Want {
    pub goal: Goal,
    pub pull_secrets: Vec<String>,
    pub rollout: Rollout,
    /// The key of the target that the node may switch to.
    pub turn: Option<String>,
    pub halt: Option<Halt>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Goal {
    /// The node may have been marked unmanaged, for all we know.
    #[default]
    Unknown,
    HandsOff,
    Disable,
    /// Run none, but have `prepare` parked and checked for an adoption.
    Yield {
        prepare: Option<Target>,
    },
    Run(Target),
    /// The documents are broken: keep what runs, and start `otherwise` only if nothing does.
    Keep {
        otherwise: Option<Target>,
    },
}

/// What one pod is made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub revision: Arc<Revision>,
    /// A fleet-wide restart is a switch to a second pod of the same revision, and so has a trial and a turn.
    pub restarted_at: Option<String>,
    /// The configuration's fields that users set, which kube-proxy must not skip.
    pub user_fields: Vec<String>,
}

impl Target {
    /// Names the target in turns, halts and rejections.
    pub fn key(&self) -> String {
        match &self.restarted_at {
            Some(stamp) => format!("{}+{stamp}", self.revision.id),
            None => self.revision.id.clone(),
        }
    }

    /// Taking the restart stamp away restarts nothing.
    pub fn is_met_by(&self, running: &Self) -> bool {
        self.revision.id == running.revision.id
            && (self.restarted_at.is_none() || self.restarted_at == running.restarted_at)
    }
}

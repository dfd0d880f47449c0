//! What one pod is made from.

use std::sync::Arc;

use kproxy_policy::{DesiredState, Revision};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub revision: Arc<Revision>,
    /// A fleet-wide restart is a switch to a second pod of the same revision, and so has a trial and a turn.
    pub restarted_at: Option<String>,
    /// Likewise, for `kubectl rollout restart` on the provider's DaemonSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_restarted_at: Option<String>,
    /// The configuration's fields that users set, which kube-proxy must not skip.
    pub user_fields: Vec<String>,
    /// It is for this node alone and for a time, so the fleet learns nothing from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_debug: bool,
}

impl Target {
    pub fn of(desired: &DesiredState) -> Option<Self> {
        desired.effective.as_ref().map(|effective| Self {
            revision: Arc::new(effective.revision.clone()),
            restarted_at: desired.rollout.restarted_at.clone(),
            provider_restarted_at: None,
            user_fields: effective.user_fields.clone(),
            is_debug: false,
        })
    }

    /// Names the target in turns, halts and rejections.
    pub fn key(&self) -> String {
        kproxy_fleet::target_key(&self.revision.id, self.stamps().into_iter().flatten())
    }

    pub fn stamps(&self) -> [Option<&str>; 2] {
        [self.restarted_at.as_deref(), self.provider_restarted_at.as_deref()]
    }

    pub fn unstamped(self) -> Self {
        Self { restarted_at: None, provider_restarted_at: None, ..self }
    }

    /// Also with the node's address as it is now, if the revision uses that.
    pub fn is_met_by(&self, running: &Self) -> bool {
        self.is_same_for_fleet(running) && self.revision.node_ip == running.revision.node_ip
    }

    /// Taking a restart stamp away restarts nothing.
    pub fn is_same_for_fleet(&self, running: &Self) -> bool {
        self.revision.id == running.revision.id
            && self.is_debug == running.is_debug
            && self.stamps().into_iter().zip(running.stamps()).all(|(wanted, has)| wanted.is_none() || wanted == has)
    }
}

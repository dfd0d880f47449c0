//! The agent's writes to its own Node.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kproxy_policy::names::{LAUNCHER_LABEL, MANAGED_LABEL, NOT_READY_TAINT, READY_CONDITION, SLOTS};
use kproxy_reconciler::{Condition, NodeEdit};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::Api;

/// Well within the pod's grace period.
const SIGN_OFF_WITHIN: Duration = Duration::from_secs(2);

pub async fn edit(api: &Api, node: &str, edit: &NodeEdit) -> anyhow::Result<()> {
    let (subresource, format, patch) = match edit {
        NodeEdit::Adopted(adopted) => {
            ("", "merge-patch", json!({"metadata": {"labels": {MANAGED_LABEL: adopted.then_some("true")}}}))
        }
        NodeEdit::Slots(wanted) => {
            ("", "merge-patch", json!({"metadata": {"labels": {LAUNCHER_LABEL: wanted.then_some(SLOTS)}}}))
        }
        // Taints have no merge key, and others add and remove theirs while a node starts.
        NodeEdit::LiftTaint(place) => {
            let path = format!("/spec/taints/{place}");
            let is_ours = json!({"op": "test", "path": format!("{path}/key"), "value": NOT_READY_TAINT});
            ("", "json-patch", json!([is_ours, {"op": "remove", "path": path}]))
        }
        NodeEdit::Condition { condition: Condition { healthy, reason, message }, is_transition } => {
            let now = format!("{:.0}", jiff::Timestamp::now());
            let status = healthy.map_or("Unknown", |healthy| if healthy { "True" } else { "False" });
            let mut condition = json!({
                "type": READY_CONDITION, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now,
            });
            if *is_transition {
                condition["lastTransitionTime"] = now.into();
            }
            ("/status", "strategic-merge-patch", json!({"status": {"conditions": [condition]}}))
        }
    };
    let request = http::Request::patch(format!("{}/{node}{subresource}", Node::url_path(&(), None)))
        .header(http::header::CONTENT_TYPE, format!("application/{format}+json"))
        .body(patch.to_string().into_bytes())?;
    api.fetch::<IgnoredAny>(request).await.map(drop)
}

/// Nothing else keeps the condition true, so an agent that is told to stop says that it no longer knows.
pub struct SignOff {
    pub(crate) api: Api,
    pub(crate) node: String,
}

impl SignOff {
    pub async fn send(self) {
        let message = "kproxy's agent has stopped, so nothing checks kube-proxy; it goes on running as it was".into();
        let condition = Condition { healthy: None, reason: "AgentStopped".into(), message };
        let unknown = NodeEdit::Condition { condition, is_transition: true };
        let written = tokio::time::timeout(SIGN_OFF_WITHIN, edit(&self.api, &self.node, &unknown)).await;
        if let Err(error) = written.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("the Node's condition {READY_CONDITION} stays as it is: {error}");
        }
    }
}

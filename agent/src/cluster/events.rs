//! Each entry of the history as an Event on the Node.

use kproxy_node::Entry;
use serde_json::json;
use tokio::sync::mpsc;

use super::Api;

const LONGEST_MESSAGE: usize = 1024;

/// An Event that cannot be posted is dropped: the history and the log have it.
pub async fn post(api: Api, node: String, mut entries: mpsc::Receiver<(Entry, String)>) {
    while let Some((entry, node_uid)) = entries.recv().await {
        let time = format!("{:.0}", entry.time);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "kproxy-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid},
            "source": {"component": "kproxy-agent", "host": node},
            "type": if entry.kind.is_warning() { "Warning" } else { "Normal" },
            "reason": format!("{:?}", entry.kind),
            "message": entry.message[..entry.message.floor_char_boundary(LONGEST_MESSAGE)],
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        if let Err(error) = api.post("/api/v1/namespaces/default/events", &event).await {
            tracing::debug!("cannot post an Event: {error}");
        }
    }
}

//! A node's past revisions and actions.

use kproxy_proto::HistoryEntry;
use serde_json::{Value, json};

use super::time::exact;
use crate::output::{Span, Text, dim, plain};

pub fn data(entries: &[HistoryEntry]) -> Value {
    let entries = entries.iter().map(|entry| {
        json!({
            "time": exact(entry.time),
            "kind": entry.kind,
            "message": entry.message,
            "revision": entry.revision,
            "image": entry.image,
            "caller": entry.caller,
            "detail": entry.detail,
        })
    });
    json!({"entries": Value::from_iter(entries)})
}

pub fn table(entries: &[HistoryEntry]) -> Text {
    if entries.is_empty() {
        return Text::of("Nothing has happened on this node yet.");
    }
    let mut text = Text::default();
    text.table(&["TIME", "EVENT", "REVISION", "WHAT"], entries.iter().flat_map(rows));
    text
}

fn rows(entry: &HistoryEntry) -> Vec<Vec<Span>> {
    /// The end of kube-proxy's output, or of an edited file.
    const DETAIL_LINES: usize = 8;
    let mut what = entry.message.clone();
    if !entry.image.is_empty() && !what.contains(&entry.image) {
        what = format!("{what} ({})", entry.image);
    }
    if !entry.caller.is_empty() {
        what = format!("{what}, asked by {}", entry.caller);
    }
    let first =
        vec![exact(entry.time).unwrap_or_default().into(), plain(&entry.kind), plain(&entry.revision), what.into()];
    let hidden = entry.detail.lines().count().saturating_sub(DETAIL_LINES);
    let more = (hidden > 0).then(|| format!("({hidden} more lines in `-o yaml`)"));
    let detail = more.into_iter().chain(entry.detail.lines().skip(hidden).map(|line| format!("| {line}")));
    [first].into_iter().chain(detail.map(|line| vec!["".into(), "".into(), "".into(), dim(line)])).collect()
}

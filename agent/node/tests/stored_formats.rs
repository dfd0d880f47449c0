//! What a release has stored opens whole. `format-1` is from a real node, rolled back and then unmanaged; only its gate
//! is a stand-in, and its flag lasts longer. It is never edited: a new format gets a folder of its own.

use std::{fs, path::Path};

use kproxy_gate::Layout;
use kproxy_node::{Disk, StaticPods, Store};
use kproxy_reconciler::Integrity;
use serde_json::{Value, json};

/// A later release may add fields, but must lose none.
fn keeps(read: &Value, stored: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields.iter().all(|(name, field)| keeps(&read[name], field)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| keeps(&read[index], item)),
        _ => read == stored,
    }
}

#[test]
fn format_1_opens_whole() {
    // A copy, as what cannot be read is renamed.
    let folder = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    assert!(std::process::Command::new("cp").arg("-R").args([&fixture, folder.path()]).status().unwrap().success());
    let state = folder.path().join("format-1");
    let layout = Layout { state: state.clone(), run: folder.path().join("run") };
    let static_pods = StaticPods(state.join("manifests"));
    let mut store = Store::new("n1".into(), layout, move || Ok(static_pods.clone()), state.join("no-gate"));

    let (journal, files) = (store.read_journal().unwrap(), store.read().unwrap());
    let pod = &files.pods[files.record.as_ref().unwrap().settled.as_ref().unwrap()];
    assert_eq!((pod.files, pod.launched, pod.confirmed), (Integrity::Intact, true, true));

    let stored = |file: &str| serde_json::from_slice::<Value>(&fs::read(state.join(file)).unwrap()).unwrap();
    let mut stored_journal = stored("journal.json");
    assert_eq!(stored_journal.as_object_mut().unwrap().remove("version"), Some(json!(1)));
    for (read, stored) in [
        (json!(journal), stored_journal),
        (json!(files.record), stored("record.json")),
        (json!(files.local_flag), stored("unmanaged.json")),
        (json!(pod.target), stored("pods/1e88e9ee92-4/pod.json")["target"].take()),
    ] {
        assert!(keeps(&read, &stored), "{stored:#} was read as {read:#}");
    }
}

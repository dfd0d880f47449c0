//! The real disk.

use std::{
    collections::VecDeque,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use kproxy_gate::{BootTime, Layout, PodId, Record, slot::Slot};
use kproxy_node::{Disk, StaticPods, Store};
use kproxy_policy::{ClusterSnapshot, Memory, Overrides, files::default_node, resolve};
use kproxy_proto::Status;
use kproxy_reconciler::{
    Config, Effect, Event, Integrity, Kind, LauncherKind, Link, NodeInfo, Reconciler, Scan, Snapshot, Target, Time,
    Watches, Write,
};
use serde_json::Value;
use tempfile::TempDir;

struct Node {
    folder: TempDir,
    layout: Layout,
}

impl Node {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("gate"), "a gate").unwrap();
        let layout = Layout { state: folder.path().join("state"), run: folder.path().join("run") };
        Self { folder, layout }
    }

    fn store(&self) -> Store {
        let folder = self.folder.path();
        let static_pods = StaticPods(folder.join("manifests"));
        Store::new("n1".into(), self.layout.clone(), move || Ok(static_pods.clone()), folder.join("gate"))
    }

    fn manifest(&self, pod: &PodId) -> PathBuf {
        self.folder.path().join("manifests").join(pod.manifest_name())
    }

    /// A confirmed pod that the record names.
    fn settled(document: &str) -> (Self, Store, PodId) {
        let (node, target) = (Self::new(), target(document));
        let (mut store, pod) = (node.store(), PodId::new(&target.revision.id, 1));
        let record = Record { settled: Some(pod.clone()), ..Record::default() };
        let (stage, launch) = (Write::Stage(pod.clone(), target), Write::Launch(pod.clone(), LauncherKind::StaticPods));
        for write in [stage, launch, Write::MarkConfirmed(pod.clone()), Write::Record(record)] {
            store.write(write).unwrap();
        }
        (node, store, pod)
    }
}

fn snapshot(document: &str) -> Snapshot {
    let overrides = Overrides::parse(&[("key".into(), document.into())].into());
    let cluster = ClusterSnapshot { overrides, server_version: Some("v1.34.3".into()), ..ClusterSnapshot::default() };
    Snapshot { cluster, node: NodeInfo::from_object(&default_node(Some("v1.34.3"))) }
}

fn target(document: &str) -> Target {
    let Snapshot { cluster, node } = snapshot(document);
    let desired = resolve(&cluster, &node.facts, &Memory::default());
    assert_eq!(desired.errors, []);
    Target::of(&desired).unwrap()
}

/// Runs a new reconciler on the store until it waits. Returns its status, and what it added to the history.
fn reconcile(store: &mut Store) -> (Status, Vec<Kind>) {
    let (mut reconciler, mut kinds) = (Reconciler::new(Config::default()), Vec::new());
    let link = Link::Up { since: BootTime::now() };
    let watches = Watches { snapshot: Some(Arc::new(snapshot(""))), link, node_was_deleted: false };
    let mut events = VecDeque::from([Event::Scanned(Scan::default()), Event::Watches(watches)]);
    while let Some(event) = events.pop_front() {
        for effect in reconciler.handle(event, Time { boot: BootTime::now(), wall: jiff::Timestamp::now() }) {
            match effect {
                Effect::Disk(effect) => events.push_back(store.carry_out(effect)),
                Effect::Announce(entry, _) if entry.kind != Kind::ModeChanged => kinds.push(entry.kind),
                _ => {}
            }
        }
    }
    (reconciler.status(), kinds)
}

fn state_of(store: &mut Store, pod: &PodId) -> Integrity {
    store.read().unwrap().pods[pod].files
}

#[test]
fn whatever_is_deleted_comes_back_with_the_same_bytes() {
    let (node, mut store, pod) = Node::settled("");
    let gate = fs::read_dir(node.layout.gate_programs()).unwrap().next().unwrap().unwrap().path().join("kproxy-gate");
    for file in [node.manifest(&pod), node.layout.config(&pod), node.layout.pod(&pod).join("pod.json"), gate] {
        let before = fs::read(&file).unwrap();
        fs::remove_file(&file).unwrap();
        assert_eq!(reconcile(&mut store).1, [Kind::Repaired]);
        assert_eq!(fs::read(&file).unwrap(), before);
    }
    fs::remove_dir_all(node.layout.pod(&pod)).unwrap();
    reconcile(&mut store);
    assert_eq!(state_of(&mut store, &pod), Integrity::Intact);
}

#[test]
fn an_edit_is_told_from_a_new_agent_with_a_new_gate() {
    let (node, _, pod) = Node::settled("");
    fs::write(node.folder.path().join("gate"), "a newer gate").unwrap();
    let mut store = node.store();
    assert_eq!(state_of(&mut store, &pod), Integrity::Intact);

    fs::write(node.layout.config(&pod), "metricsBindAddress: 127.0.0.1:9").unwrap();
    let edited = &store.read().unwrap().pods[&pod];
    assert_eq!((edited.files, edited.metrics.unwrap().port()), (Integrity::Edited, 9));
    assert!(edited.edits.ends_with("config.yaml\nmetricsBindAddress: 127.0.0.1:9"));
}

#[test]
fn damaged_state_is_set_aside_and_rebuilt_around_the_same_pod() {
    let (node, _, pod) = Node::settled("");
    let manifest = fs::read(node.manifest(&pod)).unwrap();
    for file in [node.layout.record(), node.layout.journal(), node.layout.pod(&pod).join("pod.json")] {
        fs::write(file, "\0\0").unwrap();
    }
    let mut store = node.store();
    assert_eq!(reconcile(&mut store).1, [Kind::StateRebuilt; 3]);
    assert_eq!(store.read().unwrap().record.unwrap().settled.as_ref(), Some(&pod));
    assert_eq!(state_of(&mut store, &pod), Integrity::Intact);
    assert_eq!(fs::read(node.manifest(&pod)).unwrap(), manifest);
    for aside in ["record.damaged", "journal.damaged"] {
        assert_eq!(fs::read(node.layout.state.join(aside)).unwrap(), b"\0\0");
    }
}

#[test]
fn a_gate_is_collected_with_the_last_pod_that_needs_it() {
    let (node, _, old) = Node::settled("");
    fs::write(node.folder.path().join("gate"), "a newer gate").unwrap();
    let (mut store, new) = (node.store(), PodId::new("other", 2));
    store.read().unwrap();
    store.write(Write::Stage(new.clone(), target(""))).unwrap();
    assert_eq!(fs::read_dir(node.layout.gate_programs()).unwrap().count(), 2);
    store.write(Write::Withdraw(old.clone())).unwrap();
    store.write(Write::Discard(old)).unwrap();
    assert_eq!(fs::read_dir(node.layout.gate_programs()).unwrap().count(), 1);
    assert_eq!(state_of(&mut store, &new), Integrity::Intact);
}

/// The kubelet reads YAML 1.1, in which far more words are not strings.
#[test]
fn text_that_looks_like_something_else_is_quoted_in_the_manifest() {
    let words = [
        "yes",
        "No",
        "on",
        "OFF",
        "y",
        "n",
        "~",
        "null",
        "1e3",
        "0x10",
        "0o7",
        "012",
        "1_000",
        "0b1",
        ".inf",
        "2026-01-01",
    ];
    let env: Vec<_> = words.iter().enumerate().map(|(n, word)| format!("{{name: V{n}, value: {word:?}}}")).collect();
    let patch =
        format!("kubeProxy: {{podPatch: {{spec: {{containers: [{{name: kube-proxy, env: [{}]}}]}}}}}}", env.join(","));
    let (node, _, pod) = Node::settled(&patch);
    let manifest = fs::read_to_string(node.manifest(&pod)).unwrap();
    let bare: Vec<_> = words.iter().filter(|word| manifest.contains(&format!("value: {word}\n"))).collect();
    assert!(bare.is_empty(), "{bare:?}");
    let read: Value = serde_saphyr::from_str(&manifest).unwrap();
    assert_eq!(read["spec"]["containers"][0]["env"].as_array().unwrap().len(), words.len());
}

#[test]
fn a_failing_disk_gets_a_rest_and_its_error_stays_the_same() {
    let (node, mut store, pod) = Node::settled("");
    fs::remove_file(node.manifest(&pod)).unwrap();
    fs::remove_dir(node.folder.path().join("manifests")).unwrap();
    // Not even root can create a file there.
    std::os::unix::fs::symlink("/proc/self/fdinfo", node.folder.path().join("manifests")).unwrap();
    let mut pending = || reconcile(&mut store).0.pending.unwrap().reason;
    let first = pending();
    assert!(first.contains("cannot write") && pending() == first, "{first}");
}

#[test]
fn a_file_that_cannot_be_read_for_a_while_is_not_taken_for_damaged() {
    let (node, mut store, pod) = Node::settled("");
    reconcile(&mut store);
    for file in [node.layout.journal(), node.layout.record(), node.layout.pod(&pod).join("pod.json")] {
        // A link to itself fails with an error that is neither "missing" nor "forbidden", even for root.
        let away = node.folder.path().join("away");
        fs::rename(&file, &away).unwrap();
        std::os::unix::fs::symlink(&file, &file).unwrap();
        let (status, noted) = reconcile(&mut node.store());
        assert!(status.reason.contains("cannot read") && noted.is_empty() && file.is_symlink(), "{status:#?}");
        fs::rename(&away, &file).unwrap();
        assert_eq!(reconcile(&mut node.store()).1, []);
    }
}

#[test]
fn slots_hold_two_pods_and_show_an_edit_of_their_files() {
    let (node, target) = (Node::new(), target(""));
    let gate = node.folder.path().join("gate");
    let mut store = Store::new("n1".into(), node.layout.clone(), || Err("there is no folder".into()), gate);
    let [first, second, third] = [1, 2, 3].map(|serial| PodId::new(&target.revision.id, serial));
    let launch = |store: &mut Store, pod: &PodId| {
        store.write(Write::Stage(pod.clone(), target.clone())).unwrap();
        store.write(Write::Launch(pod.clone(), LauncherKind::Slots))
    };
    for pod in [&first, &second, &first] {
        launch(&mut store, pod).unwrap();
    }
    assert!(launch(&mut store, &third).is_err());
    store.write(Write::Withdraw(first.clone())).unwrap();
    launch(&mut store, &third).unwrap();

    let file = Slot::B.file(&node.layout.state);
    fs::write(&file, fs::read_to_string(&file).unwrap().replacen("--hostname-override=n1", "--v=9", 1)).unwrap();
    let files = store.read().unwrap();
    assert_eq!(
        Vec::from_iter(files.pods.values().map(|pod| (pod.launched, pod.slot, pod.files))),
        [
            (false, None, Integrity::Intact),
            (true, Some(Slot::B), Integrity::Edited),
            (true, Some(Slot::A), Integrity::Intact)
        ]
    );
    assert_eq!(files.no_static_pods.as_deref(), Some("there is no folder"));
}

#[test]
fn a_pod_that_moves_leaves_no_manifest_in_the_kubelets_earlier_folder() {
    for launcher in [LauncherKind::Slots, LauncherKind::StaticPods] {
        let (node, _, pod) = Node::settled("");
        let at = |name| node.folder.path().join(name);
        let folder = Arc::new(Mutex::new(Ok(StaticPods(at("manifests")))));
        let kubelet = folder.clone();
        let mut store =
            Store::new("n1".into(), node.layout.clone(), move || kubelet.lock().unwrap().clone(), at("gate"));
        assert!(store.read().unwrap().pods[&pod].launched);

        *folder.lock().unwrap() = match launcher {
            LauncherKind::Slots => Err("there is no folder".into()),
            LauncherKind::StaticPods => Ok(StaticPods(at("elsewhere"))),
        };
        assert!(!store.read().unwrap().pods[&pod].launched);
        store.write(Write::Launch(pod.clone(), launcher)).unwrap();
        assert!(store.read().unwrap().pods[&pod].launched && !node.manifest(&pod).exists());
    }
}

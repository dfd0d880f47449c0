//! The watches, joined into one consistent snapshot of what the cluster wants.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, stream::BoxStream};
use kproxy_gate::BootTime;
use kproxy_policy::{AgentFlags, ClusterSnapshot, NodeFacts, Overrides, names};
use kproxy_reconciler::{Link, NodeInfo, SlotsPod, Snapshot, Watches};
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_stream::StreamMap;

use super::{
    client::{Api, call},
    version,
    watch::{Subject, Update, follow},
};
use crate::settings::Settings;

const NO_NODE: &str = "this node's Node object does not exist";
/// It is watched even while there is none, so that a provider that comes back is noticed at once.
const USUAL_PROVIDER: &str = "kube-proxy";

/// Runs until dropped.
pub async fn gather(api: Api, settings: Settings, known_version: Option<String>, shown: watch::Sender<Watches>) {
    let reconnected = Notify::new();
    let (version_sender, mut version) = watch::channel(known_version.map(Ok));
    let gather = async {
        // One call first, so that the watches find a connection to share.
        let _ = call(api.client().apiserver_version()).await;
        let mut gatherer = Gatherer::new(api.clone(), &settings);
        loop {
            gatherer.align_watches();
            let version_now = version.borrow_and_update().clone();
            let was_up = matches!(shown.borrow().link, Link::Up { .. });
            shown.send_if_modified(|shown| gatherer.update(shown, version_now));
            if !was_up && matches!(shown.borrow().link, Link::Up { .. }) {
                reconnected.notify_one();
            }
            // Each arm is cancel safe: the streams keep their own state.
            tokio::select! {
                Some((subject, update)) = gatherer.watches.next() => gatherer.take(subject, update),
                Ok(()) = version.changed() => gatherer.changed = true,
            }
        }
    };
    tokio::join!(gather, version::follow(&api, &reconnected, version_sender));
}

struct Gatherer {
    api: Api,
    node: Subject,
    slots_pod: Subject,
    flags: AgentFlags,
    watches: StreamMap<Subject, BoxStream<'static, Update>>,
    objects: BTreeMap<Subject, Vec<Value>>,
    troubles: BTreeMap<Subject, String>,
    overrides: Overrides,
    /// The lists of providers that may be out of date, and are being read again.
    searching: BTreeSet<Subject>,
    /// Since the last snapshot.
    changed: bool,
}

fn overrides_subject() -> Subject {
    Subject::ConfigMap { namespace: names::NAMESPACE.into(), name: names::OVERRIDES.into() }
}

fn provider_subject(daemon_set: &Value) -> Subject {
    let field = |name: &str| daemon_set["metadata"][name].as_str().unwrap_or_default().into();
    Subject::Provider { namespace: field("namespace"), name: field("name") }
}

fn provider_lists() -> impl Iterator<Item = Subject> {
    names::PROVIDER_NAMESPACES.into_iter().map(|namespace| Subject::Providers { namespace: namespace.into() })
}

/// Whether another provider may have come with this change: one of them changed or went, or the node was relabelled or
/// is about to be moved.
fn calls_for_search(subject: &Subject, before: &[Value], now: &[Value]) -> bool {
    let marks = |nodes: &[Value]| {
        let metadata = &nodes.first()?["metadata"];
        Some([&metadata["labels"], &metadata["annotations"][names::PREPARE_ANNOTATION]].map(Value::clone))
    };
    match subject {
        Subject::Provider { .. } => before != now,
        Subject::Node(_) => marks(before) != marks(now),
        _ => false,
    }
}

impl Gatherer {
    fn new(api: Api, settings: &Settings) -> Self {
        Self {
            api,
            node: Subject::Node(settings.node.clone()),
            slots_pod: Subject::SlotsPod(settings.node.clone()),
            flags: settings.flags.clone(),
            watches: StreamMap::new(),
            objects: BTreeMap::new(),
            troubles: BTreeMap::new(),
            overrides: Overrides::default(),
            searching: BTreeSet::new(),
            changed: true,
        }
    }

    fn all(&self, is_wanted: fn(&Subject) -> bool) -> Vec<Value> {
        self.objects.iter().filter(|(subject, _)| is_wanted(subject)).flat_map(|(_, objects)| objects.clone()).collect()
    }

    fn listed_providers(&self) -> impl Iterator<Item = &Value> {
        provider_lists().filter_map(|list| self.objects.get(&list)).flatten()
    }

    /// A watch has newer news than the list.
    fn daemon_sets(&self) -> Vec<Value> {
        let mut all = self.all(|subject| matches!(subject, Subject::Provider { .. }));
        all.extend(self.listed_providers().filter(|it| !self.objects.contains_key(&provider_subject(it))).cloned());
        all
    }

    /// Some providers have a DaemonSet for each pool, and only the node's own is watched.
    fn provider_subjects(&self) -> Vec<Subject> {
        let node = self.objects.get(&self.node).and_then(|nodes| nodes.first()).map(NodeFacts::from_object);
        let own = self
            .listed_providers()
            .filter(|it| node.as_ref().is_some_and(|node| kproxy_policy::is_meant_for(it, node)));
        let usual = Subject::Provider { namespace: names::KUBE_SYSTEM.into(), name: USUAL_PROVIDER.into() };
        own.map(provider_subject).chain(provider_lists()).chain([usual]).collect()
    }

    /// Which ConfigMaps matter depends on the DaemonSets.
    fn align_watches(&mut self) {
        let daemon_sets = self.provider_subjects();
        let config_maps = kproxy_policy::wanted_config_maps(&self.daemon_sets());
        let config_maps = config_maps.into_iter().map(|(namespace, name)| Subject::ConfigMap { namespace, name });
        let has_slots = |node: &&Value| node["metadata"]["labels"][names::LAUNCHER_LABEL] == names::SLOTS;
        let slots_pod =
            self.objects.get(&self.node).into_iter().flatten().find(has_slots).map(|_| self.slots_pod.clone());
        let wanted: BTreeSet<_> =
            config_maps.chain(daemon_sets).chain(slots_pod).chain([self.node.clone(), overrides_subject()]).collect();
        for unwanted in self.watches.keys().filter(|subject| !wanted.contains(subject)).cloned().collect::<Vec<_>>() {
            self.watches.remove(&unwanted);
        }
        self.objects.retain(|subject, _| wanted.contains(subject));
        self.troubles.retain(|subject, _| wanted.contains(subject));
        for subject in wanted {
            if !self.watches.contains_key(&subject) {
                self.watches.insert(subject.clone(), follow(&self.api, subject));
            }
        }
    }

    fn take(&mut self, subject: Subject, update: Update) {
        match update {
            Ok(objects) if objects.is_empty() && subject == self.node => {
                self.troubles.insert(subject, NO_NODE.into());
            }
            Ok(mut objects) => {
                if subject == overrides_subject() {
                    self.overrides = objects.pop().as_ref().map(Overrides::from_config_map).unwrap_or_default();
                }
                self.searching.remove(&subject);
                if self.objects.get(&subject).is_some_and(|before| calls_for_search(&subject, before, &objects)) {
                    self.searching.extend(provider_lists());
                    self.watches.extend(provider_lists().map(|list| (list.clone(), follow(&self.api, list))));
                }
                self.troubles.remove(&subject);
                self.objects.insert(subject, objects);
                self.changed = true;
            }
            Err(cause) => {
                self.troubles.insert(subject, cause);
            }
        }
    }

    /// Whether `shown` was changed.
    fn update(&mut self, shown: &mut Watches, version: Option<Result<String, String>>) -> bool {
        let trouble = self.troubles.values().next().or(version.as_ref().and_then(|version| version.as_ref().err()));
        if let Some(cause) = trouble {
            let link = Link::Down { cause: cause.clone() };
            let is_news = !shown.node_was_deleted && self.troubles.get(&self.node).is_some_and(|it| it == NO_NODE);
            shown.node_was_deleted |= is_news;
            return std::mem::replace(&mut shown.link, link.clone()) != link || is_news;
        }
        let is_whole =
            self.searching.is_empty() && self.watches.keys().all(|subject| self.objects.contains_key(subject));
        let node = self.objects.get(&self.node).and_then(|nodes| nodes.first());
        let (true, true, Some(Ok(version)), Some(node)) = (self.changed, is_whole, version, node) else { return false };
        let cluster = ClusterSnapshot {
            overrides: self.overrides.clone(),
            flags: self.flags.clone(),
            server_version: Some(version),
            daemon_sets: self.daemon_sets(),
            config_maps: self.all(|subject| matches!(subject, Subject::ConfigMap { .. })),
        };
        let slots_pod = self.objects.get(&self.slots_pod).into_iter().flatten().find_map(SlotsPod::from_object);
        shown.snapshot =
            Some(Arc::new(Snapshot { cluster, node: NodeInfo { slots_pod, ..NodeInfo::from_object(node) } }));
        shown.node_was_deleted = false;
        if !matches!(shown.link, Link::Up { .. }) {
            shown.link = Link::Up { since: BootTime::now() };
        }
        self.changed = false;
        true
    }
}

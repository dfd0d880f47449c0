//! From a cluster and a node to what the node should run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    checks::{self, Finding, Neighbours, Severity},
    diagnostic::{Diagnostic, Place, printable},
    effective::{EffectiveConfig, Evaluation, Inputs},
    image::{AgentFlags, ImageSource, Versions},
    launcher,
    names::{MANAGED_LABEL, UNMANAGED_ANNOTATION},
    node::{NodeFacts, OS_LABELS},
    overrides::{Index, Overrides, Rollout},
    provider::{ConfigError, Provider, Providers, ServiceProxies},
    reading::Reading,
    revision::Revision,
    setting::Source,
    version::Version,
};

/// What is known of the cluster. An object that could not be looked up must not be passed off as absent.
#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    pub overrides: Overrides,
    pub flags: AgentFlags,
    pub server_version: Option<String>,
    pub daemon_sets: Vec<Value>,
    pub config_maps: Vec<Value>,
}

/// What a node carries from one call of [`resolve`] to the next, across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    provider: Option<Arc<Provider>>,
    /// The keys whose `unmanaged` entry is in force.
    unmanaged_keys: BTreeSet<String>,
    /// `kubeProxy.enabled` when the documents were last sound, if `resolved`.
    enabled: Option<bool>,
    resolved: bool,
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredState {
    /// With errors it comes from the remaining documents, and is only for a node with nothing to keep.
    pub effective: Option<EffectiveConfig>,
    /// Those that concern this node. If there are any, it keeps what it runs.
    pub errors: Vec<Diagnostic>,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
    /// Set if `effective` differs from what the node runs only since kproxy was upgraded, and says how. The node then
    /// keeps what it runs.
    pub deferred: Option<String>,
    pub unmanaged: Vec<UnmanagedBy>,
    pub rollout: Rollout,
    /// Exactly what the provider's DaemonSet, live or retired, would run here.
    pub provider_image: Option<String>,
    /// The stamp of the last `kubectl rollout restart` of the provider's DaemonSet, if that is meant for this node.
    pub provider_restarted_at: Option<String>,
    /// A node that joins here is to be adopted by its agent.
    pub adopts_new_nodes: bool,
    /// The provider's DaemonSet covers the node although it was adopted, or the provider retired.
    pub adoption_undone: bool,
    pub memory: Memory,
    /// `kubeProxy.enabled`.
    pub enabled: Option<bool>,
    /// The kube-proxy DaemonSet that covers the node, as `namespace/name`.
    pub covered_by: Option<String>,
    /// A sign of a replacement that nothing overrules.
    pub replacement: Option<String>,
    /// The node is to run kube-proxy whatever such signs there are.
    pub overrules_replacements: bool,
    /// Why no agent can run on the node.
    pub unsupported: Option<String>,
}

impl DesiredState {
    /// All that is worth saying short of an error, a line each.
    pub fn remarks(&self) -> Vec<String> {
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}"));
        self.deferred.iter().cloned().chain(warnings).chain(self.notes.iter().cloned()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnmanagedBy {
    Entry { key: String },
    Annotation,
}

impl fmt::Display for UnmanagedBy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry { key } => write!(formatter, "an overrides entry in key {}", printable(key)),
            Self::Annotation => write!(formatter, "the Node annotation {UNMANAGED_ANNOTATION}"),
        }
    }
}

pub fn resolve(cluster: &ClusterSnapshot, node: &NodeFacts, memory: &Memory) -> DesiredState {
    Resolver::new(cluster).resolve(node, memory)
}

/// Nodes that agree on the documents that select them and those set aside, the provider and the kubelet's version
/// run the same.
type CacheKey = (Vec<usize>, Vec<Place>, Option<String>, Option<Version>);

/// Reads the cluster once, for many nodes.
pub struct Resolver<'a> {
    cluster: &'a ClusterSnapshot,
    index: Index<'a>,
    live: Providers,
    retired: Result<Providers, Diagnostic>,
    proxies: ServiceProxies,
    neighbours: Neighbours<'a>,
    rollout: Rollout,
    evaluations: Mutex<BTreeMap<CacheKey, Evaluation>>,
}

impl<'a> Resolver<'a> {
    pub fn new(cluster: &'a ClusterSnapshot) -> Self {
        let ClusterSnapshot { daemon_sets, config_maps, .. } = cluster;
        Self {
            cluster,
            index: Index::new(cluster.overrides.documents()),
            live: Providers::new(daemon_sets, config_maps),
            retired: Providers::retired(config_maps),
            proxies: ServiceProxies::new(daemon_sets, config_maps),
            neighbours: Neighbours::new(daemon_sets),
            rollout: cluster.overrides.rollout_for(cluster.server_version.as_deref()),
            evaluations: Mutex::default(),
        }
    }

    pub fn resolve(&self, node: &NodeFacts, memory: &Memory) -> DesiredState {
        let selecting = self.index.selecting(node);
        let unmanaged_keys = self.index.unmanaging(node, &selecting, &memory.unmanaged_keys);
        let live = self.live.for_node(node);
        let found = live.or_else(|| self.retired.as_ref().ok()?.for_node(node));
        let (provider, provider_note) = with_memory(found, memory.provider.as_ref());
        let kubelet = node.kubelet_version.as_deref().and_then(Version::parse);

        let evaluate = |set_aside: &[Place]| {
            let work_out = || {
                let (all, places) = (self.cluster.overrides.documents(), set_aside.iter().collect());
                let documents = self.index.for_all.iter().chain(&selecting).map(|number| &all[*number]);
                let documents = documents.filter(|document| !document.has_any(&places)).collect();
                let discovered = live.map(|provider| provider.image.as_str());
                let versions =
                    Versions { server: self.cluster.server_version.as_deref(), kubelet: kubelet.as_ref(), discovered };
                Inputs { documents, provider: provider.as_deref(), flags: &self.cluster.flags, versions }.evaluate()
            };
            if provider_note.is_some() {
                return work_out();
            }
            let key = (
                selecting.clone(),
                set_aside.to_vec(),
                found.map(|provider| provider.daemon_set.clone()),
                kubelet.clone(),
            );
            self.evaluations.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert_with(work_out).clone()
        };
        let mut evaluation = evaluate(&[]);

        // A broken document must neither start nor stop kube-proxy.
        let enabled = if evaluation.documents_broken && memory.resolved { memory.enabled } else { evaluation.enabled };
        let is_adopted = node.label(MANAGED_LABEL) == Some("true");
        let was_retired = self.retired.as_ref().is_ok_and(|retired| retired.is_meant_for(node));
        let overruled = enabled == Some(true) || is_adopted;
        let replacement = self.proxies.replacements.on(node).filter(|_| !overruled);
        let system = OS_LABELS.iter().find_map(|label| node.label(label)).filter(|system| *system != "linux");

        let is_used = enabled != Some(false) && system.is_none() && (replacement.is_none() || node.running.is_some());
        let is_held = node.unmanaged || !unmanaged_keys.is_empty();
        let check = |evaluation: &mut Evaluation| {
            evaluation.fill_in(node.primary_address());
            if is_used { self.check(evaluation, node, is_held) } else { Vec::new() }
        };
        let (mut set_aside, mut fatal) = (Vec::new(), check(&mut evaluation));
        while !fatal.is_empty() {
            set_aside.extend(fatal);
            let mut remaining = evaluate(&set_aside);
            fatal = check(&mut remaining);
            (evaluation.effective, evaluation.warnings) = (remaining.effective, remaining.warnings);
        }
        evaluation.notes.extend(provider_note);
        if let (None, Err(error)) = (&provider, &self.retired) {
            // Falling to the default would move the choice down the list.
            evaluation.errors.push(error.clone());
            evaluation.effective.take_if(|effective| effective.image_source == ImageSource::Default);
        }

        let resolved = memory.resolved || !evaluation.documents_broken;
        let (reading, deferred) = memory.reading.next(&evaluation, node.running.as_deref(), &self.rollout);
        let entries = unmanaged_keys.iter().map(|key| UnmanagedBy::Entry { key: key.clone() });
        DesiredState {
            deferred,
            effective: evaluation.effective,
            warnings: evaluation.warnings,
            errors: evaluation.errors,
            notes: evaluation.notes.iter().map(|note| printable(note)).collect(),
            unmanaged: entries.chain(node.unmanaged.then_some(UnmanagedBy::Annotation)).collect(),
            rollout: self.rollout.clone(),
            provider_image: found.map(|provider| provider.image.clone()),
            provider_restarted_at: live.and_then(|it| it.restarted_at.clone()).filter(|_| self.live.is_meant_for(node)),
            adopts_new_nodes: self.live.give_up(node),
            adoption_undone: (is_adopted || was_retired) && self.live.cover(node),
            enabled,
            covered_by: self.proxies.covering(node),
            replacement,
            overrules_replacements: overruled,
            unsupported: system.map(|system| format!("this node runs {system}, and kproxy runs only on Linux")),
            memory: Memory { provider, unmanaged_keys, enabled, resolved, reading },
        }
    }

    /// The revision that the documents give the node, whether or not it could work there.
    pub fn revision_of(&self, node: &NodeFacts) -> Option<Revision> {
        let mut unchecked = node.clone();
        unchecked.unmanaged = true;
        Some(self.resolve(&unchecked, &Memory::default()).effective?.revision)
    }

    /// What else a node should know before it goes from one revision, if any, to `to`.
    pub fn warnings(&self, node: &NodeFacts, from: Option<&Revision>, to: &EffectiveConfig) -> Vec<Diagnostic> {
        let changed = from.filter(|from| from.id != to.revision.id);
        let of_change =
            changed.map(|from| checks::of_change(from, &to.revision, &to.settings, node)).unwrap_or_default();
        [of_change, self.neighbours.warnings(node, from, &to.revision)].concat()
    }

    /// Adds what is wrong on this node, and returns the places of the overrides that it cannot start with.
    fn check(&self, evaluation: &mut Evaluation, node: &NodeFacts, is_held: bool) -> Vec<Place> {
        let Some(effective) = &evaluation.effective else { return Vec::new() };
        let unfit = launcher::errors(effective, &node.static_pods);
        (if is_held { &mut evaluation.warnings } else { &mut evaluation.errors }).extend(unfit);
        let mut fatal = Vec::new();
        for finding in checks::on_node(&effective.revision, node) {
            let source = effective.settings.iter().find(|setting| setting.path == finding.path).map(|it| &it.source);
            // What the node has been running with is no reason to hold it back.
            let is_old = match &node.running {
                Some(running) => has_too(running, &effective.revision, &finding, node),
                None => matches!(source, Some(Source::Discovered { .. })) && self.live.is_meant_for(node),
            };
            let place = source.and_then(Source::place);
            let diagnostic = finding.diagnostic.at(place.clone());
            if finding.severity == Severity::Warning || is_old || is_held {
                evaluation.warnings.push(diagnostic);
            } else {
                evaluation.errors.push(diagnostic);
                fatal.extend(place.filter(|_| finding.severity == Severity::Fatal));
            }
        }
        fatal
    }
}

pub(crate) fn has_too(running: &Revision, new: &Revision, finding: &Finding, node: &NodeFacts) -> bool {
    let pointer = finding.path.trim_start_matches("config").replace('.', "/");
    running.config.pointer(&pointer) == new.config.pointer(&pointer) && checks::on_node(running, node).contains(finding)
}
/// The provider to use, and a note if any of it comes from the node's memory.
fn with_memory(
    found: Option<&Arc<Provider>>,
    known: Option<&Arc<Provider>>,
) -> (Option<Arc<Provider>>, Option<String>) {
    match (found, known) {
        (None, Some(known)) => {
            let name = &known.daemon_set;
            let note = format!(
                "DaemonSet {name} is gone: its repository and configuration stay, and the tag follows the API server"
            );
            (Some(known.clone()), Some(note))
        }
        (Some(found), Some(known))
            if let (Some(ConfigError::Broken(why)), None) = (&found.config.error, &known.config.error) =>
        {
            let mut mended = Provider::clone(found);
            mended.config = known.config.clone();
            (Some(Arc::new(mended)), Some(format!("the provider's last known configuration stays, since {why}")))
        }
        _ => (found.cloned(), None),
    }
}

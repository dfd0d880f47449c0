//! Discovery: who else provides Services in the cluster, and how the provider runs kube-proxy.

mod carried;
mod command;
mod config;
mod conntrack;
mod container;
mod replacement;

use std::{collections::BTreeSet, sync::Arc};

pub(crate) use carried::Provider;
pub(crate) use command::{proxy_container, runs, words};
pub(crate) use config::{ConfigError, is_read_anew};
pub(crate) use container::Environment;
use replacement::Replacements;
pub(crate) use replacement::is_on;
pub use replacement::{may_replace, replacement_config_maps};
use serde_json::Value;

use crate::{
    diagnostic::Diagnostic,
    json,
    names::{KUBE_SYSTEM, MANAGED_LABEL, NAMESPACE, PROVIDER_NAMESPACES, RETIRED_PROVIDER, RETIRED_PROVIDER_KEY},
    node::{NodeFacts, Scheduling},
    version::Version,
    yaml,
};

/// The container of a DaemonSet that runs kube-proxy on Linux.
pub(crate) fn linux_proxy(daemon_set: &Value) -> Option<&Value> {
    let spec = json::pod_spec(daemon_set);
    let by_name = || json::items(&spec["containers"]).first().filter(|_| json::name(daemon_set) == "kube-proxy");
    let is_candidate =
        PROVIDER_NAMESPACES.contains(&json::namespace(daemon_set)) && Scheduling::of(daemon_set).admits_linux();
    proxy_container(spec).or_else(by_name).filter(|_| is_candidate)
}

/// Whether this is a provider's Linux kube-proxy DaemonSet in `kube-system`: one that `adopt` patches.
pub fn is_provider(daemon_set: &Value) -> bool {
    json::namespace(daemon_set) == KUBE_SYSTEM && linux_proxy(daemon_set).is_some()
}

/// Whether a DaemonSet runs kube-proxy on Linux, for any provider.
pub fn is_kube_proxy_daemon_set(daemon_set: &Value) -> bool {
    linux_proxy(daemon_set).is_some()
}

/// Whether a DaemonSet is a Linux kube-proxy or a replacement for one. No other bears on a desired state.
pub fn matters(daemon_set: &Value) -> bool {
    is_kube_proxy_daemon_set(daemon_set) || may_replace(daemon_set)
}

/// The names of the ConfigMaps that a DaemonSet's pods refer to, in its namespace.
pub fn config_maps_of(daemon_set: &Value) -> BTreeSet<String> {
    let spec = json::pod_spec(daemon_set);
    let mut references: Vec<_> = json::items(&spec["volumes"]).iter().flat_map(container::config_map_sources).collect();
    for container in json::items(&spec["containers"]).iter().chain(json::items(&spec["initContainers"])) {
        references
            .extend(json::items(&container["env"]).iter().map(|variable| &variable["valueFrom"]["configMapKeyRef"]));
        references.extend(json::items(&container["envFrom"]).iter().map(|source| &source["configMapRef"]));
    }
    references.into_iter().filter_map(|reference| reference["name"].as_str()).map(str::to_owned).collect()
}

/// The namespace and name of every ConfigMap that holds a provider's settings, given these DaemonSets.
pub fn wanted_config_maps(daemon_sets: &[Value]) -> BTreeSet<(String, String)> {
    let providers = daemon_sets.iter().filter(|daemon_set| is_provider(daemon_set));
    let names = providers.flat_map(config_maps_of);
    names.map(|name| (KUBE_SYSTEM.to_owned(), name)).chain([(NAMESPACE.into(), RETIRED_PROVIDER.into())]).collect()
}

/// Whether a file in the static pod folder holds a pod that runs kube-proxy.
pub fn is_kube_proxy_pod(manifest: &[u8]) -> bool {
    yaml::first_value("", &String::from_utf8_lossy(manifest))
        .is_ok_and(|pod| pod["kind"] == "Pod" && runs_kube_proxy(&pod["spec"]))
}

pub fn runs_kube_proxy(pod_spec: &Value) -> bool {
    proxy_container(pod_spec).is_some()
}

/// The providers' DaemonSets among `objects`, lowest version first.
pub(crate) struct Providers(Vec<(Scheduling, Arc<Provider>)>);

impl Providers {
    pub fn new(objects: &[Value], config_maps: &[Value]) -> Self {
        let read = |daemon_set| {
            let provider = Provider::read(daemon_set, linux_proxy(daemon_set)?, config_maps);
            Some((Scheduling::of(daemon_set), Arc::new(provider)))
        };
        let mut providers: Vec<_> = objects.iter().filter(|object| is_provider(object)).filter_map(read).collect();
        providers.sort_by_cached_key(|(_, provider)| {
            let version = Version::of_image(&provider.image);
            (version.is_none(), version, provider.daemon_set.clone())
        });
        Self(providers)
    }

    /// Those that `adopt --retire-provider` saved, if it did.
    pub fn retired(config_maps: &[Value]) -> Result<Self, Diagnostic> {
        let is_saved = |map: &&Value| json::name(map) == RETIRED_PROVIDER && json::namespace(map) == NAMESPACE;
        let Some(saved) = config_maps.iter().find(is_saved) else { return Ok(Self(Vec::new())) };
        match serde_json::from_str::<Value>(json::text(&saved["data"][RETIRED_PROVIDER_KEY])) {
            Ok(list) => Ok(Self::new(json::items(&list["items"]), json::items(&list["items"]))),
            Err(error) => Err(Diagnostic::new(format!(
                "the saved provider in ConfigMap {NAMESPACE}/{RETIRED_PROVIDER} cannot be read: {error}"
            ))
            .with_hint(format!("repair its key {RETIRED_PROVIDER_KEY}, or delete it to use the defaults"))),
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = Version> {
        self.0.iter().filter_map(|(_, provider)| Version::of_image(&provider.image))
    }

    /// Whether one of them runs on the node, or did until it was adopted.
    pub fn is_meant_for(&self, node: &NodeFacts) -> bool {
        self.0.iter().any(|(scheduling, _)| scheduling.is_meant_for(node))
    }

    pub fn cover(&self, node: &NodeFacts) -> bool {
        self.0.iter().any(|(scheduling, _)| scheduling.covers(node))
    }

    /// Whether `adopt ALL` has asked for nodes like this one, and the label would still keep every provider off it.
    pub fn give_up(&self, node: &NodeFacts) -> bool {
        self.0.iter().any(|(scheduling, provider)| provider.adopts_new_nodes && scheduling.is_meant_for(node)) && {
            let mut adopted = node.clone();
            adopted.labels.insert(MANAGED_LABEL.into(), "true".into());
            !self.0.iter().any(|(scheduling, _)| scheduling.selects(&adopted, &[]))
        }
    }

    /// The one for this node, else the lowest version.
    pub fn for_node(&self, node: &NodeFacts) -> Option<&Arc<Provider>> {
        let first =
            |fits: fn(&Scheduling, &NodeFacts) -> bool| self.0.iter().find(|(scheduling, _)| fits(scheduling, node));
        first(Scheduling::covers)
            .or_else(|| first(Scheduling::is_meant_for))
            .or(self.0.first())
            .map(|(_, provider)| provider)
    }
}

/// Everything in the cluster that may serve a node in our place.
pub(crate) struct ServiceProxies {
    kube_proxies: Vec<(Scheduling, String)>,
    pub replacements: Replacements,
}

impl ServiceProxies {
    pub fn new(daemon_sets: &[Value], config_maps: &[Value]) -> Self {
        let mut found: Vec<_> = daemon_sets.iter().filter(|object| is_kube_proxy_daemon_set(object)).collect();
        found.sort_by_cached_key(|object| json::full_name(object));
        Self {
            kube_proxies: found.iter().map(|object| (Scheduling::of(object), json::full_name(object))).collect(),
            replacements: Replacements::new(daemon_sets, &found, config_maps),
        }
    }

    pub fn covering(&self, node: &NodeFacts) -> Option<String> {
        self.kube_proxies.iter().find(|(scheduling, _)| scheduling.covers(node)).map(|(_, name)| name.clone())
    }
}

//! What our pod takes from a provider's DaemonSet, and what it leaves out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    command::{self, Invocation},
    config::{ConfigError, ProviderConfig},
    conntrack,
    container::{ConfigMaps, Environment, volume_of},
};
use crate::{
    diagnostic::quoted,
    json,
    names::ADOPT_NEW_NODES_ANNOTATION,
    pod::{MODULES, XTABLES_LOCK},
    schema::Format,
    setting::{IMAGE, POD, PROGRAM, Path, Setting, Source},
};

/// Labels that would have a controller take our mirror pod for its own.
const CONTROLLERS_LABELS: [&str; 3] =
    ["controller-revision-hash", "pod-template-generation", "addonmanager.kubernetes.io/mode"];
/// What `kubectl rollout restart` writes.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const CONTAINER_EXTRAS: [&str; 5] = ["lifecycle", "livenessProbe", "ports", "readinessProbe", "startupProbe"];
const POD_EXTRAS: [&str; 3] = ["dnsConfig", "hostAliases", "imagePullSecrets"];

/// Nodes store this, so that it outlives the DaemonSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Provider {
    /// As `namespace/name`.
    pub daemon_set: String,
    pub image: String,
    #[serde(rename = "settings")]
    pub config: ProviderConfig,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarted_at: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopts_new_nodes: bool,
    program: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    env: Vec<Value>,
    requests: BTreeMap<String, String>,
    /// The host's path for each of our volumes, by name.
    host_paths: BTreeMap<String, String>,
    left_out: Vec<String>,
}

impl Provider {
    pub(super) fn read(daemon_set: &Value, container: &Value, config_maps: &[Value]) -> Self {
        let spec = json::pod_spec(daemon_set);
        let maps = ConfigMaps { all: config_maps, namespace: json::namespace(daemon_set) };
        let Environment { carried: env, mut left_out, .. } = Environment::of(container, maps);
        let found = command::invocation(container);
        let opaque = found.is_none() && !json::items(&container["command"]).is_empty();
        // With no command, the image's entry point is kube-proxy.
        let invocation = found.unwrap_or_else(|| Invocation {
            program: "kube-proxy".into(),
            arguments: if opaque { Vec::new() } else { command::words(container) },
            scripted: false,
        });
        let mut config = ProviderConfig::read(spec, container, &invocation, maps, &mut left_out);
        if opaque {
            config.error = Some(ConfigError::OutOfReach("its command does not show how kube-proxy is started".into()));
        }
        left_out.extend(invocation.scripted.then(|| "the rest of its start-up script".into()));
        for init in json::items(&spec["initContainers"]) {
            let made_up = conntrack::make_up_for(init, spec, maps, &mut config);
            let remark = if made_up { " (kube-proxy sets its conntrack values instead)" } else { "" };
            left_out.push(format!("the init container {}{remark}", quoted(json::text(&init["name"]))));
        }
        let requests = json::fields(&container["resources"]["requests"]);
        let mut provider = Self {
            daemon_set: json::full_name(daemon_set),
            image: json::text(&container["image"]).trim().to_owned(),
            adopts_new_nodes: daemon_set["metadata"]["annotations"][ADOPT_NEW_NODES_ANNOTATION] == "true",
            program: invocation.program,
            requests: requests.map(|(name, amount)| (name.clone(), json::plain(amount))).collect(),
            config,
            env,
            left_out,
            ..Self::default()
        };
        provider.take_metadata(&daemon_set["spec"]["template"]["metadata"]);
        provider.take_mounts(spec, container);
        provider.list_the_rest(spec, container);
        provider
    }

    fn take_metadata(&mut self, metadata: &Value) {
        for (key, value) in json::fields(&metadata["labels"]) {
            if !CONTROLLERS_LABELS.contains(&key.as_str()) && Format::PodKey.check(key).is_ok() {
                self.labels.insert(key.clone(), json::plain(value));
            }
        }
        for (key, value) in json::fields(&metadata["annotations"]) {
            if key.starts_with("prometheus.io/") {
                self.annotations.insert(key.clone(), json::plain(value));
            } else if key == RESTARTED_AT {
                self.restarted_at = Some(json::plain(value)).filter(|stamp| !stamp.is_empty());
            } else {
                self.left_out.push(format!("the annotation {}", quoted(key)));
            }
        }
    }

    fn take_mounts(&mut self, spec: &Value, container: &Value) {
        for mount in json::items(&container["volumeMounts"]) {
            let (path, volume) = (json::text(&mount["mountPath"]).trim_end_matches('/'), volume_of(spec, mount));
            let ours = [XTABLES_LOCK, MODULES].into_iter().find(|(_, ours)| path.ends_with(ours));
            match (ours, volume["hostPath"]["path"].as_str()) {
                (Some((name, _)), Some(on_host)) => drop(self.host_paths.insert(name.into(), on_host.into())),
                // These hold the configuration and the kubeconfig, which kproxy writes.
                _ if volume["configMap"].is_object() => {}
                _ => self.left_out.push(format!("the mount at {}", quoted(path))),
            }
        }
    }

    fn list_the_rest(&mut self, spec: &Value, container: &Value) {
        let sidecars = json::items(&spec["containers"]).iter().filter(|other| *other != container);
        self.left_out.extend(sidecars.map(|other| format!("the sidecar {}", quoted(json::text(&other["name"])))));
        let limits = json::fields(&container["resources"]["limits"]);
        self.left_out.extend(limits.map(|(name, _)| format!("the limit on {}", quoted(name))));
        for (holder, fields) in [(container, &CONTAINER_EXTRAS[..]), (spec, &POD_EXTRAS)] {
            let present = fields.iter().filter(|field| !holder[field].is_null());
            self.left_out.extend(present.map(|field| format!("its `{field}`")));
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.left_out.iter().map(|what| format!("left out from DaemonSet {}: {what}", self.daemon_set))
    }

    /// Later settings beat earlier ones.
    pub fn settings(&self, is_deleted: bool) -> Vec<Setting> {
        let source = Source::Discovered { daemon_set: self.daemon_set.clone(), is_deleted };
        let mut settings = self.config.settings(&source);
        let mut setting = |path, value: Value| settings.push(Setting::new(path, value, source.clone()));
        setting(Path::of(IMAGE), self.image.as_str().into());
        setting(Path::of(PROGRAM), self.program.as_str().into());
        for (parent, entries) in [
            (Path::of(POD).join("metadata.labels"), &self.labels),
            (Path::of(POD).join("metadata.annotations"), &self.annotations),
            (Path::container().join("resources.requests"), &self.requests),
        ] {
            entries.iter().for_each(|(key, value)| setting(parent.clone().field(key), value.as_str().into()));
        }
        for variable in &self.env {
            setting(Path::container().join("env").item("name", json::text(&variable["name"])), variable.clone());
        }
        for (name, path) in &self.host_paths {
            setting(Path::volume(name).join("hostPath.path"), path.as_str().into());
        }
        settings
    }
}

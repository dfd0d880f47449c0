//! What each node should run, and why: pure functions with no I/O.
#![allow(unused_variables, dead_code)]

pub mod names;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::SocketAddr,
    time::Duration,
};

use kproxy_gate::layout::{Layout, PodId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The parsed keys of the overrides ConfigMap. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Overrides(());
impl Overrides {
    pub fn parse(keys: &BTreeMap<String, String>) -> Self {
        todo!()
    }
    pub fn from_config_map(object: &Value) -> Self {
        todo!()
    }
    /// Everything that is wrong whatever the node, certain conflicts included.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        todo!()
    }
    pub fn digest(&self) -> &str {
        todo!()
    }
    pub fn rollout(&self) -> Rollout {
        todo!()
    }
    /// Every readable `overrides` entry, for `override list`.
    pub fn entries(&self) -> Vec<Entry> {
        todo!()
    }
    /// Every image setting, for `override list`.
    pub fn images(&self) -> Vec<ImageOverride> {
        todo!()
    }
}

/// An `overrides` entry.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub key: String,
    /// `None` for the agent's DaemonSet: every node that the document selects.
    pub node: Option<String>,
    pub unmanaged: bool,
    /// The document's `nodeSelector`, in kubectl's `-l` syntax.
    pub selector: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ImageOverride {
    pub key: String,
    /// `images.kubeProxy` or `images.registry`.
    pub setting: String,
    pub value: String,
    pub selector: Option<String>,
    pub priority: i64,
}

/// `Display` gives one line, `key:line:column: message`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic(());
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub key: String,
    pub line: u32,
    pub column: u32,
}
impl Diagnostic {
    pub fn message(&self) -> &str {
        todo!()
    }
    pub fn place(&self) -> Option<&Place> {
        todo!()
    }
    pub fn hint(&self) -> Option<&str> {
        todo!()
    }
    /// In rustc's style, with the lines shown.
    pub fn render(&self, overrides: &Overrides, colour: bool) -> String {
        todo!()
    }
}
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}
impl std::error::Error for Diagnostic {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Count(usize),
    Percent(u8),
}
impl MaxUnavailable {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(n) => n,
            Self::Percent(p) => nodes * usize::from(p) / 100,
        }
        .max(1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub max_unavailable: MaxUnavailable,
    pub trial_timeout: Duration,
    pub soak: Duration,
    pub canary_soak: Duration,
    pub paused: bool,
    pub restarted_at: Option<String>,
}
impl Default for Rollout {
    fn default() -> Self {
        Self {
            max_unavailable: MaxUnavailable::Percent(10),
            trial_timeout: Duration::from_secs(120),
            soak: Duration::from_secs(10),
            canary_soak: Duration::from_secs(60),
            paused: false,
            restarted_at: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentFlags {
    pub kube_proxy_image: Option<String>,
    pub image_registry: Option<String>,
}
impl AgentFlags {
    pub fn validate(&self) -> Result<(), Diagnostic> {
        todo!()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub overrides: Overrides,
    pub flags: AgentFlags,
    pub server_version: Option<String>,
    pub daemon_sets: Vec<Value>,
    pub config_maps: Vec<Value>,
}

pub fn matters(daemon_set: &Value) -> bool {
    todo!()
}
pub fn wanted_config_maps(daemon_sets: &[Value]) -> BTreeSet<(String, String)> {
    todo!()
}
/// Whether this is a provider's Linux kube-proxy DaemonSet in `kube-system`: one that `adopt` patches.
pub fn is_provider(daemon_set: &Value) -> bool {
    todo!()
}
/// The names of the ConfigMaps that a DaemonSet's pods refer to, in its namespace.
pub fn config_maps_of(daemon_set: &Value) -> BTreeSet<String> {
    todo!()
}
pub fn covers(daemon_set: &Value, node: &NodeFacts) -> bool {
    todo!()
}
pub fn is_kube_proxy_pod(manifest: &[u8]) -> bool {
    todo!()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub kubelet_version: Option<String>,
    pub unmanaged: bool,
    taints: (),
}
impl NodeFacts {
    pub fn from_object(node: &Value) -> Self {
        todo!()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {}

pub struct Resolver<'a>(&'a Cluster);
impl<'a> Resolver<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        todo!()
    }
    pub fn resolve(&self, node: &NodeFacts, memory: &Memory) -> Resolution {
        todo!()
    }
}
pub fn resolve(cluster: &Cluster, node: &NodeFacts, memory: &Memory) -> Resolution {
    todo!()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolution {
    pub desired: Option<Desired>,
    pub errors: Vec<Diagnostic>,
    pub notes: Vec<String>,
    pub unmanaged: Vec<UnmanagedBy>,
    pub rollout: Rollout,
    pub provider_image: Option<String>,
    pub memory: Memory,
    /// `kubeProxy.enabled`.
    pub enabled: Option<bool>,
    /// The kube-proxy DaemonSet that covers the node, as `namespace/name`.
    pub covered_by: Option<String>,
    /// A sign of a replacement that nothing overrules.
    pub replacement: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnmanagedBy {
    Entry { key: String },
    Annotation,
}
impl fmt::Display for UnmanagedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub revision: Revision,
    pub image_source: ImageSource,
    pub pull_secrets: Vec<String>,
    pub settings: Vec<Setting>,
    pub user_fields: Vec<String>,
    pub states_mode: bool,
}
impl Desired {
    /// What a move from the proxy mode `running` means: `None` if the mode stays, a warning if a source states
    /// the new one, and an error, on which the node keeps what it runs, if none does.
    pub fn mode_change(&self, running: &str) -> Result<Option<String>, Diagnostic> {
        todo!()
    }
}

/// `Display` and serde give `override`, `flag`, `discovered` or `default`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageSource {
    Override,
    Flag,
    Discovered,
    Default,
}
impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub path: String,
    pub value: Value,
    pub source: Source,
    pub beaten: Vec<(Value, Source)>,
}
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Override(Place),
    Flag(&'static str),
    Discovered { daemon_set: String },
    Default,
}
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub id: String,
    pub image: String,
    pub config: Value,
    /// kube-proxy and its flags, without those that name the node or a path of ours.
    pub command: Vec<String>,
    /// The pod, without name, image, command and our own mounts.
    pub pod: Value,
}
impl Revision {
    pub fn proxy_mode(&self) -> &str {
        todo!()
    }
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        todo!()
    }
    pub fn healthz_address(&self) -> Option<SocketAddr> {
        todo!()
    }
    pub fn render(&self, at: &Placement) -> Rendered {
        todo!()
    }
}
pub struct Placement<'a> {
    pub node: &'a str,
    pub pod: &'a PodId,
    pub gate_hash: &'a str,
    pub layout: &'a Layout,
}
/// `command` is what follows the gate's `--`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub pod: Value,
    pub config: Value,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSigns {
    pub local_flag: Option<String>,
    pub foreign_process: Option<String>,
    pub foreign_static_pod: Option<String>,
    pub ours_works: bool,
}
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Unmanaged,
    Disabled,
    Yielded,
    Managed,
}
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
pub fn mode(resolution: &Resolution, signs: &NodeSigns) -> (Mode, String) {
    todo!()
}

/// The FILE arguments of `validate`, `plan` and `apply`.
pub mod files {
    use super::*;

    /// The most that one file may hold. Read one byte more, and [`Files::read`] refuses it.
    pub const MAX_FILE_BYTES: usize = 256 << 20;

    /// What some files hold. Objects that do not matter are skipped.
    #[derive(Debug, Default)]
    pub struct Files {
        /// Override keys: one for each bare file, and those of the overrides ConfigMap.
        pub keys: BTreeMap<String, String>,
        /// Whether the overrides ConfigMap itself was among the objects.
        pub has_config_map: bool,
        /// Those that `matters`.
        pub daemon_sets: Vec<Value>,
        pub config_maps: Vec<Value>,
        pub nodes: Vec<Value>,
        pub pods: Vec<Value>,
        /// From the agent's own DaemonSet, if it was there.
        pub flags: Option<AgentFlags>,
        /// What is wrong with the files as files. `Overrides::parse(&files.keys)` finds the rest.
        pub diagnostics: Vec<Diagnostic>,
        origins: (),
    }

    impl Files {
        /// Adds one file. `path` is as the user gave it, `-` for standard input. A bare file's key is its base
        /// name (`stdin` for `-`), with a number added if another file has taken that.
        pub fn read(&mut self, path: &str, bytes: &[u8]) {
            todo!()
        }
        /// Like [`Diagnostic::render`], but shows the file and its line for keys that came from a file.
        pub fn render(&self, diagnostic: &Diagnostic, overrides: &Overrides, colour: bool) -> String {
            todo!()
        }
    }

    /// The agent's flags, from `command` and `args` of its own DaemonSet.
    pub fn agent_flags(daemon_set: &Value) -> Result<AgentFlags, Diagnostic> {
        todo!()
    }
    /// What Pod objects tell about each node, by its name: foreign kube-proxies, and whether ours is there.
    pub fn node_signs(pods: &[Value]) -> BTreeMap<String, NodeSigns> {
        todo!()
    }
    /// The Node object that is planned offline when the files hold none.
    pub fn default_node(server_version: Option<&str>) -> Value {
        todo!()
    }
}

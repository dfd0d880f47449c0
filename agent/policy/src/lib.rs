//! What each node should run, and why: pure functions with no I/O, shared by the agent, `kproxyctl` and admission.
//!
//! Every source becomes a list of settings, each a path, a value and where it came from:
//!
//! ```text
//! override keys -> yaml -> overrides (checked against schema; flags are folded in) --.
//! DaemonSets and their ConfigMaps -> provider ---------------------------------------+-> compose
//! the agent's flags, the defaults -> image, pod -------------------------------------'      |
//!                    mode <- resolve <- checks <- effective (image, revision) <-------------'
//! ```
//!
//! So precedence, conflicts and explanations work alike for every setting and every way to spell it.
//! Kubernetes objects are plain [`serde_json::Value`]s.

mod checks;
mod compose;
mod diagnostic;
mod effective;
pub mod files;
mod flags;
mod image;
mod invisible;
mod json;
mod launcher;
mod logins;
mod look_ahead;
mod mode;
pub mod names;
mod node;
mod node_ip;
mod overlay;
mod overrides;
mod pod;
mod pod_images;
mod provider;
mod reading;
mod reference;
mod resolve;
mod revision;
mod schema;
mod selector;
mod setting;
mod units;
mod variables;
mod version;
mod yaml;

pub use checks::{is_neighbour, static_neighbours};
pub use compose::EffectiveSetting;
pub use diagnostic::{Diagnostic, Place, printable};
pub use effective::EffectiveConfig;
pub use image::{AgentFlags, ImageSource};
pub use launcher::assignment;
pub use logins::{Login, Logins};
pub use look_ahead::version_before;
pub use mode::{HostFacts, Mode, mode};
pub use node::{NodeFacts, StaticPodLimits, covers, is_meant_for};
pub use overlay::overlay;
pub use overrides::{Halt, ImageOverride, MAX_OVERRIDES_BYTES, Overrides, Rollout, UnmanagedEntry};
pub use pod_images::PodImages;
pub use provider::{
    config_maps_of, is_kube_proxy_daemon_set, is_kube_proxy_pod, is_provider, matters, may_replace,
    replacement_config_maps, runs_kube_proxy, wanted_config_maps,
};
pub use reference::Reference;
pub use resolve::{ClusterSnapshot, DesiredState, Memory, Resolver, UnmanagedBy, resolve};
pub use revision::{Placement, Rendered, Revision};
pub use schema::json_schema;
pub use setting::Source;
pub use units::{MaxUnavailable, thousandths};

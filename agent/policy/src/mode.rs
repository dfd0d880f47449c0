//! Whether kproxy runs kube-proxy on a node, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{diagnostic::printable, resolve::DesiredState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Unmanaged,
    Disabled,
    Yielded,
    Managed,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What only the node can see. Each string describes what was found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostFacts {
    pub local_flag: Option<String>,
    pub foreign_process: Option<String>,
    pub foreign_static_pod: Option<String>,
    pub ours_works: bool,
}

pub fn mode(desired: &DesiredState, host: &HostFacts) -> (Mode, String) {
    let flag = host.local_flag.iter().map(|flag| format!("kproxyctl unmanage ({})", printable(flag)));
    let holds: Vec<_> = desired.unmanaged.iter().map(ToString::to_string).chain(flag).collect();
    if !holds.is_empty() {
        return (Mode::Unmanaged, format!("kube-proxy is left alone because of {}", holds.join(" and ")));
    }
    if desired.enabled == Some(false) {
        return (Mode::Disabled, "an override sets kubeProxy.enabled to false".into());
    }
    let covered = desired.covered_by.as_ref().map(|name| format!("the DaemonSet {name} covers this node"));
    let static_pod =
        host.foreign_static_pod.as_ref().map(|pod| format!("another kube-proxy is a static pod here: {pod}"));
    let expected = desired.unsupported.clone().or(static_pod).or(covered).or_else(|| desired.replacement.clone());
    let (mode, reason) = match (&host.foreign_process, expected) {
        (Some(process), Some(sign)) if sign.ends_with(process) => (Mode::Yielded, sign),
        (Some(process), Some(sign)) => (Mode::Yielded, format!("{sign}, and another kube-proxy runs: {process}")),
        (Some(process), None) => (Mode::Yielded, format!("another kube-proxy runs here: {process}")),
        // Stopping ours for one that may never come would leave the node with none.
        (None, Some(sign)) if host.ours_works => {
            (Mode::Managed, format!("{sign}, but only kproxy's kube-proxy runs, so it goes on"))
        }
        (None, Some(sign)) => (Mode::Yielded, sign),
        (None, None) => (Mode::Managed, "no other kube-proxy covers or runs on this node".into()),
    };
    (mode, printable(&reason))
}

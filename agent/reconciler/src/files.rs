//! The node's files, as one reading found them.

use std::{collections::BTreeMap, net::SocketAddr};

use kproxy_gate::{PodId, Record, Report, slot::Slot};

use crate::{local_flag::LocalFlag, target::Target};

#[derive(Clone, Debug, Default)]
pub struct NodeFiles {
    /// The kernel's id of this boot.
    pub boot: String,
    /// `None` if it is missing or damaged.
    pub record: Option<Record>,
    pub pods: BTreeMap<PodId, Pod>,
    pub local_flag: Option<LocalFlag>,
    /// The journal's file is as it was last written.
    pub journal_intact: bool,
    /// Why the kubelet would run no static pod of ours.
    pub no_static_pods: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// `None` if its description is lost.
    pub target: Option<Target>,
    pub files: Integrity,
    /// The kubelet has been given it.
    pub launched: bool,
    /// Where it was launched, unless as a static pod.
    pub slot: Option<Slot>,
    pub confirmed: bool,
    /// `None` unless its gate lives.
    pub gate: Option<Report>,
    /// Since the node booted.
    pub has_started: bool,
    /// What really runs and where it answers, hand edits included.
    pub image: String,
    pub proxy_mode: String,
    pub metrics: Option<SocketAddr>,
    /// The last lines that its kube-proxy printed.
    pub output: String,
    /// Its edited files, as they are now.
    pub edits: String,
}

/// How a pod's files compare with the bytes that were written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Integrity {
    #[default]
    Intact,
    /// Some are gone, and can be written again without disturbing kube-proxy.
    Lost,
    /// The kubelet or kube-proxy may have acted on an edit, so only a new pod puts it right.
    Edited,
}

//! The node's files, as the keeper needs them.

use std::{collections::BTreeMap, io, net::SocketAddr};

use kproxy_gate::{Moment, PodId, Record, Report};

use crate::{Journal, Target, local_flag::LocalFlag};

/// Each change is whole and durable when it returns, and may be repeated.
pub trait Disk {
    fn survey(&mut self) -> io::Result<Survey>;
    /// A damaged journal is set aside, and `Err` says why.
    fn read_journal(&mut self) -> Result<Journal, String>;
    fn write_journal(&mut self, journal: &Journal) -> io::Result<()>;
    fn write_record(&mut self, record: &Record) -> io::Result<()>;
    fn write_local_flag(&mut self, flag: Option<&LocalFlag>) -> io::Result<()>;
    /// Writes a pod's folder. The kubelet does not know of it yet.
    fn stage(&mut self, pod: &PodId, target: &Target) -> io::Result<()>;
    /// Writes again what has gone from a pod's folder.
    fn restore(&mut self, pod: &PodId) -> io::Result<()>;
    /// Gives the pod's manifest to the kubelet.
    fn publish(&mut self, pod: &PodId) -> io::Result<()>;
    fn withdraw(&mut self, pod: &PodId) -> io::Result<()>;
    fn mark_confirmed(&mut self, pod: &PodId) -> io::Result<()>;
    /// Removes a withdrawn pod's folder, and whatever only it needed.
    fn discard(&mut self, pod: &PodId) -> io::Result<()>;
    /// Removes everything that outlasts a boot.
    fn purge(&mut self) -> io::Result<()>;
    /// The last lines that the pod's kube-proxy printed.
    fn output(&self, pod: &PodId) -> String;
    /// The pod's edited files, as they are now.
    fn edits(&self, pod: &PodId) -> String;
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub now: Moment,
    /// `None` if it is missing or damaged.
    pub record: Option<Record>,
    pub pods: BTreeMap<PodId, Pod>,
    pub local_flag: Option<LocalFlag>,
    /// The journal's file is as it was last written.
    pub journal_intact: bool,
}

#[derive(Clone, Debug)]
pub struct Pod {
    /// `None` if its description is lost.
    pub target: Option<Target>,
    pub files: Files,
    pub published: bool,
    pub confirmed: bool,
    /// `None` unless its gate lives.
    pub gate: Option<Report>,
    /// What really runs and where it answers, hand edits included.
    pub image: String,
    pub metrics: Option<SocketAddr>,
}

/// How a pod's files compare with the bytes that were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    Intact,
    /// Some are gone, and can be written again without disturbing kube-proxy.
    Lost,
    /// The kubelet or kube-proxy may have acted on an edit, so only a new pod puts it right.
    Edited,
}

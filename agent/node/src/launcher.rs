//! How a pod gets to the kubelet.

use std::{collections::BTreeMap, io, path::PathBuf};

use kproxy_gate::{
    PodId,
    files::{self, PRIVATE},
    slot::Slot,
};

pub(crate) struct Launched {
    /// As it is now.
    pub manifest: Vec<u8>,
    pub slot: Option<Slot>,
}

/// Each change is durable when it returns, and may be repeated.
pub(crate) trait Launcher {
    /// The pods of ours that the kubelet has been given.
    fn launched(&self) -> io::Result<BTreeMap<PodId, Launched>>;
    fn launch(&mut self, pod: &PodId, manifest: &str) -> io::Result<()>;
    fn withdraw(&mut self, pod: &PodId) -> io::Result<()>;
}

/// The kubelet's static pod folder.
#[derive(Clone)]
pub struct StaticPods(pub PathBuf);

impl Launcher for StaticPods {
    fn launched(&self) -> io::Result<BTreeMap<PodId, Launched>> {
        let mut pods = BTreeMap::new();
        for pod in files::names_in(&self.0)?.iter().filter_map(|name| PodId::from_manifest_name(name)) {
            let manifest = files::read_if_present(&self.0.join(pod.manifest_name()))?;
            pods.extend(manifest.map(|manifest| (pod, Launched { manifest, slot: None })));
        }
        Ok(pods)
    }

    fn launch(&mut self, pod: &PodId, manifest: &str) -> io::Result<()> {
        files::write(&self.0.join(pod.manifest_name()), manifest.as_bytes(), PRIVATE)
    }

    /// Also removes what an interrupted write left behind.
    fn withdraw(&mut self, pod: &PodId) -> io::Result<()> {
        let names = files::names_in(&self.0)?.into_iter().filter(|name| name.starts_with(files::TEMPORARY_PREFIX));
        names.chain([pod.manifest_name()]).try_for_each(|name| files::remove(&self.0.join(name)))
    }
}

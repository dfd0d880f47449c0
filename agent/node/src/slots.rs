//! The launcher for a node that cannot use static pods: a file for each slot, which says what it runs.

use std::{collections::BTreeMap, fs, io};

use kproxy_gate::{
    Layout, PodId, files,
    slot::{Assignment, Slot},
};

use crate::launcher::{Launched, Launcher};

pub(crate) struct Slots {
    pub layout: Layout,
    pub node: String,
}

/// What each slot has been given.
pub fn assignments(layout: &Layout) -> io::Result<BTreeMap<Slot, Assignment>> {
    let read = |slot: Slot| Ok(slot.read(&layout.state)?.assignment().map(|assignment| (slot, assignment)));
    Slot::BOTH.into_iter().map(read).filter_map(Result::transpose).collect()
}

impl Slots {
    fn assign(&self, pod: &PodId, manifest: &str) -> io::Result<Assignment> {
        let parsed = serde_saphyr::from_str(manifest).map_err(io::Error::other)?;
        Ok(kproxy_policy::assignment(pod, &parsed, &self.node, manifest))
    }

    /// The slot that has the pod, or that still runs it though its file was lost.
    pub fn slot_of(&self, pod: &PodId) -> io::Result<Option<Slot>> {
        let assigned = assignments(&self.layout)?;
        let marked = || Slot::named(&fs::read_to_string(self.layout.slot_mark(pod)).ok()?);
        let has_it = assigned.iter().find(|(_, assignment)| assignment.pod == *pod).map(|(slot, _)| *slot);
        Ok(has_it.or_else(|| marked().filter(|slot| !assigned.contains_key(slot))))
    }
}

impl Launcher for Slots {
    /// A file that has been edited stands in for the manifest, and so differs from it.
    fn launched(&self) -> io::Result<BTreeMap<PodId, Launched>> {
        let launched = |(slot, found): (Slot, Assignment)| {
            let is_intact = self.assign(&found.pod, &found.manifest).is_ok_and(|made| made == found);
            let manifest = if is_intact { found.manifest.into_bytes() } else { serde_json::to_vec_pretty(&found)? };
            Ok((found.pod, Launched { manifest, slot: Some(slot) }))
        };
        assignments(&self.layout)?.into_iter().map(launched).collect()
    }

    fn launch(&mut self, pod: &PodId, manifest: &str) -> io::Result<()> {
        let assigned = assignments(&self.layout)?;
        let slot = self.slot_of(pod)?.or(Slot::BOTH.into_iter().find(|slot| !assigned.contains_key(slot)));
        let slot = slot.ok_or_else(|| io::Error::other(format!("no slot is free for pod {pod}")))?;
        files::write_json(&slot.file(&self.layout.state), &self.assign(pod, manifest)?)
    }

    fn withdraw(&mut self, pod: &PodId) -> io::Result<()> {
        self.slot_of(pod)?.map_or(Ok(()), |slot| fs::File::create(slot.file(&self.layout.state))?.sync_all())
    }
}

//! The simulated disk. The agent can die between any two of its writes.

use std::{collections::BTreeSet, io};

use kproxy_gate::{Check, PodId, Record};
use kproxy_node::{Disk, Files, Journal, Pod, Survey, Target, local_flag::LocalFlag};

use super::{Folder, Sabotage, SimNode};

impl SimNode {
    fn write(&mut self, change: impl FnOnce(&mut Self)) -> io::Result<()> {
        if self.read_only || self.writes_left == Some(0) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        self.writes_left = self.writes_left.map(|left| left - 1);
        self.writes += 1;
        change(self);
        Ok(())
    }

    fn edit_folder(&mut self, pod: &PodId, change: impl FnOnce(&mut Folder)) -> io::Result<()> {
        self.write(|node| node.folders.get_mut(pod).map_or((), change))
    }

    fn inspect(&self, pod: &PodId) -> Pod {
        let folder = self.folders.get(pod).cloned();
        let Folder { target, files, confirmed } =
            folder.unwrap_or(Folder { target: None, files: Files::Intact, confirmed: false });
        let image = self.gates.get(pod).map(|gate| gate.revision.image.clone()).unwrap_or_default();
        let mut gate = self.gates.get(pod).map(|gate| gate.report.clone());
        if self.sabotage == Some(Sabotage::EveryCheckPasses) {
            gate.iter_mut().for_each(|report| report.check = Check::Passed { ignored: Vec::new() });
        }
        Pod { target, files, confirmed, published: self.manifests.contains(pod), gate, image, metrics: None }
    }
}

impl Disk for SimNode {
    fn survey(&mut self) -> io::Result<Survey> {
        let pods: BTreeSet<_> = self.folders.keys().chain(&self.manifests).collect();
        Ok(Survey {
            now: self.now.clone(),
            record: self.record.clone(),
            pods: pods.into_iter().map(|pod| (pod.clone(), self.inspect(pod))).collect(),
            local_flag: self.flag.clone().filter(LocalFlag::holds),
            journal_intact: matches!(self.journal, Some(Ok(_))),
        })
    }

    fn read_journal(&mut self) -> Result<Journal, String> {
        self.journal.clone().unwrap_or_else(|| Ok(Journal::default()))
    }

    fn write_journal(&mut self, journal: &Journal) -> io::Result<()> {
        self.write(|node| node.journal = Some(Ok(journal.clone())))
    }

    fn write_record(&mut self, record: &Record) -> io::Result<()> {
        self.write(|node| {
            node.check_record(record);
            node.record = Some(record.clone());
        })
    }

    fn write_local_flag(&mut self, flag: Option<&LocalFlag>) -> io::Result<()> {
        self.write(|node| node.flag = flag.cloned())
    }

    fn stage(&mut self, pod: &PodId, target: &Target) -> io::Result<()> {
        let confirmed = self.folders.get(pod).is_some_and(|folder| folder.confirmed);
        let folder = |target| Folder { target, files: Files::Intact, confirmed };
        self.write(|node| drop(node.folders.insert(pod.clone(), folder(None))))?;
        self.write(|node| drop(node.folders.insert(pod.clone(), folder(Some(target.clone())))))
    }

    fn restore(&mut self, pod: &PodId) -> io::Result<()> {
        self.edit_folder(pod, |folder| folder.files = Files::Intact)
    }

    fn publish(&mut self, pod: &PodId) -> io::Result<()> {
        self.write(|node| {
            node.manifests.insert(pod.clone());
            node.check_room();
        })
    }

    fn withdraw(&mut self, pod: &PodId) -> io::Result<()> {
        self.write(|node| node.manifests.retain(|other| other != pod))
    }

    fn mark_confirmed(&mut self, pod: &PodId) -> io::Result<()> {
        self.check_confirmation(pod);
        self.edit_folder(pod, |folder| folder.confirmed = true)
    }

    fn discard(&mut self, pod: &PodId) -> io::Result<()> {
        self.write(|node| {
            node.check_discard(pod);
            node.folders.remove(pod);
        })
    }

    fn purge(&mut self) -> io::Result<()> {
        self.write(|node| (node.record, node.journal, node.flag) = Default::default())
    }

    fn output(&self, pod: &PodId) -> String {
        format!("the last lines of {pod}")
    }

    fn edits(&self, pod: &PodId) -> String {
        format!("the edited files of {pod}")
    }
}

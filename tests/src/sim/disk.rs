//! The simulated disk. The agent can die between any two of its writes.

use std::{collections::BTreeSet, io};

use kproxy_gate::{Check, PodId};
use kproxy_node::Disk;
use kproxy_reconciler::{Integrity, Journal, JournalError, LauncherKind, NodeFiles, Pod, Write};

use super::{
    model::Sabotage,
    node::{Folder, SimNode},
};

impl SimNode {
    /// Each of a disk's writes may be the agent's last.
    fn spend_write(&mut self) -> io::Result<()> {
        if self.read_only || self.writes_left == Some(0) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        self.writes_left = self.writes_left.map(|left| left - 1);
        self.writes += 1;
        Ok(())
    }

    fn inspect(&self, pod: &PodId) -> Pod {
        let Folder { target, files, confirmed } = self.folders.get(pod).cloned().unwrap_or_default();
        let image = self.gates.get(pod).map(|gate| gate.revision.image.clone()).unwrap_or_default();
        let proxy_mode = self.gates.get(pod).map(|gate| gate.revision.proxy_mode().into()).unwrap_or_default();
        let mut gate = self.gates.get(pod).map(|gate| gate.report.clone());
        if self.sabotage == Some(Sabotage::EveryCheckPasses) {
            gate.iter_mut().for_each(|report| report.check = Check::Passed { ignored: Vec::new() });
        }
        let edits = if files == Integrity::Edited { format!("the edited files of {pod}") } else { String::new() };
        let (launched, output) = (self.manifests.contains(pod), format!("the last lines of {pod}"));
        Pod {
            target,
            files,
            confirmed,
            launched,
            slot: self.slots.get(pod).copied(),
            gate,
            has_started: self.started.contains(pod),
            image,
            proxy_mode,
            output,
            edits,
            ..Pod::default()
        }
    }
}

impl Disk for SimNode {
    fn read_journal(&mut self) -> Result<Box<Journal>, JournalError> {
        if self.unreadable {
            return Err(JournalError::Unreadable("input/output error".into()));
        }
        self.journal.clone().unwrap_or_else(|| Ok(Journal::default())).map(Box::new).map_err(JournalError::Damaged)
    }

    fn read(&mut self) -> io::Result<NodeFiles> {
        if self.unreadable {
            return Err(io::Error::other("input/output error"));
        }
        let pods: BTreeSet<_> = self.folders.keys().chain(&self.manifests).collect();
        Ok(NodeFiles {
            boot: self.now.boot.clone(),
            record: self.record.clone(),
            pods: pods.into_iter().map(|pod| (pod.clone(), self.inspect(pod))).collect(),
            local_flag: self.flag.clone(),
            no_static_pods: self.no_static_pods.then(|| "the kubelet has no `staticPodPath`".into()),
            journal_intact: matches!(self.journal, Some(Ok(_))),
        })
    }

    fn write(&mut self, write: Write) -> io::Result<()> {
        self.spend_write()?;
        match write {
            Write::Journal(journal) => {
                let stored = self.journal.iter().flatten().map(|stored| stored.serial).next();
                self.require(stored.is_none_or(|serial| serial <= journal.serial), "a journal that is whole is kept");
                self.journal = Some(Ok(*journal));
            }
            Write::Record(record) => {
                self.check_record(&record);
                self.record = Some(record);
            }
            Write::LocalFlag(flag) => self.flag = flag,
            Write::Stage(pod, target) => {
                let confirmed = self.folders.get(&pod).is_some_and(|folder| folder.confirmed);
                self.folders.insert(pod.clone(), Folder { confirmed, ..Folder::default() });
                self.spend_write()?;
                self.folders.insert(pod, Folder { target: Some(target), confirmed, ..Folder::default() });
            }
            Write::Restore(pod) => _ = self.folders.entry(pod).and_modify(|folder| folder.files = Integrity::Intact),
            Write::Launch(pod, launcher) => {
                if launcher == LauncherKind::Slots {
                    self.assign(&pod);
                }
                self.manifests.insert(pod);
                self.check_capacity();
            }
            Write::Withdraw(pod) => self.withdraw(&pod),
            Write::MarkConfirmed(pod) => {
                self.check_confirmation(&pod);
                self.has_confirmed = true;
                self.folders.entry(pod).and_modify(|folder| folder.confirmed = true);
            }
            Write::Discard(pod) => {
                self.check_discard(&pod);
                self.folders.remove(&pod);
            }
            Write::Purge => (self.record, self.journal, self.flag) = Default::default(),
        }
        Ok(())
    }
}

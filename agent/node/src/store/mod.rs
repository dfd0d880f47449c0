//! The real disk: the state folder, the gates' reports, and the pods that the launchers hold.

mod gate_program;
mod pod_files;
mod versioned;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use kproxy_gate::{
    Layout, Moment, PodId, Record, Report,
    files::{self, PRIVATE, names_in, read_if_present},
};
use kproxy_reconciler::{DiskEffect, Event, Integrity, Journal, JournalError, LauncherKind, NodeFiles, Pod, Write};

use self::{
    gate_program::{GateProgram, Stamp, stamp},
    pod_files::{LONGEST_DETAIL, PodFiles},
};
use crate::{
    launcher::{Launched, Launcher, StaticPods},
    local_flag,
    slots::Slots,
};

const OUTPUT_LINES: usize = 20;

/// A node's files. The simulation has a model of them.
pub trait Disk {
    /// A damaged journal is set aside.
    fn read_journal(&mut self) -> Result<Box<Journal>, JournalError>;
    fn read(&mut self) -> io::Result<NodeFiles>;
    fn write(&mut self, write: Write) -> io::Result<()>;

    fn carry_out(&mut self, effect: DiskEffect) -> Event {
        let text = |error: io::Error| error.to_string();
        match effect {
            DiskEffect::ReadJournal => Event::JournalRead(self.read_journal()),
            DiskEffect::ReadFiles => Event::FilesRead(self.read().map_err(text)),
            DiskEffect::SaveJournal(journal) => Event::JournalSaved(self.write(Write::Journal(journal)).map_err(text)),
            DiskEffect::Write(writes) => {
                Event::Written(writes.into_iter().try_for_each(|it| self.write(it)).map_err(text))
            }
        }
    }
}

pub struct Store {
    node: String,
    layout: Layout,
    /// The kubelet's folder as it is now, or why it has none for us.
    static_pods: Box<dyn Fn() -> Result<StaticPods, String> + Send>,
    /// Every folder that it has had. A manifest left in an earlier one would start again if the kubelet returned to it.
    folders_seen: BTreeSet<PathBuf>,
    slots: Slots,
    gate: GateProgram,
    journal_written: Option<Stamp>,
    /// Kept, so that a folder can be written again when it is deleted.
    pods: BTreeMap<PodId, PodFiles>,
}

/// The inner error says how the journal is damaged.
pub(crate) fn peek_journal(layout: &Layout) -> io::Result<Result<Journal, String>> {
    Ok(read_if_present(&layout.journal())?.map_or_else(|| Ok(Journal::default()), |bytes| versioned::decode(&bytes)))
}

impl Store {
    /// `gate` is the program that new pods get.
    pub fn new(
        node: String,
        layout: Layout,
        static_pods: impl Fn() -> Result<StaticPods, String> + Send + 'static,
        gate: PathBuf,
    ) -> Self {
        let (static_pods, slots) = (Box::new(static_pods), Slots { layout: layout.clone(), node: node.clone() });
        Self {
            node,
            layout,
            static_pods,
            folders_seen: BTreeSet::new(),
            slots,
            gate: GateProgram::new(gate),
            journal_written: None,
            pods: BTreeMap::new(),
        }
    }

    fn launched(&self, static_pods: &Result<StaticPods, String>) -> io::Result<BTreeMap<PodId, Launched>> {
        let mut launched = static_pods.as_ref().map_or_else(|_| Ok(BTreeMap::new()), Launcher::launched)?;
        launched.extend(self.slots.launched()?);
        Ok(launched)
    }

    /// A folder may have been given up because it cannot be written, so a failure holds nothing up.
    fn withdraw_from_earlier_folders(&self, pod: &PodId) {
        let current = (self.static_pods)().ok().map(|StaticPods(folder)| folder);
        for folder in self.folders_seen.iter().filter(|folder| Some(*folder) != current.as_ref()) {
            let _ = StaticPods(folder.clone()).withdraw(pod);
        }
    }

    fn read_record(&self) -> io::Result<Option<serde_json::Result<Record>>> {
        Ok(read_if_present(&self.layout.record())?.map(|bytes| serde_json::from_slice(&bytes)))
    }

    fn inspect(&mut self, id: &PodId, launched: Option<&Launched>) -> io::Result<Pod> {
        let (manifest, slot) = (launched.map(|it| it.manifest.as_slice()), launched.and_then(|it| it.slot));
        let gate: Option<Report> = files::is_locked(&self.layout.presence(id))
            .then(|| files::read_json(&self.layout.report(id)).unwrap_or_default());
        let confirmed = self.layout.confirmed_mark(id).try_exists()?;
        let (has_started, output) = (self.layout.presence(id).exists(), self.output(id));
        let pod = Pod { launched: launched.is_some(), slot, confirmed, gate, has_started, output, ..Pod::default() };
        if !self.pods.contains_key(id) {
            self.pods.extend(PodFiles::read(&self.layout, id)?.map(|known| (id.clone(), known)));
        }
        let Some(known) = self.pods.get_mut(id) else {
            return Ok(Pod { image: manifest.and_then(pod_files::image_in).unwrap_or_default(), ..pod });
        };
        let config = read_if_present(&self.layout.config(id))?;
        let edits = known.edits(id, manifest, config.as_deref());
        let files = if !edits.is_empty() {
            Integrity::Edited
        } else if !self.gate.is_installed(&self.layout, known.gate()) {
            // An earlier agent's gate cannot be written again, but a new pod brings ours.
            if self.gate.is_ours(known.gate()) { Integrity::Lost } else { Integrity::Edited }
        } else if config.is_none() || !known.is_on_disk(&self.layout, id) {
            Integrity::Lost
        } else {
            Integrity::Intact
        };
        let (image, configured) =
            (known.running_image(manifest, pod.gate.as_ref()), known.configured(config.as_deref()));
        let (proxy_mode, metrics) = (configured.proxy_mode().into(), configured.metrics_address());
        Ok(Pod { target: Some(known.target().clone()), files, image, proxy_mode, metrics, edits, ..pod })
    }

    fn output(&self, pod: &PodId) -> String {
        let printed = fs::read(self.layout.output(pod)).unwrap_or_default();
        let printed = String::from_utf8_lossy(&printed[printed.len().saturating_sub(LONGEST_DETAIL)..]);
        let lines: Vec<_> = printed.lines().collect();
        lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n")
    }

    fn pod_ids(&self, launched: &BTreeMap<PodId, Launched>) -> io::Result<BTreeSet<PodId>> {
        let folders = names_in(&self.layout.pods())?.into_iter().filter_map(|name| name.try_into().ok());
        Ok(folders.chain(launched.keys().chain(self.pods.keys()).cloned()).collect())
    }

    /// Removes gates and reports that no pod needs.
    fn collect(&self) -> io::Result<()> {
        let pods = self.pod_ids(&self.launched(&(self.static_pods)())?)?;
        let may_need = |pod: &PodId, hash: &str| self.pods.get(pod).is_none_or(|known| known.gate() == hash);
        remove_in(&self.layout.gate_programs(), |hash| !pods.iter().any(|pod| may_need(pod, hash)))?;
        remove_in(&self.layout.gates(), |name| {
            let is_lock = self.layout.proxy_lock().ends_with(name);
            let owner = name.split_once('.').and_then(|(owner, _)| PodId::try_from(owner.to_owned()).ok());
            !is_lock && owner.is_some_and(|owner| !pods.contains(&owner))
        })
    }
}

impl Disk for Store {
    fn read_journal(&mut self) -> Result<Box<Journal>, JournalError> {
        let read = peek_journal(&self.layout).map_err(|error| JournalError::Unreadable(error.to_string()))?;
        read.map(Box::new).map_err(|damage| JournalError::Damaged(damage + &set_aside(&self.layout.journal())))
    }

    fn read(&mut self) -> io::Result<NodeFiles> {
        let static_pods = (self.static_pods)();
        self.folders_seen.extend(static_pods.iter().map(|StaticPods(folder)| folder.clone()));
        let (record, launched) = (self.read_record()?.and_then(Result::ok), self.launched(&static_pods)?);
        let mut pods = BTreeMap::new();
        for id in self.pod_ids(&launched)? {
            pods.insert(id.clone(), self.inspect(&id, launched.get(&id))?);
        }
        let journal_intact = self.journal_written.is_some() && self.journal_written == stamp(&self.layout.journal());
        let local_flag = local_flag::read(&self.layout);
        Ok(NodeFiles {
            boot: Moment::now()?.boot,
            record,
            pods,
            local_flag,
            journal_intact,
            no_static_pods: static_pods.err(),
        })
    }

    fn write(&mut self, write: Write) -> io::Result<()> {
        if let Write::Launch(pod, _) | Write::Withdraw(pod) = &write {
            self.withdraw_from_earlier_folders(pod);
        }
        let layout = &self.layout;
        let known = |pod| self.pods.get(pod).ok_or_else(|| io::Error::other(format!("pod {pod} has no description")));
        match &write {
            Write::Journal(journal) => {
                files::write(&layout.journal(), &versioned::encode(journal)?, PRIVATE)?;
                self.journal_written = stamp(&layout.journal());
                Ok(())
            }
            Write::Record(record) => {
                if let Some(Err(_)) = self.read_record()? {
                    set_aside(&layout.record());
                }
                files::write_json(&layout.record(), record)
            }
            Write::LocalFlag(flag) => local_flag::write(layout, flag.as_ref()),
            Write::Stage(pod, target) => {
                let known = PodFiles::render(target, &self.node, pod, self.gate.install(layout)?, layout)?;
                known.write_missing(layout, pod)?;
                self.pods.insert(pod.clone(), known);
                Ok(())
            }
            Write::Restore(pod) => {
                self.gate.install(layout)?;
                known(pod)?.write_missing(layout, pod)
            }
            Write::Launch(pod, LauncherKind::StaticPods) => {
                (self.static_pods)().map_err(io::Error::other)?.launch(pod, known(pod)?.manifest())
            }
            Write::Launch(pod, LauncherKind::Slots) => self.slots.launch(pod, known(pod)?.manifest()),
            Write::Withdraw(pod) => {
                (self.static_pods)().map_or(Ok(()), |mut folder| folder.withdraw(pod))?;
                self.slots.withdraw(pod)
            }
            Write::MarkConfirmed(pod) => files::write(&layout.confirmed_mark(pod), b"", PRIVATE),
            Write::Discard(pod) => {
                files::remove(&layout.pod(pod))?;
                self.pods.remove(pod);
                self.collect()
            }
            // The folder itself is a mount point in the agent's pod.
            Write::Purge => remove_in(&layout.state, |_| true),
        }
    }
}

fn remove_in(folder: &Path, is_garbage: impl Fn(&str) -> bool) -> io::Result<()> {
    names_in(folder)?.iter().filter(|name| is_garbage(name)).try_for_each(|name| files::remove(&folder.join(name)))
}

/// Keeps a damaged file for whoever wants to know, and says where.
fn set_aside(path: &Path) -> String {
    let aside = path.with_extension("damaged");
    fs::rename(path, &aside).map(|()| format!("; it is now {}", aside.display())).unwrap_or_default()
}

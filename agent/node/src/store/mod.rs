//! The real disk: the state folder, the gates' reports and the kubelet's static pod folder.

mod gate_program;
mod pod_files;
mod versioned;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use kproxy_gate::{
    Layout, Moment, PodId, Record, Report,
    files::{self, PRIVATE},
};

use self::{gate_program::GateProgram, pod_files::PodFiles};
use crate::{
    Disk, Files, Journal, Pod, Survey, Target,
    local_flag::{self, LocalFlag},
};

const OUTPUT_LINES: usize = 20;
const LONGEST_DETAIL: usize = 16 * 1024;

pub struct Store {
    node: String,
    layout: Layout,
    manifests: PathBuf,
    gate: GateProgram,
    journal_written: Option<Stamp>,
    /// Kept, so that a folder can be written again when it is deleted.
    pods: BTreeMap<PodId, PodFiles>,
}

impl Store {
    /// `gate` is the program that new pods get.
    pub fn new(node: String, layout: Layout, manifests: PathBuf, gate: PathBuf) -> Self {
        Self { node, layout, manifests, gate: GateProgram::new(gate), journal_written: None, pods: BTreeMap::new() }
    }

    /// Reads the journal, and leaves a damaged one where it is.
    pub(crate) fn peek_journal(layout: &Layout) -> io::Result<Journal> {
        match versioned::read(&layout.journal()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Journal::default()),
            read => read,
        }
    }

    fn manifest(&self, pod: &PodId) -> PathBuf {
        self.manifests.join(pod.manifest_name())
    }

    fn known(&self, pod: &PodId) -> io::Result<&PodFiles> {
        self.pods.get(pod).ok_or_else(|| io::Error::other(format!("pod {pod} has no description")))
    }

    fn inspect(&mut self, id: &PodId) -> Pod {
        let gate: Option<Report> = files::is_locked(&self.layout.presence(id))
            .then(|| files::read_json(&self.layout.report(id)).unwrap_or_default());
        let manifest = fs::read(self.manifest(id)).ok();
        let (published, confirmed) = (manifest.is_some(), self.layout.confirmed_mark(id).exists());
        if !self.pods.contains_key(id) {
            self.pods.extend(PodFiles::read(&self.layout, id).map(|known| (id.clone(), known)));
        }
        let Some(known) = self.pods.get_mut(id) else {
            let image = manifest.as_deref().and_then(pod_files::image_in).unwrap_or_default();
            return Pod { target: None, files: Files::Intact, published, confirmed, gate, image, metrics: None };
        };
        let config = fs::read(self.layout.config(id)).ok();
        let files = if known.is_edited(manifest.as_deref(), config.as_deref()) {
            Files::Edited
        } else if !self.gate.is_installed(&self.layout, known.gate()) {
            // An earlier agent's gate cannot be written again, but a new pod brings ours.
            if self.gate.is_ours(known.gate()) { Files::Lost } else { Files::Edited }
        } else if config.is_none() || !known.is_on_disk(&self.layout, id) {
            Files::Lost
        } else {
            Files::Intact
        };
        let image = known.running_image(manifest.as_deref(), gate.as_ref());
        let metrics = known.metrics_address(config.as_deref());
        Pod { target: Some(known.target().clone()), files, published, confirmed, gate, image, metrics }
    }

    fn pod_ids(&self) -> io::Result<BTreeSet<PodId>> {
        let folders = names_in(&self.layout.pods())?.into_iter().filter_map(|name| name.try_into().ok());
        let manifests = names_in(&self.manifests)?.into_iter().filter_map(|name| PodId::from_manifest_name(&name));
        Ok(folders.chain(manifests).chain(self.pods.keys().cloned()).collect())
    }

    /// Removes gates and reports that no pod needs, and what an interrupted write left behind.
    fn collect(&self) -> io::Result<()> {
        let pods = self.pod_ids()?;
        let remove = |folder: &Path, is_garbage: &dyn Fn(&str) -> bool| {
            names_in(folder)?
                .iter()
                .filter(|name| is_garbage(name))
                .try_for_each(|name| files::remove(&folder.join(name)))
        };
        let may_need = |pod: &PodId, hash: &str| self.pods.get(pod).is_none_or(|known| known.gate() == hash);
        remove(&self.layout.gate_programs(), &|hash| !pods.iter().any(|pod| may_need(pod, hash)))?;
        remove(&self.layout.gates(), &|name| {
            let is_lock = self.layout.proxy_lock().ends_with(name);
            let owner = name.split_once('.').and_then(|(owner, _)| PodId::try_from(owner.to_owned()).ok());
            !is_lock && owner.is_some_and(|owner| !pods.contains(&owner))
        })?;
        remove(&self.manifests, &|name| name.starts_with(files::TEMPORARY_PREFIX))
    }
}

impl Disk for Store {
    fn survey(&mut self) -> io::Result<Survey> {
        let record = match files::read_json(&self.layout.record()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            read => read.ok(),
        };
        let pods = self.pod_ids()?.into_iter().map(|id| (id.clone(), self.inspect(&id))).collect();
        let journal_intact = self.journal_written.is_some() && self.journal_written == stamp(&self.layout.journal());
        let local_flag = local_flag::read(&self.layout);
        Ok(Survey { now: Moment::now()?, record, pods, local_flag, journal_intact })
    }

    fn read_journal(&mut self) -> Result<Journal, String> {
        Self::peek_journal(&self.layout).map_err(|error| format!("{error}{}", set_aside(&self.layout.journal())))
    }

    fn write_journal(&mut self, journal: &Journal) -> io::Result<()> {
        files::write(&self.layout.journal(), &versioned::encode(journal)?, PRIVATE)?;
        self.journal_written = stamp(&self.layout.journal());
        Ok(())
    }

    fn write_record(&mut self, record: &Record) -> io::Result<()> {
        let path = self.layout.record();
        if path.exists() && files::read_json::<Record>(&path).is_err() {
            set_aside(&path);
        }
        files::write_json(&path, record)
    }

    fn write_local_flag(&mut self, flag: Option<&LocalFlag>) -> io::Result<()> {
        local_flag::write(&self.layout, flag)
    }

    fn stage(&mut self, pod: &PodId, target: &Target) -> io::Result<()> {
        let hash = self.gate.install(&self.layout)?;
        let known = PodFiles::render(target, &self.node, pod, hash, &self.layout)?;
        known.write_missing(&self.layout, pod)?;
        self.pods.insert(pod.clone(), known);
        Ok(())
    }

    fn restore(&mut self, pod: &PodId) -> io::Result<()> {
        self.gate.install(&self.layout)?;
        self.known(pod)?.write_missing(&self.layout, pod)
    }

    fn publish(&mut self, pod: &PodId) -> io::Result<()> {
        files::write(&self.manifest(pod), self.known(pod)?.manifest().as_bytes(), PRIVATE)
    }

    fn withdraw(&mut self, pod: &PodId) -> io::Result<()> {
        files::remove(&self.manifest(pod))
    }

    fn mark_confirmed(&mut self, pod: &PodId) -> io::Result<()> {
        files::write(&self.layout.confirmed_mark(pod), b"", PRIVATE)
    }

    fn discard(&mut self, pod: &PodId) -> io::Result<()> {
        files::remove(&self.layout.pod(pod))?;
        self.pods.remove(pod);
        self.collect()
    }

    fn purge(&mut self) -> io::Result<()> {
        // The folder itself is a mount point in the agent's pod.
        names_in(&self.layout.state)?.iter().try_for_each(|name| files::remove(&self.layout.state.join(name)))
    }

    fn output(&self, pod: &PodId) -> String {
        let printed = fs::read(self.layout.output(pod)).unwrap_or_default();
        let printed = String::from_utf8_lossy(&printed[printed.len().saturating_sub(LONGEST_DETAIL)..]);
        let lines: Vec<_> = printed.lines().collect();
        lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n")
    }

    fn edits(&self, pod: &PodId) -> String {
        let Some(known) = self.pods.get(pod) else { return String::new() };
        let edited = [(self.manifest(pod), known.manifest()), (self.layout.config(pod), known.config())];
        let texts = edited.iter().filter_map(|(path, written)| {
            let now = fs::read(path).ok().filter(|now| now != written.as_bytes())?;
            Some(format!("# {}\n{}", path.display(), String::from_utf8_lossy(&now[..now.len().min(LONGEST_DETAIL)])))
        });
        texts.collect()
    }
}

/// Changes whenever the file is written, replaced or has its mode changed.
type Stamp = (u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

/// A folder that is not there is empty.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot read {}: {error}", folder.display()))),
    }
}

/// Keeps a damaged file for whoever wants to know, and says where.
fn set_aside(path: &Path) -> String {
    let aside = path.with_extension("damaged");
    fs::rename(path, &aside).map(|()| format!("; it is now {}", aside.display())).unwrap_or_default()
}

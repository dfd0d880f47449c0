//! Reads FILE arguments, and shows what is wrong with them.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kproxy_policy::{
    Diagnostic, Overrides,
    files::{Files, MAX_FILE_BYTES},
    names::CTL_KEY,
};

use crate::{
    config_map::Keys,
    failure::hinted,
    output::{self, Spinner, Text},
};

/// More would scroll the first, which is most often the cause of the others, out of reach.
const DIAGNOSTICS_SHOWN: usize = 100;

pub fn read(paths: &[PathBuf]) -> Result<Files> {
    Ok(read_with_config_map(paths)?.0)
}

/// Also gives the keys of the file that holds the overrides ConfigMap.
pub fn read_with_config_map(paths: &[PathBuf]) -> Result<(Files, Keys)> {
    let (mut files, mut config_map) = (Files::default(), Keys::new());
    for (index, path) in paths.iter().enumerate() {
        // Overlapping globs name a file twice.
        if !paths[..index].contains(path) {
            let bytes = bytes_of(path)?;
            let _spinner = Spinner::unlogged(&format!("Reading {}", path.display()));
            let earlier = (!files.has_config_map).then(|| files.keys.keys().cloned().collect::<Vec<_>>());
            files.read(&path.to_string_lossy(), &bytes);
            if let Some(earlier) = earlier.filter(|_| files.has_config_map) {
                config_map = files.keys.clone();
                config_map.retain(|key, _| earlier.binary_search(key).is_err());
            }
        }
    }
    Ok((files, config_map))
}

fn bytes_of(path: &Path) -> Result<Vec<u8>> {
    if path.is_dir() {
        let hint = format!("name its files, such as {}", path.join("*.yaml").display());
        return Err(hinted(format!("{} is a folder", path.display()), hint));
    }
    let read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The cluster's keys once those of the files are written. `prune` drops the others, but for kproxyctl's own.
pub fn merged(live: &Keys, files: &Files, prune: bool) -> Keys {
    let kept = live.iter().filter(|(key, _)| !prune || *key == CTL_KEY);
    kept.chain(&files.keys).map(|(key, text)| (key.clone(), text.clone())).collect()
}

/// What is wrong with the files and the agent's flags in them, apart from the documents.
pub fn faults(files: &Files) -> Vec<Diagnostic> {
    let flags = files.flags.as_ref().and_then(|flags| flags.validate().err());
    files.diagnostics.iter().cloned().chain(flags).collect()
}

pub fn show<'a>(files: &Files, overrides: &Overrides, diagnostics: impl IntoIterator<Item = &'a Diagnostic>) {
    let mut diagnostics = diagnostics.into_iter();
    for diagnostic in diagnostics.by_ref().take(DIAGNOSTICS_SHOWN) {
        output::tell(Text::already_styled(files.render(diagnostic, overrides, true).trim_end()).line(""));
    }
    let hidden = diagnostics.count();
    if hidden > 0 {
        output::tell(&Text::of(format!("... and {hidden} more, which `-o json` lists")));
    }
}

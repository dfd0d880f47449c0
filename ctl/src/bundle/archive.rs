//! A `.tar.gz` that takes its name only once it is whole.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use tempfile::{NamedTempFile, TempPath};

use crate::failure::hinted;

pub const STANDARD_OUTPUT: &str = "-";
const FOLDER: &str = "kproxy-bundle";

pub struct Archive {
    tar: tar::Builder<GzEncoder<Box<dyn Write>>>,
    path: PathBuf,
    temporary: Option<TempPath>,
}

impl Archive {
    pub fn create(path: &Path) -> Result<Self> {
        let unwritable = |error: io::Error| {
            let hint = "choose another path; from the agent's pod, use `--file - > report.tar.gz`";
            hinted(format!("cannot write {}: {}", path.display(), error.kind()), hint)
        };
        let (sink, temporary): (Box<dyn Write>, _) = if path == STANDARD_OUTPUT {
            if io::stdout().is_terminal() {
                return Err(hinted(
                    "an archive is not for a terminal",
                    "redirect it; with `kubectl exec`, leave out `-t`",
                ));
            }
            (Box::new(io::stdout()), None)
        } else if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            // A pipe, a device or a link must not be replaced.
            (Box::new(File::create(path).map_err(unwritable)?), None)
        } else {
            let folder = path.parent().unwrap_or(Path::new(""));
            let (file, temporary) = NamedTempFile::new_in(folder).map_err(unwritable)?.into_parts();
            (Box::new(file), Some(temporary))
        };
        Ok(Self { tar: tar::Builder::new(GzEncoder::new(sink, Compression::default())), path: path.into(), temporary })
    }

    pub fn add(&mut self, name: &str, text: &str) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        let added = self.tar.append_data(&mut header, format!("{FOLDER}/{name}"), text.as_bytes());
        added.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(self) -> Result<()> {
        let Self { tar, path, temporary } = self;
        let finish = || {
            tar.into_inner()?.finish()?.flush()?;
            temporary.map_or(Ok(()), |temporary| temporary.persist(&path).map_err(io::Error::from))
        };
        finish().with_context(|| format!("cannot write {}", path.display()))
    }
}

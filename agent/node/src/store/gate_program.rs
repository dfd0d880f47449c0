//! Copies of the gate on the host, each named by its hash.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use kproxy_gate::{
    Layout,
    files::{self, PROGRAM},
};
use sha2::{Digest, Sha256};

pub struct GateProgram {
    source: PathBuf,
    own_hash: Option<String>,
    /// So that a file is hashed again only when it has been touched.
    verified: BTreeMap<String, (u64, i64, i64)>,
}

impl GateProgram {
    pub fn new(source: PathBuf) -> Self {
        Self { source, own_hash: None, verified: BTreeMap::new() }
    }

    pub fn is_ours(&mut self, hash: &str) -> bool {
        if self.own_hash.is_none() {
            self.own_hash = fs::read(&self.source).ok().map(|program| hash_of(&program));
        }
        self.own_hash.as_deref() == Some(hash)
    }

    pub fn is_installed(&mut self, layout: &Layout, hash: &str) -> bool {
        let path = layout.gate_program(hash);
        let Some(metadata) = fs::metadata(&path).ok().filter(|file| file.mode() & 0o100 != 0) else { return false };
        let is_right = self.verified.get(hash) == Some(&stamp(&metadata))
            || fs::read(&path).is_ok_and(|program| hash_of(&program) == hash);
        if is_right {
            self.verified.insert(hash.into(), stamp(&metadata));
        }
        is_right
    }

    /// Returns the hash.
    pub fn install(&mut self, layout: &Layout) -> io::Result<String> {
        if let Some(hash) = self.own_hash.clone().filter(|hash| self.is_installed(layout, hash)) {
            return Ok(hash);
        }
        let program = fs::read(&self.source)
            .map_err(|error| io::Error::other(format!("cannot read the gate at {}: {error}", self.source.display())))?;
        let hash = hash_of(&program);
        if !self.is_installed(layout, &hash) {
            files::write(&layout.gate_program(&hash), &program, PROGRAM)?;
        }
        self.own_hash = Some(hash.clone());
        Ok(hash)
    }
}

fn stamp(file: &Metadata) -> (u64, i64, i64) {
    (file.ino(), file.ctime(), file.ctime_nsec())
}

fn hash_of(program: &[u8]) -> String {
    hex::encode(&Sha256::digest(program)[..8])
}

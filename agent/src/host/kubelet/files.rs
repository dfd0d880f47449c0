//! The host's files, as far as finding things on it needs them.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Paths are the host's. One that the agent's pod does not mount is `ErrorKind::Unsupported`.
pub trait Files {
    fn read(&self, path: &Path) -> io::Result<String>;
    /// What a folder holds, in order. `None` if there is no such folder.
    fn list(&self, folder: &Path) -> Option<Vec<PathBuf>>;
    fn exists(&self, path: &Path) -> bool;
    /// Its path in the agent's pod, whether or not it exists.
    fn in_pod(&self, path: &Path) -> io::Result<PathBuf>;
    /// Whether a file can be made in the folder, which is created if need be. A full disk is no error.
    fn try_writing(&self, folder: &Path) -> io::Result<()>;

    /// The drop-ins of a folder, in order.
    fn with_extension(&self, folder: &Path, extension: &str) -> Vec<PathBuf> {
        self.list(folder)
            .into_iter()
            .flatten()
            .filter(|path| path.extension().is_some_and(|it| it == extension))
            .collect()
    }
}

//! Whole files, and file locks.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

pub const PRIVATE: u32 = 0o600;
pub const PROGRAM: u32 = 0o755;
/// A dot first, because the kubelet reads every other file in its folder.
pub const TEMPORARY_PREFIX: &str = ".kproxy-";

/// Replaces `path` whole or not at all, and returns once that would survive a power cut.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let write = || {
        create_folder(folder)?;
        // tempfile's own way would put the random name into an error, and so make each failure look like a new one.
        let create = |name: &Path| File::options().write(true).create_new(true).mode(PRIVATE).open(name);
        let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, create)?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| naming("write", path, &error))
}

/// Writes `path` unless it is right already.
pub fn ensure(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == bytes) { Ok(()) } else { write(path, bytes, mode) }
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write(path, &serde_json::to_vec_pretty(value)?, PRIVATE)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Only a file that is not there is `None`: any other error may pass, and says nothing of what the file holds.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| naming("read", path, &error)),
    }
}

/// A folder that is not there is empty.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(naming("read", folder, &error)),
    }
}

/// Removes a file or a whole folder, durably. What is already gone is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed.and_then(|()| path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(naming("remove", path, &error)),
        _ => Ok(()),
    }
}

/// Creates a folder with its parents, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let (false, Some(parent)) = (folder.is_dir(), folder.parent()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

/// A folder that was deleted on the host stays mounted in a container, and takes no files. A new container gets a new
/// one.
pub fn is_deleted(folder: &Path) -> bool {
    fs::metadata(folder).is_ok_and(|folder| folder.nlink() == 0)
}

/// Opens a lock file. Its lock lasts until every copy of the descriptor is closed.
pub fn open_lock(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(PRIVATE).open(path).map_err(|error| naming("open", path, &error))
}

/// Waits for the lock on `path`.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = open_lock(path)?;
    file.lock()?;
    Ok(file)
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn naming(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

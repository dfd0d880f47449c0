//! The host's folders that the agent's pod mounts, below one folder of its own.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use kproxy_gate::files::TEMPORARY_PREFIX;

use super::files::Files;

const LARGEST_FILE: u64 = 1 << 20;
/// As in the kernel.
const MOST_LINKS: usize = 40;

/// Any other failure, such as a full disk, may pass, and says nothing against the folder.
const LASTING: [ErrorKind; 3] = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::AlreadyExists];

type Stamp = Option<(u64, i64, i64)>;

pub struct Mounted {
    root: PathBuf,
    /// Everything that was asked about, as it was then.
    seen: RefCell<BTreeMap<PathBuf, Stamp>>,
}

impl Mounted {
    pub fn new(root: PathBuf) -> Self {
        Self { root, seen: RefCell::default() }
    }

    /// Whether any answer so far may now be another.
    pub fn has_changed(&self) -> bool {
        self.seen.borrow().iter().any(|(path, then)| stamp(path) != *then)
    }

    fn noted(&self, path: &Path) -> io::Result<PathBuf> {
        let path = self.in_pod(path)?;
        self.seen.borrow_mut().insert(path.clone(), stamp(&path));
        Ok(path)
    }

    /// An absolute link, such as /var/run, would lead into the pod's own root.
    fn resolve(&self, mut resolved: PathBuf, path: &Path, links: &mut usize) -> io::Result<PathBuf> {
        for part in path.components() {
            match part {
                Component::RootDir => resolved = self.root.clone(),
                Component::ParentDir if resolved != self.root => _ = resolved.pop(),
                Component::Normal(name) => match fs::read_link(resolved.join(name)) {
                    Ok(_) if *links == MOST_LINKS => return Err(io::Error::other("its links form a loop")),
                    Ok(target) => {
                        *links += 1;
                        resolved = self.resolve(resolved, &target, links)?;
                    }
                    Err(_) => resolved.push(name),
                },
                _ => {}
            }
        }
        Ok(resolved)
    }
}

impl Files for Mounted {
    fn read(&self, path: &Path) -> io::Result<String> {
        let path = self.noted(path)?;
        // Opening a pipe would never return.
        if !fs::metadata(&path).map(|file| file.is_file() && file.len() <= LARGEST_FILE)? {
            return Err(io::Error::other("it is no file of at most 1 MiB"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn list(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let entries = fs::read_dir(self.noted(folder).ok()?).ok()?;
        let mut paths: Vec<_> = entries.flatten().map(|entry| folder.join(entry.file_name())).collect();
        paths.sort();
        Some(paths)
    }

    fn exists(&self, path: &Path) -> bool {
        self.noted(path).is_ok_and(|path| path.exists())
    }

    fn in_pod(&self, path: &Path) -> io::Result<PathBuf> {
        let resolved = self.resolve(self.root.clone(), path, &mut 0)?;
        let top = resolved.strip_prefix(&self.root).ok().and_then(|path| path.iter().next());
        match top.is_some_and(|top| self.root.join(top).exists()) {
            true => Ok(resolved),
            false => Err(io::Error::new(ErrorKind::Unsupported, "the agent's pod sees only /etc, /var and /run")),
        }
    }

    fn try_writing(&self, folder: &Path) -> io::Result<()> {
        let in_pod = self.in_pod(folder)?;
        let probe = in_pod.join(format!("{TEMPORARY_PREFIX}probe"));
        let tried = fs::create_dir_all(&in_pod).and_then(|()| File::create(&probe));
        let _ = fs::remove_file(&probe);
        self.noted(folder)?;
        match tried {
            Err(error) if LASTING.contains(&error.kind()) => Err(error),
            _ => Ok(()),
        }
    }
}

/// A path of the host's, as an agent sees it that has the host's folders below `root`.
pub fn in_pod(root: &Path, on_host: &Path) -> io::Result<PathBuf> {
    Mounted::new(root.into()).in_pod(on_host)
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_on_the_host_and_a_change_is_noticed() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        ["var", "run"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        for (target, link) in
            [("/run", "var/run"), ("../../../run", "var/up"), ("/var/loop", "var/loop"), ("/data", "var/out")]
        {
            symlink(target, at(link)).unwrap();
        }
        let host = Mounted::new(root.path().into());
        assert_eq!(host.in_pod("/var/run/crio.sock".as_ref()).unwrap(), at("run/crio.sock"));
        assert_eq!(host.in_pod("/var/up/crio.sock".as_ref()).unwrap(), at("run/crio.sock"));
        assert!(host.in_pod("/var/loop".as_ref()).is_err());
        assert_eq!(host.try_writing("/var/out/pods".as_ref()).unwrap_err().kind(), ErrorKind::Unsupported);

        host.try_writing("/var/pods".as_ref()).unwrap();
        assert_eq!(host.list("/var/pods".as_ref()), Some(Vec::new()));
        assert!(!host.exists("/var/config".as_ref()) && !host.has_changed());
        fs::write(at("var/config"), "").unwrap();
        assert!(host.has_changed());
        assert!(host.try_writing("/var/config".as_ref()).is_err());
    }
}

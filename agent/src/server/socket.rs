//! Binds a Unix socket in the place of an earlier agent's.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use nix::sys::stat::{Mode, fchmod};
use tokio::net::{UnixListener, UnixSocket};

const BACKLOG: u32 = 1024;

/// A folder that exists is left as it is: client pods have it mounted, and would not see a new one.
pub fn bind(path: &Path, mode: u32) -> io::Result<UnixListener> {
    replace(path, mode)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display())))
}

fn replace(path: &Path, mode: u32) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = UnixSocket::new_stream()?;
    // Linux gives the file the mode of the unbound socket, so it is never more open than asked.
    fchmod(&socket, Mode::from_bits_truncate(mode))?;
    socket.bind(path)?;
    // The umask may have narrowed it.
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(BACKLOG)
}

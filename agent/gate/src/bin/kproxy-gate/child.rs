//! Starting, signalling and reaping the gate's child.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CString, OsString},
    fs::File,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::ffi::OsStringExt,
    },
};

use kproxy_gate::{BootTime, Exit};
use nix::{
    spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp},
    sys::{
        signal::{SigSet, Signal, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

/// The leader of its own process group.
pub struct Child(Pid);

impl Child {
    /// The child inherits `lock`, so that it stays held even if the gate is killed. `path` replaces its `PATH`.
    pub fn start(
        command: impl Iterator<Item = OsString>,
        output: BorrowedFd,
        lock: Option<&File>,
        path: Option<OsString>,
    ) -> io::Result<Self> {
        let command = c_strings(command)?;
        let mut variables: BTreeMap<_, _> = env::vars_os().collect();
        variables.extend(path.map(|path| ("PATH".into(), path)));
        let environment = c_strings(variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())))?;
        let mut descriptors = PosixSpawnFileActions::init()?;
        for (from, to) in [(output.as_raw_fd(), 1), (output.as_raw_fd(), 2)] {
            descriptors.add_dup2(from, to)?;
        }
        if let Some(lock) = lock {
            descriptors.add_dup2(lock.as_raw_fd(), 3)?;
        }
        // `std::process` would pass the gate's blocked signals on.
        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;
        Ok(Self(posix_spawnp(&command[0], &descriptors, &attributes, &command, &environment)?))
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only when the whole group has gone.
        let _ = killpg(self.0, signal);
    }
}

impl From<std::process::Child> for Child {
    fn from(child: std::process::Child) -> Self {
        Self(Pid::from_raw(child.id().cast_signed()))
    }
}

/// Reaps every process that has ended, as the gate is PID 1, and says how each of `children` did that is among them.
pub fn reap<const N: usize>(children: [Option<&Child>; N]) -> [Option<Exit>; N] {
    let mut exits = [const { None }; N];
    loop {
        let (pid, success, how) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, status)) => (pid, status == 0, format!("exited with status {status}")),
            Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, false, format!("was ended by {signal}")),
            _ => return exits,
        };
        // What it has started goes with it.
        Child(pid).signal(Signal::SIGKILL);
        if let Some(index) = children.iter().position(|child| child.is_some_and(|child| child.0 == pid)) {
            exits[index] = Some(Exit { at: BootTime::now(), success, how });
        }
    }
}

fn c_strings(words: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    words.map(|word| Ok(CString::new(word.into_vec())?)).collect()
}

//! kube-proxy's output goes to the container's log and to its run's, and its last lines to a file for the agent.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use kproxy_gate::{
    Layout, PodId,
    logs::{Purpose, Run, Writer},
};

const FILE_LIMIT: u64 = 64 * 1024;
const KEPT_BYTES: usize = 16 * 1024;
/// A longer one is broken in two.
const LONGEST_LINE: usize = 64 * 1024;
/// For a pipe to be read to its end. Only a process that outlives the gate's child makes that take long.
const DRAINED_WITHIN: Duration = Duration::from_secs(1);

/// One line of the gate's own. A log that cannot be written must not end kube-proxy.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(own_line(message).as_bytes());
}

fn own_line(message: impl Display) -> String {
    format!("kproxy-gate: {message}\n")
}

/// The output of one run of kube-proxy. A log that cannot be kept holds nothing up.
pub struct RunOutput {
    pipe: PipeWriter,
    ending: Sender<String>,
}

/// Lives in the relay's thread, so that kube-proxy's start waits for no file.
struct Logged {
    writer: Option<Writer>,
    ending: Receiver<String>,
}

impl Logged {
    fn write(&mut self, lines: &str) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), |writer| writer.write(lines.as_bytes()))
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        if let (Some(writer), Ok(ending)) = (&mut self.writer, self.ending.recv()) {
            let _ = writer.write(ending.as_bytes());
        }
    }
}

impl RunOutput {
    pub fn begin(layout: &Layout, run: Run, mut read: impl FnMut(&str) + Send + 'static) -> io::Result<Self> {
        let ((sender, ending), last_lines, layout) = (mpsc::channel(), layout.output(&run.pod), layout.clone());
        let pipe = relay_to(last_lines, move || {
            let writer = Writer::begin(layout, run).map_err(|error| say(format_args!("no log is kept: {error}"))).ok();
            let mut logged = Logged { writer, ending };
            move |lines: &str| {
                let _ = logged.write(lines);
                read(lines);
            }
        })?;
        Ok(Self { pipe, ending: sender })
    }

    pub fn pipe(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    /// `message` follows the last line that kube-proxy printed.
    pub fn end(self, message: impl Display) {
        say(&message);
        let _ = self.ending.send(own_line(message));
    }
}

/// Output that is judged by its last lines.
pub struct Relayed(Receiver<()>);

impl Relayed {
    /// Once its writer has gone, returns when the last lines have been read and are in their file.
    pub fn wait(&self) {
        let _ = self.0.recv_timeout(DRAINED_WITHIN);
    }
}

/// Makes a run of the pod's last lines. A check or a rehearsal is worth one only if it has failed.
pub fn keep_failure(layout: &Layout, pod: &PodId, purpose: Purpose, message: impl Display) {
    say(&message);
    let printed = fs::read(layout.output(pod)).unwrap_or_default();
    let lines = [last_lines(&printed, FILE_LIMIT as usize), own_line(message).as_bytes()].concat();
    Writer::begin(layout.clone(), Run::now(pod, purpose)).and_then(|mut log| log.write(&lines)).unwrap_or_else(say);
}

/// Whatever is written to the returned pipe reaches both places, and `read` in whole lines.
pub fn relay(path: PathBuf, mut read: impl FnMut(&str) + Send + 'static) -> io::Result<(PipeWriter, Relayed)> {
    let (until_dropped, ended) = mpsc::channel();
    let read = move |lines: &str| {
        let _ = &until_dropped;
        read(lines);
    };
    Ok((relay_to(path, || read)?, Relayed(ended)))
}

pub fn forget_last_lines(path: &Path) -> io::Result<()> {
    append_to(path)?.set_len(0)
}

fn relay_to<R: FnMut(&str)>(path: PathBuf, reader: impl FnOnce() -> R + Send + 'static) -> io::Result<PipeWriter> {
    let (mut pipe, writer) = io::pipe()?;
    let mut file = append_to(&path);
    thread::Builder::new().spawn(move || {
        let (mut buffer, mut unread, mut read) = ([0; 4096], Vec::new(), reader());
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            if let Ok(file) = &mut file {
                let _ = keep(file, &path, &buffer[..count]);
            }
            let _ = io::stderr().write_all(&buffer[..count]);
            unread.extend(&buffer[..count]);
            if let Some(last) = unread.iter().rposition(|byte| *byte == b'\n') {
                read(&String::from_utf8_lossy(unread.drain(..=last).as_slice()));
            } else if unread.len() > LONGEST_LINE {
                read(&(String::from_utf8_lossy(&std::mem::take(&mut unread)) + "\n"));
            }
        }
        if !unread.is_empty() {
            read(&(String::from_utf8_lossy(&unread) + "\n"));
        }
    })?;
    Ok(writer)
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn keep(file: &mut File, path: &Path, bytes: &[u8]) -> io::Result<()> {
    if file.metadata()?.len() > FILE_LIMIT {
        let old = fs::read(path)?;
        file.set_len(0)?;
        file.write_all(last_lines(&old, KEPT_BYTES))?;
    }
    file.write_all(bytes)
}

/// At most `limit` bytes, from the start of a line.
fn last_lines(text: &[u8], limit: usize) -> &[u8] {
    let Some(before) = text.len().checked_sub(limit + 1) else { return text };
    text[before..].splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default()
}

//! What kube-proxy has printed: a folder for each run, which outlasts the run's pod.
//!
//! A run is a row of numbered segments. They are only appended to and deleted, so a reader needs no lock. The folder is
//! in memory, which a full disk does not touch, and so its bounds are small.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::SystemTime,
};

use crate::{BootTime, Layout, PodId, files};

const SEGMENT_BYTES: usize = 256 << 10;
const SEGMENTS_OF_A_RUN: u64 = 8;
/// So that a crash loop does not push out what other pods printed.
const ENDED_RUNS_OF_A_POD: usize = 4;
const ENDED_RUNS: usize = 16;
const ENDED_BYTES: u64 = 4 << 20;
/// Locked until the run ends.
const OPEN: &str = "open";

/// What kube-proxy was started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Serving,
    Rehearsal,
    Check,
    Cleanup,
}

impl Purpose {
    const ALL: [Self; 4] = [Self::Serving, Self::Rehearsal, Self::Check, Self::Cleanup];

    pub fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Rehearsal => "rehearsal",
            Self::Check => "check",
            Self::Cleanup => "cleanup",
        }
    }
}

/// They are in the order of their starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub started: BootTime,
    pub pod: PodId,
    pub purpose: Purpose,
}

impl Run {
    pub fn now(pod: &PodId, purpose: Purpose) -> Self {
        Self { started: BootTime::now(), pod: pod.clone(), purpose }
    }

    /// Those that are kept, oldest first.
    pub fn all(layout: &Layout) -> io::Result<Vec<Self>> {
        let mut runs: Vec<_> = files::names_in(&layout.logs())?.iter().filter_map(|name| Self::named(name)).collect();
        runs.sort();
        Ok(runs)
    }

    pub fn name(&self) -> String {
        format!("{}.{}.{}", self.started.0, self.pod, self.purpose.name())
    }

    fn named(name: &str) -> Option<Self> {
        let [started, pod, purpose] = name.split('.').collect::<Vec<_>>()[..] else { return None };
        let purpose = Purpose::ALL.into_iter().find(|known| known.name() == purpose)?;
        Some(Self { started: BootTime(started.parse().ok()?), pod: pod.to_owned().try_into().ok()?, purpose })
    }

    fn folder(&self, layout: &Layout) -> PathBuf {
        layout.logs().join(self.name())
    }

    pub fn segment(&self, layout: &Layout, number: u64) -> PathBuf {
        self.folder(layout).join(number.to_string())
    }

    /// The numbers of those that are kept, in order.
    pub fn segments(&self, layout: &Layout) -> Vec<u64> {
        let names = files::names_in(&self.folder(layout)).unwrap_or_default();
        let mut numbers: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// When its last line was written, if it is over.
    pub fn ended(&self, layout: &Layout) -> Option<SystemTime> {
        // A writer has the lock before it makes a segment.
        let last = self.segments(layout).pop().filter(|_| !files::is_locked(&self.folder(layout).join(OPEN)))?;
        fs::metadata(self.segment(layout, last)).and_then(|segment| segment.modified()).ok()
    }

    fn bytes(&self, layout: &Layout) -> u64 {
        let segments = self.segments(layout).into_iter().flat_map(|number| fs::metadata(self.segment(layout, number)));
        segments.map(|segment| segment.len()).sum()
    }
}

/// Dropping it ends the run.
pub struct Writer {
    layout: Layout,
    run: Run,
    number: u64,
    segment: File,
    written: usize,
    _open: File,
}

impl Writer {
    pub fn begin(layout: Layout, run: Run) -> io::Result<Self> {
        prune(&layout)?;
        DirBuilder::new().recursive(true).mode(0o700).create(run.folder(&layout))?;
        let _open = files::lock(&run.folder(&layout).join(OPEN))?;
        Ok(Self { segment: File::create(run.segment(&layout, 0))?, layout, run, number: 0, written: 0, _open })
    }

    /// Takes whole lines, so that none spans two segments.
    pub fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.written >= SEGMENT_BYTES {
            // First, as it makes room.
            if let Some(oldest) = (self.number + 1).checked_sub(SEGMENTS_OF_A_RUN) {
                let _ = fs::remove_file(self.run.segment(&self.layout, oldest));
            }
            self.segment = File::create(self.run.segment(&self.layout, self.number + 1))?;
            (self.number, self.written) = (self.number + 1, 0);
        }
        self.written += lines.len();
        self.segment.write_all(lines)
    }
}

/// Removes the runs that ended longest ago, until the rest are within the bounds.
fn prune(layout: &Layout) -> io::Result<()> {
    let mut ended: Vec<_> = Run::all(layout)?.into_iter().filter_map(|run| Some((run.ended(layout)?, run))).collect();
    ended.sort();
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for (_, run) in ended.iter().rev() {
        let (of_its_pod, with_it) = (kept.iter().filter(|pod| **pod == &run.pod).count(), bytes + run.bytes(layout));
        if of_its_pod < ENDED_RUNS_OF_A_POD && kept.len() < ENDED_RUNS && with_it <= ENDED_BYTES {
            kept.push(&run.pod);
            bytes = with_it;
        } else {
            // Another gate may be at it too.
            let _ = fs::remove_dir_all(run.folder(layout));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_flood_nor_a_crash_loop_passes_the_bounds_or_pushes_out_another_pods_run() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout { run: folder.path().into(), ..Layout::default() };
        let begin = |started, pod: &str| {
            let run = Run { started: BootTime(started), pod: PodId::new(pod, 1), purpose: Purpose::Serving };
            Writer::begin(layout.clone(), run).unwrap()
        };
        let flood = |writer: &mut Writer| (0..3000).for_each(|_| writer.write(&[b'x'; 1024]).unwrap());
        let mut open = begin(0, "open");
        flood(&mut open);
        assert_eq!(open.run.segments(&layout), Vec::from_iter(4..12));

        begin(1, "rejected").write(b"why\n").unwrap();
        (2..50).for_each(|started| begin(started, "loop").write(b"crash\n").unwrap());
        let kept = || Vec::from_iter(Run::all(&layout).unwrap().iter().map(|run| run.started.0));
        assert_eq!(kept(), [0, 1, 45, 46, 47, 48, 49]);

        (50..54).for_each(|started| flood(&mut begin(started, &format!("pod{started}"))));
        let bytes: u64 = Run::all(&layout).unwrap().iter().map(|run| run.bytes(&layout)).sum();
        assert!(bytes <= 8 << 20 && kept().contains(&0) && kept().contains(&52), "{bytes} bytes in {:?}", kept());
    }
}

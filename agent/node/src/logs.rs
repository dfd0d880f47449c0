//! Reads the logs that the gates keep, and follows them from one run to the next.

use std::{
    collections::{BTreeSet, VecDeque},
    fs, io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use kproxy_gate::{
    BootTime, Layout, PodId, Report, files,
    logs::{Purpose, Run},
};
use kproxy_proto::{GetLogsRequest, GetLogsResponse, LogRun, get_logs_request::Runs};

const INTERVAL: Duration = Duration::from_millis(200);
const BRIEF: Duration = Duration::from_secs(10);
const DROPPED: &str = "earlier lines were dropped, as a run keeps its last 2 MiB";
const OLD_GATE: &str = "this pod's gate is from an earlier release, and keeps only the last 16 to 64 KiB of all its \
                        runs together, until the next switch; `kproxyctl rollout restart` brings the new gate";

pub struct Reader {
    layout: Layout,
    cursors: VecDeque<Cursor>,
    /// The runs that have been read or passed over, if new ones are to be followed.
    known: Option<BTreeSet<Run>>,
}

struct Cursor {
    run: Run,
    /// An earlier release's gate has one file in place of segments, and cuts it from the front.
    is_of_old_gate: bool,
    segment: u64,
    offset: usize,
    has_begun: bool,
}

impl Reader {
    /// The error `NotFound` says why there is no such run.
    pub fn open(layout: Layout, request: GetLogsRequest) -> io::Result<Self> {
        let mut cursors: Vec<_> = begun_runs(&layout)?.into_iter().map(|run| Cursor::at_start(run, false)).collect();
        cursors.extend(runs_of_old_gates(&layout)?.into_iter().map(|run| Cursor::at_start(run, true)));
        cursors.sort_by_key(|cursor| cursor.run.clone());
        let (runs, has_old_gate) = (cursors.iter().map(|it| &it.run), cursors.iter().any(|it| it.is_of_old_gate));
        let known = request.follow.then(|| runs.clone().cloned().collect());
        let current = runs.clone().rfind(|run| run.purpose == Purpose::Serving).cloned();
        let previous = previous(&layout, runs);
        cursors.retain(|cursor| {
            let is = |run: &Option<Run>| run.as_ref() == Some(&cursor.run);
            match request.runs() {
                Runs::Unspecified => is(&current),
                Runs::Previous => is(&previous) || request.follow && is(&current),
                Runs::All => true,
            }
        });
        if cursors.is_empty() && !request.follow {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                why_none(request.runs(), previous.is_some(), has_old_gate),
            ));
        }
        cursors.sort_by_key(|cursor| request.runs() == Runs::Previous && Some(&cursor.run) != previous.as_ref());
        Ok(Self { layout, cursors: cursors.into(), known })
    }

    /// `None` at the end, which one that follows never reaches.
    pub async fn next(&mut self) -> Option<GetLogsResponse> {
        loop {
            for _ in 0..self.cursors.len() {
                let cursor = self.cursors.front_mut()?;
                // Before the reading, which then misses nothing.
                let is_over = cursor.is_over(&self.layout);
                match cursor.read(&self.layout) {
                    Some(piece) => return Some(piece),
                    None if is_over || self.known.is_none() => drop(self.cursors.pop_front()),
                    None => self.cursors.rotate_left(1),
                }
            }
            let known = self.known.as_mut()?;
            tokio::time::sleep(INTERVAL).await;
            let Ok(kept) = begun_runs(&self.layout) else { continue };
            let new = kept.iter().filter(|run| !known.contains(run));
            self.cursors.extend(new.map(|run| Cursor::at_start(run.clone(), false)));
            *known = kept.into_iter().collect();
        }
    }
}

/// A gate starts a crashed kube-proxy again at once, also in a trial that is about to be rejected for that crash. Such
/// a run is stopped before it has anything to say, and must not hide the crash.
fn previous<'a>(layout: &Layout, runs: impl Iterator<Item = &'a Run>) -> Option<Run> {
    let mut ended: Vec<_> = runs.filter_map(|run| Some((run.ended(layout)?, run))).collect();
    ended.sort();
    let (end, last) = ended.pop()?;
    let is_brief = started_at(last).is_some_and(|start| end < start + BRIEF);
    let before = ended.into_iter().map(|(_, run)| run).rfind(|run| run.pod == last.pod && run.purpose == last.purpose);
    Some(before.filter(|_| is_brief && was_stopped(layout, last)).unwrap_or(last).clone())
}

fn was_stopped(layout: &Layout, run: &Run) -> bool {
    let last = run.segments(layout).pop().and_then(|number| fs::read(run.segment(layout, number)).ok());
    last.is_some_and(|text| text.ends_with(b"kproxy-gate: kube-proxy was ended by SIGTERM\n"))
}

fn started_at(run: &Run) -> Option<SystemTime> {
    SystemTime::now().checked_sub(BootTime::now().since(run.started))
}

fn why_none(runs: Runs, has_others: bool, has_old_gate: bool) -> String {
    match runs {
        Runs::Previous if has_old_gate => format!("no earlier run is kept apart, so see `kproxyctl logs`: {OLD_GATE}"),
        Runs::Previous => {
            "no run of kube-proxy has ended since the node booted; `kproxyctl history` has older events".into()
        }
        _ if has_others => "no kube-proxy of kproxy's has served here; `--previous` shows the one that failed".into(),
        _ => "kproxy has started no kube-proxy here since the node booted; `kproxyctl status` says why".into(),
    }
}

fn begun_runs(layout: &Layout) -> io::Result<Vec<Run>> {
    Ok(Run::all(layout)?.into_iter().filter(|run| !run.segments(layout).is_empty()).collect())
}

/// One for each such gate that has started kube-proxy.
fn runs_of_old_gates(layout: &Layout) -> io::Result<Vec<Run>> {
    let names = files::names_in(&layout.gates())?;
    let pods = names.iter().filter_map(|name| PodId::try_from(name.strip_suffix(".log")?.to_owned()).ok());
    let run = |pod: PodId| {
        let report: Report = files::read_json(&layout.report(&pod)).ok()?;
        let started = report.running_since.unwrap_or(report.since);
        (!report.keeps_logs && report.starts > 0).then_some(Run { started, pod, purpose: Purpose::Serving })
    };
    Ok(pods.filter_map(run).collect())
}

impl Cursor {
    fn at_start(run: Run, is_of_old_gate: bool) -> Self {
        Self { run, is_of_old_gate, segment: 0, offset: 0, has_begun: false }
    }

    fn is_over(&self, layout: &Layout) -> bool {
        self.run.ended(layout).is_some() || self.files(layout).is_empty()
    }

    /// Those that are still to be read, by number.
    fn files(&self, layout: &Layout) -> Vec<(u64, PathBuf)> {
        if self.is_of_old_gate {
            return Vec::from_iter(Some((0, layout.output(&self.run.pod))).filter(|(_, file)| file.exists()));
        }
        let numbers = self.run.segments(layout).into_iter().filter(|number| *number >= self.segment);
        numbers.map(|number| (number, self.run.segment(layout, number))).collect()
    }

    /// `None` if nothing is new. A run that has printed nothing still gives one piece.
    fn read(&mut self, layout: &Layout) -> Option<GetLogsResponse> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let (mut gap, mut text) = (if is_first && self.is_of_old_gate { OLD_GATE } else { "" }, String::new());
        for (index, (number, file)) in self.files(layout).into_iter().enumerate() {
            let bytes = fs::read(file).unwrap_or_default();
            if index == 0 && number > self.segment || number == self.segment && bytes.len() < self.offset {
                (gap, self.offset) = (if self.is_of_old_gate { OLD_GATE } else { DROPPED }, 0);
            }
            let from = if std::mem::replace(&mut self.segment, number) == number { self.offset } else { 0 };
            // The last line may be half written.
            let whole = bytes[from..].iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            (text, self.offset) = (String::from_utf8_lossy(&bytes[from..][..whole]).into_owned(), from + whole);
            if !text.is_empty() {
                break;
            }
        }
        let is_news = is_first || !text.is_empty() || !gap.is_empty();
        is_news.then(|| GetLogsResponse { run: Some(self.describe()), text, gap: gap.into() })
    }

    fn describe(&self) -> LogRun {
        let Run { pod, purpose, .. } = &self.run;
        let started_at = started_at(&self.run).map(Into::into);
        LogRun { id: self.run.name(), revision: pod.revision().into(), job: purpose.name().into(), started_at }
    }
}

//! The gate's loop: read the record, make the supervisor's moves, report, sleep.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::mpsc::{self, Sender},
};

use kproxy_gate::{
    BootTime, Check, Exit, FailedWrites, Job, Layout, ModeChange, Moment, Move, Orders, PodId, ProxyMode, Record,
    Report, Supervisor, Verdict, files,
    logs::{Purpose, Run},
};
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use crate::{
    arguments::Arguments,
    child::{self, Child},
    events::{self, Event},
    output::{self, Relayed, RunOutput, say},
    switch,
    task::{self, Task},
};

struct Gate {
    pod: PodId,
    layout: Layout,
    command: Vec<OsString>,
    now: Moment,
    /// The last one that could be read.
    record: Record,
    supervisor: Supervisor,
    reported: Option<Report>,
    child: Option<Child>,
    sweeper: Option<Child>,
    lock: Option<File>,
    /// Of the child, while that is kube-proxy itself.
    output: Option<RunOutput>,
    check_output: Option<Relayed>,
    events: Sender<Event>,
}

pub fn run(Arguments { pod, layout, command, .. }: Arguments) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    events::watch_signals(sender.clone())?;
    fs::create_dir_all(layout.gates())?;
    events::watch_files(&layout, sender.clone())?;
    let _presence = files::lock(&layout.presence(&pod))?;
    let mut gate = Gate {
        record: Record::assumed_by(&pod, layout.confirmed_mark(&pod).exists()),
        output: None,
        check_output: None,
        now: Moment::now()?,
        supervisor: Supervisor::new(BootTime::now()),
        reported: None,
        child: None,
        sweeper: None,
        lock: None,
        events: sender,
        pod,
        layout,
        command,
    };
    loop {
        let Move::Wait { until } = gate.act()? else { return Ok(()) };
        gate.report();
        let event = match until.into_iter().chain(gate.record.changes_at(&gate.now)).min() {
            Some(until) => events.recv_timeout(until.since(BootTime::now())).ok(),
            None => events.recv().ok(),
        };
        match event {
            None => {}
            Some(Event::Changed) => gate.inspect().and(gate.list_rules()).unwrap_or_else(say),
            Some(Event::Locked(lock)) => {
                gate.lock = Some(lock);
                gate.supervisor.locked();
            }
            Some(Event::ChildEnded) => {
                let [child, sweeper] = child::reap([gate.child.as_ref(), gate.sweeper.as_ref()]);
                child.into_iter().for_each(|exit| gate.ended(exit));
                sweeper.into_iter().for_each(|exit| gate.sweep_ended(&exit.how));
            }
            Some(Event::FailedWrites(found)) => gate.supervisor.count_failed_writes(found),
            Some(Event::Leave) => gate.supervisor.leave(),
            Some(Event::Broken(error)) => return Err(error),
        }
    }
}

impl Gate {
    /// Moves until it is time to wait or to exit.
    fn act(&mut self) -> io::Result<Move> {
        let orders = self.orders();
        loop {
            match self.supervisor.next_move(orders, self.now.time) {
                Move::AskLock => events::await_lock(self.layout.proxy_lock(), self.events.clone())?,
                Move::ReleaseLock => self.lock = None,
                Move::Start(job) => match self.start(job) {
                    Ok(child) => self.child = Some(child),
                    Err(error) => {
                        let how = format!("could not be started as {:?}: {error}", self.command[0]);
                        self.ended(Exit { at: self.now.time, success: false, how });
                    }
                },
                Move::Terminate => self.child.iter().for_each(|child| child.signal(Signal::SIGTERM)),
                Move::Kill => self.child.iter().for_each(|child| child.signal(Signal::SIGKILL)),
                Move::StartSweep => {
                    match self.start_task(self.record.sweep.clone().map(Task::Sweep), self.lock.as_ref()) {
                        Ok(child) => self.sweeper = Some(child),
                        Err(error) => self.sweep_ended(&format!("could not be started: {error}")),
                    }
                }
                Move::KillSweep => self.sweeper.iter().for_each(|child| child.signal(Signal::SIGKILL)),
                last @ (Move::Exit | Move::Wait { .. }) => return Ok(last),
            }
        }
    }

    fn orders(&mut self) -> Orders {
        if let Ok(record) = files::read_json::<Record>(&self.layout.record()) {
            self.supervisor.count_restarts(record.restarts);
            self.record = record;
        }
        if self.sweeper.is_some() && self.layout.draining_mark(&self.pod).exists() {
            self.supervisor.sweep_drains();
        }
        self.now.time = BootTime::now();
        let fallback_lives =
            self.record.settled.as_ref().is_some_and(|pod| files::is_locked(&self.layout.presence(pod)));
        Orders::of(&self.pod, &self.record, &self.now, fallback_lives)
    }

    fn start(&mut self, job: Job) -> io::Result<Child> {
        let (command, lock) = (self.command.iter().cloned(), self.lock.as_ref());
        match job {
            Job::Serve => {
                let (output, path) = (self.begin_run(Purpose::Serving)?, self.path());
                let child = Child::start(command, self.output.insert(output).pipe(), lock, path);
                say("starting kube-proxy");
                child
            }
            Job::Clean => {
                let output = self.begin_run(Purpose::Cleanup)?;
                Child::start(command.chain(["--cleanup".into()]), self.output.insert(output).pipe(), lock, None)
            }
            Job::Check => {
                let written = self.layout.dry_run(&self.pod);
                files::remove(&written)?;
                output::forget_last_lines(&self.layout.output(&self.pod))?;
                let (pipe, output) = output::relay(self.layout.output(&self.pod), |_| ())?;
                self.check_output = Some(output);
                Child::start(command.chain(["--write-config-to".into(), written.into()]), pipe.as_fd(), None, None)
            }
            Job::Rehearse(_) => {
                files::remove(&self.scratch())?;
                self.start_task(self.record.rehearsal.clone().map(Task::Rehearse), None)
            }
            Job::Preload => self.start_task(Some(self.mode_change().map_or(Task::Save, Task::Preload)), lock),
            Job::Restore { cut_off } => self.start_task(Some(Task::Restore { cut_off }), lock),
        }
    }

    fn begin_run(&self, purpose: Purpose) -> io::Result<RunOutput> {
        let failures = self.events.clone();
        RunOutput::begin(&self.layout, Run::now(&self.pod, purpose), move |lines| {
            let found = FailedWrites::in_log(lines);
            if found != FailedWrites::default() {
                let _ = failures.send(Event::FailedWrites(found));
            }
        })
    }

    fn start_task(&self, task: Option<Task>, lock: Option<&File>) -> io::Result<Child> {
        let task = serde_json::to_string(&task.ok_or(io::ErrorKind::NotFound)?)?;
        let own = ["/proc/self/exe", "--task", &task, "--pod", self.pod.as_str(), "--state-dir"].map(OsString::from);
        let folders =
            [self.layout.state.clone().into(), "--run-dir".into(), self.layout.run.clone().into(), "--".into()];
        Child::start(own.into_iter().chain(folders).chain(self.command.clone()), io::stderr().as_fd(), lock, None)
    }

    fn scratch(&self) -> PathBuf {
        self.layout.scratch(&self.pod)
    }

    fn mode_change(&self) -> Option<ModeChange> {
        self.record.trial.as_ref().filter(|trial| trial.pod == self.pod)?.mode_change
    }

    /// Until ipvs has drained, it is the sweep's to remove, and not kube-proxy's.
    fn path(&self) -> Option<OsString> {
        let mode = self.mode_change().map(|change| change.to).or(self.record.sweep.as_ref().map(|sweep| sweep.keep));
        (mode == Some(ProxyMode::Nftables)).then(|| switch::path_that_spares_ipvs(&self.scratch()).map_err(say).ok())?
    }

    /// `doctor` asks, as the agent has neither the tools nor the right to read the rules.
    fn inspect(&self) -> io::Result<()> {
        let request = self.layout.leftovers_request(&self.pod);
        let Ok(mode) = files::read_json(&request) else { return Ok(()) };
        files::remove(&request)?;
        self.start_task(Some(Task::Inspect(mode)), None).map(drop)
    }

    /// For a bug report.
    fn list_rules(&self) -> io::Result<()> {
        let was_asked = fs::remove_file(self.layout.listing_request(&self.pod)).is_ok();
        if was_asked { self.start_task(Some(Task::List), None).map(drop) } else { Ok(()) }
    }

    fn ended(&mut self, exit: Exit) {
        self.child = None;
        if let Some(output) = self.output.take() {
            output.end(format_args!("kube-proxy {}", exit.how));
        }
        self.check_output.take().iter().for_each(Relayed::wait);
        let (layout, pod) = (&self.layout, &self.pod);
        self.supervisor.ended(exit, |exit| judge_dry_run(layout, pod, exit), |exit| read_verdict(layout, pod, exit));
    }

    fn sweep_ended(&mut self, how: &str) {
        self.sweeper = None;
        files::remove(&self.layout.draining_mark(&self.pod)).unwrap_or_else(say);
        let outcome = take_outcome(&self.scratch()).unwrap_or_else(|| Err(format!("the sweep {how}")));
        self.supervisor.sweep_ended(outcome);
    }

    /// kube-proxy matters more than news of it, so a failure here stops nothing.
    fn report(&mut self) {
        let report = self.supervisor.report();
        if self.reported.as_ref() != Some(report) {
            // Saved rules take memory, and are of no use once the trial is over.
            if !report.on_trial && self.reported.as_ref().is_some_and(|last| last.on_trial) {
                let saved = [switch::saved, switch::rehearsed].map(|file| file(&self.scratch()));
                saved.iter().try_for_each(|file| files::remove(file)).unwrap_or_else(say);
            }
            self.reported = Some(report.clone());
            files::write_json(&self.layout.report(&self.pod), report).unwrap_or_else(say);
        }
    }
}

fn judge_dry_run(layout: &Layout, pod: &PodId, exit: &Exit) -> Check {
    let cause = if !exit.success {
        exit.how.clone()
    } else if !layout.dry_run(pod).exists() {
        "wrote no configuration in its dry run".into()
    } else {
        say("the dry run passed; parked until the record names this pod");
        let printed = fs::read(layout.output(pod)).unwrap_or_default();
        let printed = String::from_utf8_lossy(&printed);
        let ignored = printed.lines().filter(|line| line.contains("lenient decoding")).map(Into::into).collect();
        return Check::Passed { ignored };
    };
    output::keep_failure(layout, pod, Purpose::Check, format_args!("the check failed: kube-proxy {cause}"));
    Check::Failed { cause }
}

fn read_verdict(layout: &Layout, pod: &PodId, exit: &Exit) -> Verdict {
    let verdict =
        take_outcome(&layout.scratch(pod)).unwrap_or_else(|| Verdict::Skipped { cause: format!("it {}", exit.how) });
    match &verdict {
        Verdict::Failed { cause } => output::keep_failure(
            layout,
            pod,
            Purpose::Rehearsal,
            format_args!("the rehearsal failed: kube-proxy {cause}"),
        ),
        // What it printed must not be taken for the trial's last lines.
        _ => {
            let _ = output::forget_last_lines(&layout.output(pod));
            say("the rehearsal is over");
        }
    }
    verdict
}

fn take_outcome<T: DeserializeOwned>(scratch: &Path) -> Option<T> {
    let outcome = files::read_json(&task::outcome(scratch)).ok()?;
    files::remove(&task::outcome(scratch)).unwrap_or_else(say);
    Some(outcome)
}

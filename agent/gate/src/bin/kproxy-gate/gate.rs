//! The gate's loop: read the record, make the supervisor's moves, report, sleep.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, PipeWriter, Write},
    os::fd::AsFd,
    sync::mpsc::{self, Sender},
};

use kproxy_gate::{BootTime, Check, Duty, Exit, Job, Layout, Moment, Move, PodId, Record, Report, Supervisor, files};
use nix::sys::signal::Signal;

use crate::{
    Arguments,
    child::{self, Child},
    events::{self, Event},
    output::{self, say},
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
    lock: Option<File>,
    output: PipeWriter,
    events: Sender<Event>,
}

pub fn run(Arguments { pod, layout, command }: Arguments) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    events::watch_signals(sender.clone())?;
    fs::create_dir_all(layout.gates())?;
    events::watch_files(&layout, sender.clone())?;
    let _presence = files::lock(&layout.presence(&pod))?;
    let mut gate = Gate {
        record: Record::assumed_by(&pod, layout.confirmed_mark(&pod).exists()),
        output: output::relay(layout.output(&pod))?,
        now: Moment::now()?,
        supervisor: Supervisor::new(BootTime::now()),
        reported: None,
        child: None,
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
            None | Some(Event::Changed) => {}
            Some(Event::Locked(lock)) => {
                gate.lock = Some(lock);
                gate.supervisor.locked();
            }
            Some(Event::ChildEnded) => child::reap(gate.child.as_ref()).into_iter().for_each(|exit| gate.ended(exit)),
            Some(Event::Leave) => gate.supervisor.leave(),
            Some(Event::Broken(error)) => return Err(error),
        }
    }
}

impl Gate {
    /// Moves until it is time to wait or to exit.
    fn act(&mut self) -> io::Result<Move> {
        let duty = self.duty();
        loop {
            match self.supervisor.next_move(duty, self.now.time) {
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
                last @ (Move::Exit | Move::Wait { .. }) => return Ok(last),
            }
        }
    }

    fn duty(&mut self) -> Duty {
        if let Ok(record) = files::read_json::<Record>(&self.layout.record()) {
            self.supervisor.count_restarts(record.restarts);
            self.record = record;
        }
        self.now.time = BootTime::now();
        let fallback_lives =
            self.record.settled.as_ref().is_some_and(|pod| files::is_locked(&self.layout.presence(pod)));
        self.record.duty_of(&self.pod, &self.now, fallback_lives)
    }

    fn start(&self, job: Job) -> io::Result<Child> {
        let command = self.command.iter().cloned();
        match job {
            Job::Serve => {
                let child = Child::start(command, self.output.as_fd(), self.lock.as_ref());
                say("starting kube-proxy");
                child
            }
            Job::Clean => Child::start(command.chain(["--cleanup".into()]), self.output.as_fd(), self.lock.as_ref()),
            Job::Check => {
                let written = self.layout.dry_run(&self.pod);
                files::remove(&written)?;
                // Straight into the file, so that all of it is there when the child has gone.
                let output = output::append_to(&self.layout.output(&self.pod))?;
                output.set_len(0)?;
                Child::start(command.chain(["--write-config-to".into(), written.into()]), output.as_fd(), None)
            }
        }
    }

    fn ended(&mut self, exit: Exit) {
        self.child = None;
        if self.supervisor.job() != Some(Job::Check) {
            say(format_args!("kube-proxy {}", exit.how));
        }
        self.supervisor.ended(exit, |exit| judge_dry_run(&self.layout, &self.pod, exit));
    }

    /// kube-proxy matters more than news of it, so a failure here stops nothing.
    fn report(&mut self) {
        let report = self.supervisor.report();
        if self.reported.as_ref() != Some(report) {
            self.reported = Some(report.clone());
            files::write_json(&self.layout.report(&self.pod), report).unwrap_or_else(say);
        }
    }
}

fn judge_dry_run(layout: &Layout, pod: &PodId, exit: &Exit) -> Check {
    let printed = fs::read(layout.output(pod)).unwrap_or_default();
    let _ = io::stderr().write_all(&printed);
    let cause = if !exit.success {
        exit.how.clone()
    } else if !layout.dry_run(pod).exists() {
        "wrote no configuration in its dry run".into()
    } else {
        say("the dry run passed; parked until the record names this pod");
        let printed = String::from_utf8_lossy(&printed);
        let ignored = printed.lines().filter(|line| line.contains("lenient decoding")).map(Into::into).collect();
        return Check::Passed { ignored };
    };
    say(format_args!("the check failed: kube-proxy {cause}"));
    Check::Failed { cause }
}

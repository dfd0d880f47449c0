//! What a gate does next. Pure, so that the simulation runs the same logic as the program.

use std::time::Duration;

use crate::{BootTime, Check, Duty, Exit, FailedWrites, Orders, Rehearsed, Report, Role, Swept, Verdict};

/// kube-proxy dies of SIGTERM at once, unless it is frozen.
const STOP_GRACE: Duration = Duration::from_secs(1);
const JOB_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_SPACING: Duration = Duration::from_millis(50);
const WIDEST_SPACING: Duration = Duration::from_secs(5);
/// A child that lived this long was not crashing in a loop.
const STABLE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// The dry run. It touches nothing, so it needs no lock.
    Check,
    /// The rehearsal that was asked for at this time. It needs no lock either, and keeps to its own time limit.
    Rehearse(BootTime),
    /// Before a trial's kube-proxy starts: save the node's rules, and put those of a new mode in force beside them.
    Preload,
    Serve,
    /// After a trial that came to nothing: put back the rules from before it.
    Restore {
        cut_off: bool,
    },
    Clean,
}

impl Job {
    pub fn needs_lock(self) -> bool {
        !matches!(self, Self::Check | Self::Rehearse(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Start waiting for the lock, and call [`Supervisor::locked`] once it is ours.
    AskLock,
    ReleaseLock,
    /// Call [`Supervisor::ended`] when the child has gone, or could not be started.
    Start(Job),
    Terminate,
    Kill,
    /// A second child, beside kube-proxy. Call [`Supervisor::sweep_ended`] when it has gone.
    StartSweep,
    KillSweep,
    Exit,
    Wait {
        until: Option<BootTime>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Lock {
    #[default]
    Free,
    Asked,
    Held,
    /// Our child has gone. Letting go and asking again waits out any of its own children that still write rules.
    Spent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Wanted,
    Dismissed,
    Terminated(BootTime),
    Killed,
    TimedOut,
}

#[derive(Clone, Copy, Debug)]
struct Child {
    job: Job,
    started: BootTime,
    fate: Fate,
}

#[derive(Clone, Copy, Debug)]
struct Sweeper {
    asked: BootTime,
    killed: bool,
}

/// What is known of a trial in which this gate has touched the node's rules.
#[derive(Clone, Copy, Debug, Default)]
struct Candidacy {
    changes_mode: bool,
    cut_off: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Supervisor {
    report: Report,
    lock: Lock,
    child: Option<Child>,
    sweeper: Option<Sweeper>,
    candidacy: Option<Candidacy>,
    /// The last rehearsal did not get as far as saving the node's rules.
    must_save: bool,
    restarts_seen: Option<u64>,
    crashes_in_a_row: u32,
    not_before: BootTime,
    leaving: bool,
}

impl Supervisor {
    pub fn new(now: BootTime) -> Self {
        Self {
            report: Report { since: now, handles_rules: true, keeps_logs: true, ..Report::default() },
            ..Self::default()
        }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn job(&self) -> Option<Job> {
        self.child.map(|child| child.job)
    }

    /// Takes note of the record's restart counter. Only a rise restarts, so a rebuilt record does not.
    pub fn count_restarts(&mut self, restarts: u64) {
        if self.restarts_seen.replace(restarts).is_some_and(|seen| restarts > seen) {
            self.not_before = BootTime::default();
            if let Some(child @ Child { job: Job::Serve, fate: Fate::Wanted, .. }) = &mut self.child {
                child.fate = Fate::Dismissed;
            }
        }
    }

    pub fn locked(&mut self) {
        self.lock = Lock::Held;
    }

    pub fn leave(&mut self) {
        self.leaving = true;
    }

    pub fn count_failed_writes(&mut self, more: FailedWrites) {
        self.report.failed_writes.add(more);
    }

    /// `check` is asked if the child was the dry run, and `verdict` if it was a rehearsal.
    pub fn ended(&mut self, exit: Exit, check: impl FnOnce(&Exit) -> Check, verdict: impl FnOnce(&Exit) -> Verdict) {
        let Some(child) = self.child.take() else { return };
        if matches!(child.job, Job::Restore { .. }) {
            self.candidacy = None;
        }
        // In a trial the lock is kept, or the fallback could start before its rules are back.
        if child.job.needs_lock() && self.candidacy.is_none() {
            self.lock = Lock::Spent;
        }
        self.report.running_since = None;
        match (child.job, child.fate) {
            (Job::Check, Fate::Wanted) => self.report.check = check(&exit),
            (Job::Check, Fate::TimedOut) => {
                self.report.check = Check::Failed { cause: format!("did not finish its dry run in {JOB_TIMEOUT:?}") }
            }
            (Job::Rehearse(asked), Fate::Wanted) => {
                let verdict = verdict(&exit);
                self.must_save = !(exit.success && matches!(verdict, Verdict::Passed { .. }));
                self.report.rehearsed = Some(Rehearsed { asked, ended: exit.at, verdict });
            }
            (Job::Clean, Fate::Wanted | Fate::TimedOut) => self.report.cleanup = Some(exit),
            (Job::Serve, Fate::Wanted) => self.crashed(child.started, exit),
            _ => {}
        }
    }

    pub fn sweep_drains(&mut self) {
        self.report.draining = self.sweeper.is_some();
    }

    pub fn sweep_ended(&mut self, outcome: Result<String, String>) {
        self.report.draining = false;
        if let Some(Sweeper { asked, killed: false }) = self.sweeper.take() {
            self.report.swept = Some(Swept { asked, outcome });
        }
    }

    /// The spacing counts from the last start, so a child that ran for a while comes back at once.
    fn crashed(&mut self, started: BootTime, exit: Exit) {
        if exit.at.since(started) >= STABLE_AFTER {
            self.crashes_in_a_row = 0;
        }
        let doublings = 2u32.saturating_pow(self.crashes_in_a_row) - 1;
        self.not_before = started + FIRST_SPACING.saturating_mul(doublings).min(WIDEST_SPACING);
        self.crashes_in_a_row = self.crashes_in_a_row.saturating_add(1);
        self.report.crashes += 1;
        self.report.last_crash = Some(exit);
    }

    /// The caller makes the move before it asks for the next. `orders` must come from a reading of the record that is
    /// newer than the last call of [`Self::locked`].
    pub fn next_move(&mut self, orders: Orders, now: BootTime) -> Move {
        self.heed(orders, now);
        let wanted = self.wanted(orders);
        if let Some(sweep) = self.sweep_move(orders, wanted) {
            return sweep;
        }
        if let Some(child) = &mut self.child {
            return child.next_move(wanted, now);
        }
        match (wanted, self.lock) {
            // A sweep holds a copy of the lock, and must not outlast the gate.
            _ if self.sweeper.is_some() => Move::Wait { until: None },
            (_, Lock::Spent) | (None | Some(Job::Check | Job::Rehearse(_)), Lock::Held) => {
                self.lock = Lock::Free;
                Move::ReleaseLock
            }
            (None, _) if self.leaving => Move::Exit,
            (Some(Job::Serve), Lock::Free | Lock::Held) if now < self.not_before => {
                Move::Wait { until: Some(self.not_before) }
            }
            (Some(job), lock) if lock == Lock::Held || !job.needs_lock() => self.start(job, orders.role, now),
            (Some(_), Lock::Free) => {
                self.lock = Lock::Asked;
                Move::AskLock
            }
            _ => Move::Wait { until: None },
        }
    }

    fn heed(&mut self, orders: Orders, now: BootTime) {
        if orders.duty == Duty::Run {
            self.report.cleanup = None;
        }
        let must_stop = self.leaving || orders.duty != Duty::Run;
        if let (Some(candidacy), Role::Candidate { cut_off: true, .. }) = (&mut self.candidacy, orders.role) {
            candidacy.cut_off = true;
        }
        // A fallback of the same mode that can sync needs no help.
        self.candidacy.take_if(|it| orders.role == Role::Alone || must_stop && !it.changes_mode && !it.cut_off);
        self.report.on_trial = self.candidacy.is_some();
        // It may have been the rehearsal that ended the last gate, by taking the container's memory.
        if let Some(asked) = self.rehearsal_due(orders).filter(|asked| *asked < self.report.since) {
            let verdict = Verdict::Skipped { cause: "the pod's container ended during it".into() };
            self.report.rehearsed = Some(Rehearsed { asked, ended: now, verdict });
        }
    }

    fn rehearsal_due(&self, orders: Orders) -> Option<BootTime> {
        orders.rehearsal.filter(|asked| self.report.rehearsed.as_ref().is_none_or(|last| last.asked != *asked))
    }

    fn wanted(&self, orders: Orders) -> Option<Job> {
        let must_preload = matches!(orders.role, Role::Candidate { changes_mode, .. } if changes_mode || self.must_save)
            && self.candidacy.is_none();
        match (orders.duty, self.candidacy) {
            // Half a restore is worse than none.
            _ if matches!(self.job(), Some(Job::Restore { .. })) => self.job(),
            (duty, Some(Candidacy { cut_off, .. })) if self.leaving || duty != Duty::Run => {
                Some(Job::Restore { cut_off })
            }
            _ if self.leaving => None,
            (Duty::Run, _) if must_preload || self.job() == Some(Job::Preload) => Some(Job::Preload),
            (Duty::Run, _) => Some(Job::Serve),
            (Duty::Clean, _) => self.report.cleanup.is_none().then_some(Job::Clean),
            (Duty::Park, _) if self.report.check == Check::Pending => Some(Job::Check),
            (Duty::Park, _) => self.rehearsal_due(orders).map(Job::Rehearse),
        }
    }

    /// A sweep runs only beside a kube-proxy that is to go on running.
    fn sweep_move(&mut self, orders: Orders, wanted: Option<Job>) -> Option<Move> {
        let serves = matches!(self.child, Some(Child { job: Job::Serve, fate: Fate::Wanted, .. }));
        let is_done = |asked: &BootTime| self.report.swept.as_ref().is_some_and(|last| last.asked == *asked);
        let due = orders.sweep.filter(|asked| serves && wanted == Some(Job::Serve) && !is_done(asked));
        match &mut self.sweeper {
            None => {
                self.sweeper = Some(Sweeper { asked: due?, killed: false });
                Some(Move::StartSweep)
            }
            Some(sweeper) if !sweeper.killed && due != Some(sweeper.asked) => {
                sweeper.killed = true;
                Some(Move::KillSweep)
            }
            Some(_) => None,
        }
    }

    fn start(&mut self, job: Job, role: Role, now: BootTime) -> Move {
        self.child = Some(Child { job, started: now, fate: Fate::Wanted });
        if let (Job::Preload | Job::Serve, Role::Candidate { changes_mode, cut_off }) = (job, role) {
            self.candidacy.get_or_insert(Candidacy { changes_mode, cut_off });
        }
        if job == Job::Serve {
            self.report.running_since = Some(now);
            self.report.starts += 1;
            self.report.failed_writes = FailedWrites::default();
            // Otherwise it would run its dry run as a fallback, just when its successor needs the processor.
            if self.report.check == Check::Pending {
                self.report.check = Check::Passed { ignored: Vec::new() };
            }
        }
        Move::Start(job)
    }
}

impl Child {
    fn next_move(&mut self, wanted: Option<Job>, now: BootTime) -> Move {
        let is_untimed = matches!(self.job, Job::Serve | Job::Rehearse(_));
        let (due, then) = match self.fate {
            Fate::Wanted if wanted == Some(self.job) && is_untimed => return Move::Wait { until: None },
            Fate::Wanted if wanted == Some(self.job) => (self.started + JOB_TIMEOUT, Fate::TimedOut),
            Fate::Wanted | Fate::Dismissed => {
                self.fate = Fate::Terminated(now);
                return Move::Terminate;
            }
            Fate::Terminated(at) => (at + STOP_GRACE, Fate::Killed),
            Fate::Killed | Fate::TimedOut => return Move::Wait { until: None },
        };
        if now < due {
            return Move::Wait { until: Some(due) };
        }
        self.fate = then;
        Move::Kill
    }
}

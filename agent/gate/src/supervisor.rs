//! What a gate does next. Pure, so that the simulation runs the same logic as the program.

use std::time::Duration;

use crate::{BootTime, Check, Duty, Exit, Report};

/// kube-proxy dies of SIGTERM at once, unless it is frozen.
const STOP_GRACE: Duration = Duration::from_secs(1);
const ERRAND_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_SPACING: Duration = Duration::from_millis(50);
const WIDEST_SPACING: Duration = Duration::from_secs(5);
/// A child that lived this long was not crashing in a loop.
const STABLE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// The dry run. It touches nothing, so it needs no lock.
    Check,
    Serve,
    Clean,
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

#[derive(Clone, Debug, Default)]
pub struct Supervisor {
    report: Report,
    lock: Lock,
    child: Option<Child>,
    restarts_seen: Option<u64>,
    crashes_in_a_row: u32,
    not_before: BootTime,
    leaving: bool,
}

impl Supervisor {
    pub fn new(now: BootTime) -> Self {
        Self { report: Report { since: now, ..Report::default() }, ..Self::default() }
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

    /// `check` is the verdict on the child if it was the dry run.
    pub fn ended(&mut self, exit: Exit, check: impl FnOnce(&Exit) -> Check) {
        let Some(child) = self.child.take() else { return };
        if child.job != Job::Check {
            self.lock = Lock::Spent;
        }
        self.report.running_since = None;
        match (child.job, child.fate) {
            (Job::Check, Fate::Wanted) => self.report.check = check(&exit),
            (Job::Check, Fate::TimedOut) => {
                self.report.check = Check::Failed { cause: format!("did not finish its dry run in {ERRAND_TIMEOUT:?}") }
            }
            (Job::Clean, Fate::Wanted | Fate::TimedOut) => self.report.cleanup = Some(exit),
            (Job::Serve, Fate::Wanted) => self.crashed(child.started, exit),
            _ => {}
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

    /// The caller makes the move before it asks for the next. `duty` must come from a reading of the record that is
    /// newer than the last call of [`Self::locked`].
    pub fn next_move(&mut self, duty: Duty, now: BootTime) -> Move {
        if duty == Duty::Run {
            self.report.cleanup = None;
        }
        let wanted = match duty {
            _ if self.leaving => None,
            Duty::Run => Some(Job::Serve),
            Duty::Clean => self.report.cleanup.is_none().then_some(Job::Clean),
            Duty::Park => (self.report.check == Check::Pending).then_some(Job::Check),
        };
        if let Some(child) = &mut self.child {
            return child.next_move(wanted, now);
        }
        match (wanted, self.lock) {
            (_, Lock::Spent) | (None | Some(Job::Check), Lock::Held) => {
                self.lock = Lock::Free;
                Move::ReleaseLock
            }
            (None, _) if self.leaving => Move::Exit,
            (Some(Job::Serve), Lock::Free) if now < self.not_before => Move::Wait { until: Some(self.not_before) },
            (Some(job @ Job::Check), _) | (Some(job), Lock::Held) => self.start(job, now),
            (Some(_), Lock::Free) => {
                self.lock = Lock::Asked;
                Move::AskLock
            }
            (None, _) | (Some(_), Lock::Asked) => Move::Wait { until: None },
        }
    }

    fn start(&mut self, job: Job, now: BootTime) -> Move {
        self.child = Some(Child { job, started: now, fate: Fate::Wanted });
        if job == Job::Serve {
            self.report.running_since = Some(now);
            self.report.starts += 1;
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
        let (due, then) = match self.fate {
            Fate::Wanted if wanted == Some(self.job) && self.job == Job::Serve => return Move::Wait { until: None },
            Fate::Wanted if wanted == Some(self.job) => (self.started + ERRAND_TIMEOUT, Fate::TimedOut),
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Crashes a child after `lifetime`, and returns how long its successor had to wait.
    fn crash_after(supervisor: &mut Supervisor, now: &mut BootTime, lifetime: u64) -> u64 {
        now.0 += lifetime;
        let crashed = *now;
        supervisor.ended(Exit { at: crashed, success: false, how: "crashed".into() }, |_| unreachable!());
        loop {
            match supervisor.next_move(Duty::Run, *now) {
                Move::AskLock => supervisor.locked(),
                Move::Wait { until } => *now = until.unwrap(),
                Move::Start(_) => return now.0 - crashed.0,
                _ => {}
            }
        }
    }

    #[test]
    fn crashes_are_restarted_at_once_then_with_a_capped_delay() {
        let (mut supervisor, mut now) = (Supervisor::default(), BootTime(1));
        crash_after(&mut supervisor, &mut now, 0);
        let waits: Vec<_> = (0..9).map(|_| crash_after(&mut supervisor, &mut now, 0)).collect();
        assert_eq!(waits, [0, 50, 150, 350, 750, 1550, 3150, 5000, 5000]);
        assert_eq!(crash_after(&mut supervisor, &mut now, 6000), 0);
        assert_eq!(supervisor.report().crashes, 10);
    }
}

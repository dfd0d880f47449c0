//! A gate's effects and its child, around the real supervisor.

use std::sync::Arc;

use kproxy_gate::{BootTime, Check, Exit, Job, Moment, Move, PodId, Record, Report, Supervisor};
use kproxy_node::Sample;
use kproxy_policy::Revision;

use super::{Behaviour, Sabotage, SimNode};

pub struct Gate {
    pub revision: Arc<Revision>,
    /// What its file says, which trails what it does.
    pub report: Report,
    supervisor: Supervisor,
    record: Record,
    child: Option<Child>,
    wants_lock: bool,
    leaving: bool,
    has_alarm: bool,
}

struct Child {
    job: Job,
    started: BootTime,
    synced: bool,
    frozen: bool,
    dying: bool,
}

impl Gate {
    pub fn new(revision: Arc<Revision>, record: Record, now: BootTime) -> Self {
        let supervisor = Supervisor::new(now);
        let report = supervisor.report().clone();
        Self { revision, report, supervisor, record, child: None, wants_lock: false, leaving: false, has_alarm: true }
    }

    pub fn runs(&self, job: Job) -> bool {
        self.child.as_ref().is_some_and(|child| child.job == job)
    }

    pub fn works(&self) -> bool {
        self.child.as_ref().is_some_and(|child| child.synced && !child.frozen && !child.dying)
    }

    pub fn is_busy(&self) -> bool {
        self.has_alarm || self.child.as_ref().is_some_and(|child| !child.synced)
    }

    /// SIGTERM from the kubelet. Says whether it is the first.
    pub fn terminate(&mut self) -> bool {
        self.supervisor.leave();
        !std::mem::replace(&mut self.leaving, true)
    }

    pub fn kill_child(&mut self) {
        self.child.iter_mut().filter(|child| child.job == Job::Serve).for_each(|child| child.dying = true);
    }

    pub fn freeze_child(&mut self) {
        self.child.iter_mut().filter(|child| child.job == Job::Serve).for_each(|child| child.frozen = true);
    }

    pub fn sample(&self, started: BootTime, sabotage: Option<Sabotage>) -> Option<Sample> {
        let child =
            self.child.as_ref().filter(|child| child.job == Job::Serve && child.started == started && !child.frozen)?;
        let synced = child.synced || sabotage == Some(Sabotage::EveryProcessSyncs);
        Some(Sample {
            last_sync: if synced { 1.7e9 } else { 0.0 },
            failed_writes: f64::from(Behaviour::of(&self.revision) == Behaviour::FailsWrites),
            version: self.revision.image.rsplit(':').next().unwrap_or_default().into(),
            ..Sample::default()
        })
    }

    /// Lets the child get on, and tells the supervisor if it has ended.
    fn run_child(&mut self, now: BootTime, can_sync: impl Fn(BootTime) -> bool) -> bool {
        let (Some(child), behaviour) = (&mut self.child, Behaviour::of(&self.revision)) else { return false };
        let success = match (child.job, behaviour) {
            _ if child.dying => false,
            (_, Behaviour::FailsCheck) | (Job::Serve, Behaviour::Crashes) => false,
            (Job::Check | Job::Clean, _) => true,
            (Job::Serve, _) => {
                child.synced |= behaviour == Behaviour::Works && !child.frozen && can_sync(child.started);
                return false;
            }
        };
        self.child = None;
        self.supervisor.ended(Exit { at: now, success, how: "exited".into() }, |exit| match exit.success {
            true => Check::Passed { ignored: Vec::new() },
            false => Check::Failed { cause: exit.how.clone() },
        });
        true
    }
}

impl SimNode {
    /// One wake-up of a gate. Says whether anything happened.
    pub(super) fn run_gate(&mut self, pod: &PodId) -> bool {
        let Some(mut gate) = self.gates.remove(pod) else { return false };
        let now = self.now.time;
        let mut happened = gate.run_child(now, |started| !self.api_down && now.since(started) >= self.sync_takes);
        if gate.wants_lock && (self.lock.is_none() || self.sabotage == Some(Sabotage::LockExcludesNobody)) {
            (self.lock, gate.wants_lock) = (Some(pod.clone()), false);
            gate.supervisor.locked();
        }
        if let Some(record) = &self.record {
            gate.supervisor.count_restarts(record.restarts);
            gate.record.clone_from(record);
        }
        let fallback_lives = gate.record.settled.as_ref().is_some_and(|it| it == pod || self.gates.contains_key(it));
        let stopped_clock = Moment { time: BootTime::default(), ..self.now.clone() };
        let clock = if self.sabotage == Some(Sabotage::GatesIgnoreDeadline) { &stopped_clock } else { &self.now };
        let duty = gate.record.duty_of(pod, clock, fallback_lives);
        loop {
            match gate.supervisor.next_move(duty, now) {
                Move::AskLock => gate.wants_lock = true,
                Move::ReleaseLock => drop(self.lock.take_if(|holder| holder == pod)),
                Move::Start(job) => {
                    self.starts += u32::from(job == Job::Serve);
                    gate.child = Some(Child { job, started: now, synced: false, frozen: false, dying: false });
                }
                Move::Terminate => gate.child.iter_mut().for_each(|child| child.dying |= !child.frozen),
                Move::Kill => gate.child.iter_mut().for_each(|child| child.dying = true),
                Move::Exit => return true,
                Move::Wait { until } => {
                    gate.has_alarm = until.is_some();
                    break;
                }
            }
            happened = true;
        }
        gate.report.clone_from(gate.supervisor.report());
        self.gates.insert(pod.clone(), gate);
        happened
    }
}

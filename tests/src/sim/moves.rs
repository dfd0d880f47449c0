//! What the real supervisor's moves, and the children that they start, do to a simulated node.

use std::time::Duration;

use kproxy_gate::{Check, Exit, Job, Move, Orders, PodId, Verdict};

use super::{
    gate::{Child, Gate},
    model::{Behaviour, Sabotage},
    node::SimNode,
};

const CRASHES_AFTER: Duration = Duration::from_secs(150);

impl Gate {
    /// Makes the supervisor's moves. Returns how many there were, or `None` if the gate has exited.
    pub fn act(&mut self, pod: &PodId, orders: Orders, node: &mut SimNode) -> Option<usize> {
        let now = node.now.time;
        for moves in 0.. {
            match self.supervisor.next_move(orders, now) {
                Move::AskLock => self.wants_lock = true,
                Move::ReleaseLock => drop(node.lock.take_if(|holder| holder == pod)),
                Move::Start(job) => {
                    if job == Job::Serve {
                        let changes_mode = self.record.trial.as_ref().is_some_and(|trial| trial.mode_change.is_some());
                        node.kernel.gap_is_excused |= !changes_mode && node.kernel.modes != [self.mode()];
                        node.kernel.start(self.mode(), changes_mode || self.record.sweep.is_some());
                    }
                    self.child = Some(Child { job, started: now, synced: false, frozen: false, dying: false })
                }
                Move::Terminate => self.child.iter_mut().for_each(|child| child.dying |= !child.frozen),
                Move::Kill => self.child.iter_mut().for_each(|child| child.dying = true),
                Move::StartSweep => self.sweep = Some(false),
                Move::KillSweep => self.sweep = Some(true),
                Move::Exit => break,
                Move::Wait { until } => {
                    self.has_alarm = until.is_some();
                    self.report.clone_from(self.supervisor.report());
                    return Some(moves);
                }
            }
        }
        None
    }

    /// Lets the child get on, and tells the supervisor if it has ended.
    pub fn run_child(&mut self, node: &mut SimNode) -> bool {
        let (now, mode, behaviour) = (node.now.time, self.mode(), Behaviour::of(&self.revision));
        let Some(child) = &mut self.child else { return false };
        let can_sync = !node.api_down && now.since(child.started) >= node.sync_takes;
        let mut verdict = None;
        let success = match (child.job, behaviour) {
            _ if child.dying => false,
            (Job::Rehearse(_), _) => {
                let timeout = self.record.rehearsal.as_ref().map(|order| order.timeout).unwrap_or_default();
                verdict = rehearse(behaviour, node, now.since(child.started), timeout);
                if verdict.is_none() {
                    return false;
                }
                if matches!(verdict, Some(Verdict::Passed { .. })) {
                    self.saved_rules.clone_from(&node.kernel.modes);
                }
                true
            }
            (Job::Preload, _) => {
                let has_rules =
                    self.report.rehearsed.as_ref().is_some_and(|it| matches!(it.verdict, Verdict::Passed { .. }));
                self.saved_rules = match self.record.trial.as_ref().and_then(|trial| trial.mode_change) {
                    Some(change) => node.kernel.preload(change, has_rules),
                    None => node.kernel.modes.clone(),
                };
                if node.sabotage == Some(Sabotage::NoRulesAreLoaded) {
                    node.kernel.modes.clone_from(&self.saved_rules);
                }
                true
            }
            (Job::Restore { .. }, _) => {
                if !self.saved_rules.is_empty() {
                    node.kernel.modes.clone_from(&self.saved_rules);
                }
                true
            }
            (_, Behaviour::FailsCheck) | (Job::Serve, Behaviour::Crashes | Behaviour::CrashesOnTrial) => false,
            (Job::Serve, Behaviour::CrashesLater) if now.since(child.started) > CRASHES_AFTER => false,
            (Job::Check, _) => true,
            (Job::Clean, _) => {
                node.kernel.modes.clear();
                true
            }
            (Job::Serve, _) => {
                child.synced |=
                    !matches!(behaviour, Behaviour::NeverSyncs | Behaviour::FailsWrites) && !child.frozen && can_sync;
                if child.synced {
                    node.kernel.write(mode);
                }
                return false;
            }
        };
        let how = if child.dying { "was ended by SIGKILL" } else { "exited" }.into();
        self.child = None;
        let check = |exit: &Exit| match exit.success {
            true => Check::Passed { ignored: Vec::new() },
            false => Check::Failed { cause: exit.how.clone() },
        };
        self.supervisor.ended(Exit { at: now, success, how }, check, |_| verdict.expect("it ran to its end"));
        true
    }

    /// Likewise for the sweep.
    pub fn run_sweep(&mut self, node: &mut SimNode) -> bool {
        let Some(is_killed) = self.sweep else { return false };
        if let (Some(order), false) = (&self.record.sweep, is_killed)
            && !node.kernel.sweep(order, node.now.time)
        {
            let starts_to_drain = node.kernel.drains(order, node.now.time) && !self.report.draining;
            if starts_to_drain {
                self.supervisor.sweep_drains();
            }
            return starts_to_drain;
        }
        self.sweep = None;
        self.supervisor.sweep_ended(Ok("swept".into()));
        true
    }
}

/// `None` while it goes on.
fn rehearse(behaviour: Behaviour, node: &SimNode, took: Duration, timeout: Duration) -> Option<Verdict> {
    let failed = |cause: &str| Some(Verdict::Failed { cause: cause.into() });
    match behaviour {
        _ if node.short_of_memory || node.api_down => {
            Some(Verdict::Skipped { cause: "no memory, or no API server".into() })
        }
        _ if node.sabotage == Some(Sabotage::EveryRehearsalPasses) => Some(Verdict::Passed { took }),
        Behaviour::NeverSyncs => failed("did not sync").filter(|_| took >= timeout),
        Behaviour::FailsWrites => failed("failed to write the Service rules"),
        Behaviour::Missing | Behaviour::FailsCheck | Behaviour::Crashes => failed("exited"),
        _ => (took >= node.sync_takes).then_some(Verdict::Passed { took }),
    }
}

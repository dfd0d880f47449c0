//! What the holder of the ledger does next: a pure function of the Leases, the settings and its own stopwatches.

mod grants;
mod soak;
mod stopwatches;
#[cfg(test)]
mod tests;
mod waves;

use std::time::{Duration, Instant};

use kproxy_policy::Rollout;
pub use stopwatches::Stopwatches;

use crate::{Fleet, Grant, Halt, Ledger, NodeLease, Progress, revision_of};

/// For a live node to accept a turn or answer a roll call.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// Beyond a trial and its soak: for the switch to start, a full node to replace its pod, and a failure to be undone.
const TURN_MARGIN: Duration = Duration::from_secs(120);
/// Halts that are remembered although no node heads for their target.
const PAST_HALTS: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// Comes before any grant that follows from it.
    Record(Ledger),
    /// By node, the most urgent first.
    Grant(Vec<(String, Grant)>),
    Wait,
    LetGo,
}

struct Pass<'a> {
    fleet: &'a Fleet,
    rollout: &'a Rollout,
    stopwatches: &'a mut Stopwatches,
}

pub fn decide(fleet: &Fleet, rollout: &Rollout, stopwatches: &mut Stopwatches, now: Instant) -> Decision {
    stopwatches.begin_pass(now);
    let mut pass = Pass { fleet, rollout, stopwatches };
    // Both every time, to keep their stopwatches running.
    let (ledger, grants) = (pass.next_ledger(), pass.changed_grants());
    if ledger != fleet.ledger {
        Decision::Record(ledger)
    } else if !grants.is_empty() {
        Decision::Grant(grants)
    } else if pass.work_remains() {
        Decision::Wait
    } else {
        Decision::LetGo
    }
}

impl<'a> Pass<'a> {
    fn next_ledger(&mut self) -> Ledger {
        let mut ledger = self.fleet.ledger.clone();
        let open = self.open_turns();
        self.record_halts(&mut ledger);
        for (target, waves) in &mut ledger.targets {
            if !waves.turns.iter().any(|node| open.contains(node.as_str())) {
                ledger.halts.extend(self.close_turns(target, waves, &open));
            }
            waves.loss.take_if(|loss| self.fleet.leases.get(&loss.node).is_some_and(|lease| !lease.is_silent()));
            if ledger.halts.iter().any(|halt| halt.target == *target) {
                waves.start_over();
                waves.loss = None;
            }
            ledger.halts.extend(self.soak_canary(target, waves));
        }
        let opened = !self.rollout.paused && self.open_waves(&mut ledger, &open);
        ledger.targets.retain(|target, waves| self.is_current(target, waves, opened));
        // Single turns are closed only in passing: a write for each would cost the square of a wave's width.
        if ledger != self.fleet.ledger {
            for (target, waves) in &mut ledger.targets {
                if self.fleet.ledger.targets.get(target).is_some_and(|before| before.wave == waves.wave) {
                    ledger.halts.extend(self.close_turns(target, waves, &open));
                }
            }
        }
        ledger
    }

    fn record_halts(&self, ledger: &mut Ledger) {
        self.fleet.halt_failed_targets(ledger);
        let is_desired = |halt: &Halt| {
            let mut desired = self.fleet.leases.values().map(|lease| lease.report.desired().0);
            desired.any(|target| revision_of(target) == revision_of(&halt.target))
        };
        let old = ledger.halts.len().saturating_sub(PAST_HALTS);
        ledger.halts.extract_if(..old, |halt| !is_desired(halt)).for_each(drop);
    }

    /// By then a node that its revision cut off has gone back, and is heard again.
    fn longest_turn(&self) -> Duration {
        self.rollout.trial_timeout.saturating_add(self.rollout.soak).saturating_add(TURN_MARGIN)
    }

    /// With the overtime that the node asks for, as far as a rehearsal, a slow trial or a drain can account for it.
    fn longest_turn_of(&self, lease: &NodeLease) -> Duration {
        let most = self.rollout.drain_timeout.max(self.rollout.trial_timeout.saturating_mul(8));
        self.longest_turn().saturating_add(Duration::from_secs(lease.report.overtime_seconds).min(most))
    }

    fn work_remains(&self) -> bool {
        let ledger = &self.fleet.ledger;
        let waiting = |lease| !self.rollout.paused && wants_turn(ledger, lease);
        self.fleet.leases.values().any(waiting)
            || (ledger.targets.iter()).any(|(target, waves)| {
                !waves.turns.is_empty() || waves.soaking().is_some() && self.has_followers(target)
            })
    }

    fn aiming_at(&self, target: &str) -> impl Iterator<Item = &'a NodeLease> {
        self.fleet.leases.values().filter(move |lease| lease.report.target == target)
    }

    /// Whether a node that may be alive is still on its way to `target`.
    fn has_followers(&self, target: &str) -> bool {
        self.aiming_at(target).any(|lease| {
            !lease.is_silent() && matches!(lease.report.progress, Progress::Preparing | Progress::Ready { .. })
        })
    }
}

fn wants_turn(ledger: &Ledger, lease: &NodeLease) -> bool {
    lease.report.is_ready() && !lease.is_silent() && !ledger.halts_node(&lease.report)
}

//! Standing down: unmanaged, yielded or disabled.

use kproxy_gate::PodId;

use super::{Inputs, Step};
use crate::{files::Integrity, reason::Reason, spec::DISABLED};

impl Inputs<'_> {
    /// A pod that is only parked, and that nobody has touched, is ours to clear away.
    pub(super) fn unmanaged(self) -> Step {
        let mut untouched = self.spare_pods().filter(|(_, pod)| pod.target.is_some() && pod.files == Integrity::Intact);
        untouched.next().map_or(Step::Wait(Reason::Unmanaged), |(id, _)| Step::Discard(id.clone()))
    }

    pub(super) fn stand_aside(self) -> Step {
        match self.target() {
            _ if self.record.settled.is_some() => Step::Stop { cleanup: false },
            Some(target) => self.consult_fleet().unwrap_or_else(|| self.change_to(&target)),
            None => self.tidy_then(Reason::Stopped),
        }
    }

    pub(super) fn disable(self) -> Step {
        let Some((id, pod)) = self.observed.settled() else { return self.tidy_then(Reason::Stopped) };
        if self.observed.foreign_runs() {
            return Step::Stop { cleanup: false };
        }
        match self.awaited_turn(DISABLED, false) {
            Some(reason) => self.heal(id, pod, None).unwrap_or_else(|| self.tidy_then(reason)),
            None => Step::Stop { cleanup: true },
        }
    }

    pub(super) fn await_cleanup(self, pod: &PodId) -> Step {
        let is_coming = self.observed.start_due(pod).is_some_and(|due| self.now < due);
        let is_busy = self.observed.gate(pod).map_or(is_coming, |gate| gate.cleanup.is_none());
        // The rules are now someone else's.
        if is_busy && !self.observed.foreign_runs() { Step::Wait(Reason::Cleaning) } else { Step::EndCleanup }
    }
}

//! Whether Services work on a new node yet, whoever serves them. A healthy status does not show that the provider's
//! kube-proxy, or a replacement, has begun to.

use std::time::Duration;

use kproxy_gate::BootTime;

use super::Reconciler;
use crate::{
    attempt::Attempt,
    effect::{Effect, Task},
};

const BETWEEN_PROBES: Duration = Duration::from_secs(1);

/// Of the `kubernetes` Service. It is empty unless something waits for the Service.
#[derive(Default)]
pub(super) struct ServiceProbe {
    attempt: Option<Attempt<(), bool>>,
    began: Option<BootTime>,
}

impl ServiceProbe {
    pub fn passed(&self) -> Option<bool> {
        self.attempt.as_ref()?.outcome
    }

    pub fn waited(&self, now: BootTime) -> Duration {
        self.began.map_or(Duration::ZERO, |began| now.since(began))
    }

    pub fn due(&self) -> Option<BootTime> {
        let failed = self.attempt.as_ref().filter(|it| !it.running && it.outcome == Some(false));
        failed.map(|attempt| attempt.ended_at + BETWEEN_PROBES)
    }

    pub fn end(&mut self, passed: bool, now: BootTime) {
        Attempt::end(&mut self.attempt, &(), passed, now);
    }
}

impl Reconciler {
    /// Probes until a connection gets through, or nothing is waiting for one.
    pub(super) fn probe_service(&mut self, is_awaited: bool) {
        let (now, probe) = (self.observed.now, &mut self.service_probe);
        if !is_awaited {
            *probe = ServiceProbe::default();
        } else if probe.attempt.is_none() || probe.due().is_some_and(|due| due <= now) {
            probe.began.get_or_insert(now);
            Attempt::start(&mut probe.attempt, ());
            self.effects.push(Effect::Start(Task::ProbeService));
        }
    }
}

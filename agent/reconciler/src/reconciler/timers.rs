//! The pacing of looks at kube-proxy and the host, and when time alone next calls for a pass.

use std::time::Duration;

use kproxy_gate::{BootTime, DEFAULT_METRICS};

use super::Reconciler;
use crate::{
    attempt::Attempt,
    cluster::{Link, Prepare},
    decide::Step,
    effect::{Effect, Pull, Task},
    metrics::ProxyProcess,
    probe::Answer,
    reason::Reason,
    spec::Desired,
};

const AT_REST: Duration = Duration::from_secs(10);
/// A token can die with no sign of it, and is then not there when kube-proxy next needs it.
const TOKEN_CHECK: Duration = Duration::from_secs(3600);
const ALERT: Duration = Duration::from_secs(1);
const EAGER: Duration = Duration::from_millis(50);
/// kube-proxy takes about as long to its first sync as for this many scrapes, and one meanwhile would only slow it.
const START_IN_SCRAPES: u32 = 30;
const LATEST_FIRST_SCRAPE: Duration = Duration::from_secs(5);
/// A process that has not synced after this long is not about to.
const EAGER_FOR: Duration = Duration::from_secs(45);

impl Reconciler {
    /// When to send a tick, if nothing happens before. It is always after the last event.
    pub fn wake_at(&self) -> BootTime {
        let (observed, now) = (&self.observed, self.observed.now);
        let flag_ends = observed.files.local_flag.as_ref().and_then(|flag| flag.until);
        let just_after = |time| now + self.wall.duration_until(time).unsigned_abs() + Duration::from_millis(1);
        let times = [
            Some(observed.debounce_until),
            Some(self.disk.writes_resume),
            Some(self.disk.saves_resume),
            Some(self.credentials.retry.until),
            self.replacements.search.as_ref().map(|search| search.retry.until),
            observed.pull.as_ref().map(|pull| pull.retry.until),
            self.slot_images.as_ref().map(|patch| patch.retry.until),
            observed.count.as_ref().map(|count| count.retry.until),
            observed.interruption.as_ref().map(|interruption| interruption.retry.until),
            observed.trial().map(|trial| trial.sync_by),
            flag_ends.map(just_after),
            self.journal.debug.as_ref().map(|debug| just_after(debug.until)),
            self.scrape_due(),
            self.scan_due(),
            self.probe_due(),
            self.service_probe.due(),
            observed.probes.next_at(),
            observed.fleet_read.as_ref().map(|read| read.retry.until),
        ];
        times
            .into_iter()
            .flatten()
            .chain(self.node_edits.due_times())
            .filter(|time| *time > now)
            .fold(now + AT_REST, BootTime::min)
    }

    /// The process of ours that runs now, if one does.
    pub fn process(&self) -> Option<ProxyProcess> {
        let proof = self.observed.proof.as_ref()?;
        let pod = self.observed.files.pods.get(&proof.pod)?;
        Some(ProxyProcess {
            pod: proof.pod.clone(),
            started: proof.started,
            metrics: pod.metrics.unwrap_or(DEFAULT_METRICS),
            healthz: pod.target.as_ref().and_then(|target| target.revision.healthz_address()),
            families: self.journal.last_status.families.clone(),
        })
    }

    pub(super) fn start_due_tasks(&mut self) {
        let now = self.observed.now;
        if let Some(process) = self.scrape_due().filter(|due| *due <= now).and_then(|_| self.process()) {
            self.scrapes.running_since = Some(now);
            self.effects.push(Effect::Start(Task::Scrape(process)));
        }
        if self.scan_due().is_some_and(|due| due <= now) {
            let scans = &mut self.observed.scans;
            (scans.running_since, scans.is_stale) = (Some(now), false);
            self.effects.push(Effect::Start(Task::Scan(scans.last.clone())));
        }
        if self.probe_due().is_some_and(|due| due <= now) {
            self.end_step(Step::Probe);
        }
        let releasing = self.cluster.as_ref().filter(|it| it.snapshot.node.prepare == Some(Prepare::Release));
        let image = releasing.and_then(|cluster| cluster.desired.provider_image.clone());
        self.release_pull.take_if(|pull| Some(&pull.subject.image) != image.as_ref());
        if let (Some(image), None) = (image, &self.release_pull) {
            let pull = Pull { image, secrets: self.spec.pull_secrets.clone(), for_release: true };
            Attempt::start(&mut self.release_pull, pull.clone());
            self.effects.push(Effect::Start(Task::Pull { pull, spread: false }));
        }
    }

    fn scrape_due(&self) -> Option<BootTime> {
        let (proof, took) = (self.observed.proof.as_ref()?, self.scrapes.took);
        let interval = match proof.unsynced_since().map(|since| self.observed.now.since(since)) {
            Some(waited) if waited < EAGER_FOR => (took * 5).max(waited / 5).clamp(EAGER, Duration::from_secs(2)),
            _ if self.observed.trial().is_some() => ALERT,
            _ => AT_REST,
        };
        let first = proof.started + (took * START_IN_SCRAPES).min(LATEST_FIRST_SCRAPE);
        self.scrapes.running_since.is_none().then(|| proof.read_at.map_or(first, |read| read + interval))
    }

    /// Of a probe that no step waits for.
    fn probe_due(&self) -> Option<BootTime> {
        let probes = &self.observed.probes;
        let next = probes.next_at().filter(|_| self.watches.link != Link::Connecting)?;
        let Some(held) = &self.credentials.held else {
            // Only another probe takes back what that one said of the API server, and any answer will do.
            let was_unreachable = matches!(probes.last()?.api, Answer::Unreachable(_));
            return was_unreachable.then(|| next.max(probes.retry.until));
        };
        let since = held.since.max(self.link_changed);
        Some(next.max(match probes.since(since) {
            _ if self.going_back.is_some() => next,
            None => next,
            Some(_) if probes.accepted_since(since).is_none() || self.watches.link.up_since().is_none() => {
                probes.retry.until
            }
            Some(_) => probes.ended_at + TOKEN_CHECK,
        }))
    }

    fn scan_due(&self) -> Option<BootTime> {
        let scans = &self.observed.scans;
        let is_covered = self.cluster.as_ref().is_some_and(|cluster| cluster.desired.covered_by.is_some());
        let expects_another = is_covered || scans.last.foreign_static_pod.is_some();
        let interval = match self.spec.desired {
            _ if !self.observed.scan_is_current() => Duration::ZERO,
            // Ours is to start the moment that theirs has gone.
            Desired::Yielded { .. } if self.reason == Reason::Prepared && !is_covered => EAGER,
            Desired::Managed(_) | Desired::Invalid { .. } if expects_another => ALERT,
            _ if scans.is_stale => ALERT,
            _ => AT_REST,
        };
        scans.running_since.is_none().then(|| scans.at.unwrap_or_default() + interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::Probe;

    #[test]
    fn a_node_with_no_token_probes_until_the_api_server_answers() {
        let mut reconciler = Reconciler::default();
        reconciler.watches.link = Link::Up { since: BootTime(0) };
        let mut is_due_after = |api| {
            reconciler.observed.probes.end(Probe { api, service: false }, BootTime(1000));
            reconciler.probe_due().is_some()
        };
        assert!(is_due_after(Answer::Unreachable("no answer".into())));
        assert!(!is_due_after(Answer::Forbidden("anonymous".into())));
    }
}

//! Whether one kube-proxy process works, judged from successive readings of its metrics.

use std::time::Duration;

use kproxy_gate::{BootTime, PodId};

use crate::metrics::Sample;

const SILENT_AFTER: Duration = Duration::from_secs(20);
const STALLED_AFTER: Duration = Duration::from_secs(120);
/// kube-proxy retries a failed write within its sync period, so by then it has failed again or succeeded.
const FAILURE_LASTS: Duration = Duration::from_secs(70);
/// The counters of a process that was older than this at first sight may stem from troubles long past.
const YOUNG: Duration = Duration::from_secs(30);
const FRUITLESS_REQUESTS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    NotRunning,
    /// It has not synced yet.
    Starting,
    Working,
    /// Its writes of the rules fail.
    Failing,
    /// The API server refuses its token.
    Refused,
    /// It cannot reach the API server, though the agent can.
    CutOff,
    /// It lost the API server when the agent did, and has not found it again yet.
    Disconnected,
    /// It has stopped answering.
    Silent,
    /// It answers, but leaves changes waiting.
    Stalled,
}

impl Health {
    /// Reads on from "kube-proxy".
    pub fn describe(self) -> &'static str {
        match self {
            Self::NotRunning => "is not running",
            Self::Starting => "has not synced the Service rules since it started",
            Self::Working => "works",
            Self::Failing => "fails to write the Service rules",
            Self::Refused => "has its token refused by the API server",
            Self::CutOff => "cannot reach the API server, though the agent can",
            Self::Disconnected => "has not reconnected to the API server yet",
            Self::Silent => "has stopped answering on its metrics port",
            Self::Stalled => "has left changes unsynced for two minutes",
        }
    }
}

/// kube-proxy syncs at most once a second, and what waits for its next sync would have to wait for its successor's
/// first. So a busy one is stopped just after a sync. That only saves time: nothing is refused for want of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextSync {
    Unasked,
    Awaited,
    Ended(BootTime),
}

#[derive(Clone, Debug)]
pub struct Proof {
    pub pod: PodId,
    pub started: BootTime,
    pub sample: Option<Sample>,
    /// When it was first seen to have synced.
    pub first_sync: Option<BootTime>,
    /// When the last reading ended, with or without an answer.
    pub read_at: Option<BootTime>,
    pub next_sync: NextSync,
    watched_since: BootTime,
    answered_at: BootTime,
    silent_since: Option<BootTime>,
    behind_since: Option<BootTime>,
    failed_at: Option<BootTime>,
    /// Requests since the last that succeeded.
    refusals: f64,
    errors: f64,
    /// Those of the errors that came while the API server answered the agent.
    own_errors: f64,
}

impl Proof {
    pub fn new(pod: PodId, started: BootTime, now: BootTime) -> Self {
        Self {
            pod,
            started,
            sample: None,
            first_sync: None,
            read_at: None,
            next_sync: NextSync::Unasked,
            watched_since: now,
            answered_at: started,
            silent_since: None,
            behind_since: None,
            failed_at: None,
            refusals: 0.0,
            errors: 0.0,
            own_errors: 0.0,
        }
    }

    pub fn add(&mut self, sample: Option<Sample>, now: BootTime, api_up_since: Option<BootTime>) {
        self.read_at = Some(now);
        let Some(sample) = sample else {
            self.silent_since.get_or_insert(now);
            return;
        };
        let is_old = self.watched_since.since(self.started) > YOUNG && sample.last_sync > 0.0;
        let before = self.sample.take().unwrap_or_else(|| if is_old { sample.clone() } else { Sample::default() });
        let synced = sample.last_sync != before.last_sync;

        if sample.failed_writes > before.failed_writes {
            self.failed_at = Some(now);
        } else if synced && !sample.families_mixed {
            // Otherwise the sync may be the other family's, and only time shows that the failures have ended.
            self.failed_at = None;
        }
        self.refusals += sample.api_refusals - before.api_refusals;
        // What fails while the API server is down for everyone is not kube-proxy's fault.
        let api_was_up = api_up_since.is_some_and(|since| since <= self.answered_at);
        self.errors += sample.api_errors - before.api_errors;
        self.own_errors = if api_was_up { self.own_errors + sample.api_errors - before.api_errors } else { 0.0 };
        if sample.api_successes > before.api_successes {
            (self.refusals, self.errors, self.own_errors) = (0.0, 0.0, 0.0);
        }
        let is_behind = sample.last_queued > sample.last_sync && !synced;
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or(now));
        if sample.last_sync > 0.0 {
            self.first_sync.get_or_insert(now);
        }
        (self.sample, self.answered_at, self.silent_since) = (Some(sample), now, None);
    }

    pub fn health(&self, now: BootTime) -> Health {
        // Up to the last reading only: an agent that was itself held up has seen nothing meanwhile.
        let lasted = |since: Option<BootTime>, span| since.zip(self.read_at).is_some_and(|(a, b)| b.since(a) >= span);
        if self.sample.is_some() && lasted(self.silent_since, SILENT_AFTER) {
            Health::Silent
        } else if self.failed_at.is_some_and(|at| self.first_sync.is_none() || now.since(at) < FAILURE_LASTS) {
            Health::Failing
        } else if self.refusals >= FRUITLESS_REQUESTS {
            Health::Refused
        } else if self.own_errors >= FRUITLESS_REQUESTS {
            Health::CutOff
        } else if self.first_sync.is_none() {
            Health::Starting
        } else if lasted(self.behind_since, STALLED_AFTER) {
            Health::Stalled
        } else if self.errors >= FRUITLESS_REQUESTS {
            Health::Disconnected
        } else {
            Health::Working
        }
    }

    /// Whether it has been seen working for all of `soak`, and its last request was answered.
    pub fn has_soaked(&self, soak: Duration, now: BootTime) -> bool {
        self.health(now) == Health::Working
            && self.errors == 0.0
            && self.first_sync.is_some_and(|first| self.answered_at >= first + soak)
    }

    pub fn watched_since(&self) -> BootTime {
        self.watched_since
    }

    /// Since when it has been watched without being seen to sync.
    pub fn unsynced_since(&self) -> Option<BootTime> {
        self.first_sync.is_none().then_some(self.watched_since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNCED: Sample = Sample {
        process_start: 0.0,
        last_sync: 100.0,
        last_queued: 99.0,
        failed_writes: 0.0,
        api_successes: 5.0,
        api_refusals: 0.0,
        api_errors: 0.0,
        cpu_seconds: 0.0,
        memory_bytes: 0.0,
        version: String::new(),
        families_mixed: false,
    };

    /// The health after a sync and then these readings, a minute apart.
    fn health_after(readings: &[Option<Sample>], api_up_since: Option<BootTime>) -> Health {
        let mut now = BootTime(1);
        let mut proof = Proof::new(PodId::new("a", 1), now, now);
        for reading in [Some(SYNCED)].iter().chain(readings) {
            now.0 += 60_000;
            proof.add(reading.clone(), now, api_up_since);
        }
        proof.health(now)
    }

    #[test]
    fn each_trouble_is_told_apart() {
        let health = |readings: &[Option<Sample>]| health_after(readings, Some(BootTime(0)));
        let failing = Sample { failed_writes: 1.0, ..SYNCED };
        let behind = Some(Sample { last_queued: 101.0, ..SYNCED });
        assert_eq!(health(&[Some(SYNCED), Some(SYNCED), Some(SYNCED), None]), Health::Working);
        assert_eq!(health(&[None, None]), Health::Silent);
        assert_eq!(health(&[Some(failing.clone())]), Health::Failing);
        assert_eq!(health(&[Some(failing.clone()), Some(Sample { last_sync: 130.0, ..failing })]), Health::Working);
        assert_eq!(health(&[Some(Sample { api_refusals: 3.0, ..SYNCED })]), Health::Refused);
        assert_eq!(health(&[Some(Sample { api_refusals: 3.0, api_successes: 6.0, ..SYNCED })]), Health::Working);
        assert_eq!(health(&[behind.clone(), behind.clone(), behind]), Health::Stalled);
    }

    #[test]
    fn a_sync_that_may_be_the_other_familys_ends_no_failure() {
        let reading = |last_sync| Some(Sample { failed_writes: 1.0, last_sync, families_mixed: true, ..SYNCED });
        assert_eq!(health_after(&[reading(100.0), reading(130.0)], None), Health::Failing);
        assert_eq!(health_after(&[reading(100.0), reading(130.0), reading(130.0)], None), Health::Working);
    }

    #[test]
    fn an_outage_of_the_api_server_is_not_held_against_kube_proxy() {
        let errors = [Some(Sample { api_errors: 9.0, ..SYNCED })];
        assert_eq!(health_after(&errors, Some(BootTime(0))), Health::CutOff);
        assert_eq!(health_after(&errors, None), Health::Disconnected);
        assert_eq!(health_after(&errors, Some(BootTime(100_000))), Health::Disconnected);
    }
}

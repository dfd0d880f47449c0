//! Slow work that the caller does for the keeper, and its outcomes. Those may come late, so each names its subject.

use std::{net::SocketAddr, time::Duration};

use kproxy_gate::{BootTime, PodId};

use super::Keeper;
use crate::{
    Entry, Errand, Family, Kind, PullFailure, Room, Sample,
    observed::{Backoff, Pull, RoomCount},
    scrape,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A process that has not synced after this long is not about to.
const EAGER_FOR: Duration = Duration::from_secs(45);

/// A reading of one process's metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct ScrapeOrder {
    pub pod: PodId,
    pub started: BootTime,
    pub address: SocketAddr,
    pub families: Vec<Family>,
}

impl Keeper {
    pub(super) fn ask(&mut self, errand: Errand) {
        let (running, retry) = (true, Backoff::default());
        match errand.clone() {
            Errand::Pull { image, secrets } => {
                let earlier = self.seen.pull.take().filter(|pull| pull.image == image && pull.secrets == secrets);
                let pull = earlier.unwrap_or(Pull { image, secrets, running, outcome: None, retry });
                self.seen.pull = Some(Pull { running, ..pull });
            }
            Errand::CountRoom(pod) => {
                let earlier = self.seen.room.take().filter(|count| count.pod == pod);
                let count = earlier.unwrap_or(RoomCount { pod, running, outcome: None, retry });
                self.seen.room = Some(RoomCount { running, ..count });
            }
            Errand::Probe => self.seen.probing = true,
        }
        self.errands.push(errand);
    }

    pub fn pulled(&mut self, image: &str, secrets: &[String], outcome: Result<(), PullFailure>) {
        let now = self.seen.now();
        let Some(pull) = self.seen.pull.as_mut().filter(|pull| pull.image == image && pull.secrets == secrets) else {
            return;
        };
        pull.running = false;
        pull.retry.fail(now, FIRST_RETRY, LONGEST_RETRY);
        let earlier = pull.outcome.replace(outcome.clone());
        if let (None, Err(failure)) = (earlier, outcome) {
            self.note(Entry { image: image.into(), ..Entry::new(Kind::PullFailed, failure.cause, None) });
        }
    }

    pub fn counted(&mut self, pod: &PodId, outcome: Result<Room, String>) {
        let now = self.seen.now();
        if let Some(count) = self.seen.room.as_mut().filter(|count| count.pod == *pod) {
            count.retry.fail(now, FIRST_RETRY, LONGEST_RETRY);
            (count.running, count.outcome) = (false, Some(outcome));
        }
    }

    pub fn probed(&mut self) {
        self.seen.probing = false;
    }

    /// The next reading, and when it is due. The slower the node, the rarer they are, so as not to slow a start further.
    pub fn next_scrape(&self, last_took: Duration) -> Option<(ScrapeOrder, BootTime)> {
        let proof = self.seen.proof.as_ref()?;
        let pod = self.seen.survey.pods.get(&proof.pod)?;
        let waited = proof.unsynced_since().map(|since| self.seen.now().since(since));
        let interval = if let Some(waited) = waited.filter(|waited| *waited < EAGER_FOR) {
            (last_took * 10).max(waited / 5).clamp(Duration::from_millis(50), Duration::from_secs(2))
        } else if self.seen.in_trial() {
            Duration::from_secs(1)
        } else {
            Duration::from_secs(10)
        };
        let order = ScrapeOrder {
            pod: proof.pod.clone(),
            started: proof.started,
            address: pod.metrics.unwrap_or(scrape::DEFAULT_ADDRESS),
            families: self.journal.standing.families.clone(),
        };
        Some((order, proof.read_at.map_or(self.seen.now(), |read| read + interval)))
    }

    pub fn scraped(&mut self, order: &ScrapeOrder, sample: Option<Sample>, now: BootTime) {
        if let Some(proof) = self.seen.proof.as_mut().filter(|it| it.pod == order.pod && it.started == order.started) {
            proof.add(sample, now, self.seen.outside.api_up_since);
        }
    }
}

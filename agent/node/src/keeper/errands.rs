//! Slow work that the caller does for the keeper, and its outcomes. Those may come late, so each names its subject.

use std::time::Duration;

use kproxy_gate::{BootTime, PodId};

use super::Keeper;
use crate::{
    Entry, Errand, Kind, PullFailure, Room, Sample, ScrapeOrder,
    lull::Lull,
    observed::{Backoff, Pull, RoomCount},
    proof::Proof,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// kube-proxy takes about as long to its first sync as for this many readings, and one meanwhile would only slow it.
const START_IN_READINGS: u32 = 30;
const LATEST_FIRST_READING: Duration = Duration::from_secs(5);
/// A process that has not synced after this long is not about to.
const EAGER_FOR: Duration = Duration::from_secs(45);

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
            Errand::AwaitLull(order) => self.set_lull(&order, Lull::Awaited),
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

    /// The next reading, and when it is due. `last_took` is from the last that was answered, and shows how slow the node is.
    pub fn next_scrape(&self, last_took: Duration) -> Option<(ScrapeOrder, BootTime)> {
        let proof = self.seen.proof.as_ref()?;
        let waited = proof.unsynced_since().map(|since| self.seen.now().since(since));
        let interval = if let Some(waited) = waited.filter(|waited| *waited < EAGER_FOR) {
            (last_took * 5).max(waited / 5).clamp(Duration::from_millis(50), Duration::from_secs(2))
        } else if self.seen.in_trial() {
            Duration::from_secs(1)
        } else {
            Duration::from_secs(10)
        };
        let order = ScrapeOrder::of(&self.seen, &self.journal)?;
        let first = proof.started + (last_took * START_IN_READINGS).min(LATEST_FIRST_READING);
        Some((order, proof.read_at.map_or(first, |read| read + interval)))
    }

    pub fn scraped(&mut self, order: &ScrapeOrder, sample: Option<Sample>, now: BootTime) {
        let api_up_since = self.seen.outside.api_up_since;
        if let Some(proof) = self.proof_for(order) {
            proof.add(sample, now, api_up_since);
        }
    }

    /// The errand that should come before a restart, unless it has been started or is not needed.
    pub fn ask_for_lull(&mut self) -> Option<Errand> {
        let is_due = self.seen.lull() == Lull::Unasked && self.managed_target().is_ok();
        let order = ScrapeOrder::of(&self.seen, &self.journal).filter(|_| is_due)?;
        self.set_lull(&order, Lull::Awaited);
        Some(Errand::AwaitLull(order))
    }

    pub fn lulled(&mut self, order: &ScrapeOrder, now: BootTime) {
        self.set_lull(order, Lull::Came(now));
    }

    fn set_lull(&mut self, order: &ScrapeOrder, lull: Lull) {
        if let Some(proof) = self.proof_for(order) {
            proof.lull = lull;
        }
    }

    fn proof_for(&mut self, order: &ScrapeOrder) -> Option<&mut Proof> {
        self.seen.proof.as_mut().filter(|proof| proof.pod == order.pod && proof.started == order.started)
    }
}

//! The moment at which stopping kube-proxy costs least.
//!
//! It syncs at most once a second, and what waits for its next sync would have to wait for its successor's first. So a
//! kube-proxy that is busy is stopped just after a sync. That only saves time: nothing is ever refused for want of it.

use std::time::Duration;

use kproxy_gate::BootTime;
use serde_json::Value;

use crate::{Family, Health, Observed, ScrapeOrder, scrape};

/// Well within the time that a node has to use its turn.
const LONGEST_WAIT: Duration = Duration::from_millis(2500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(60);
/// Longer than any call to the API server, or the two could take turns at being out of date.
const LASTS: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lull {
    Unasked,
    Awaited,
    Came(BootTime),
}

impl Observed {
    /// A kube-proxy that does not work has nothing to finish.
    pub fn lull(&self) -> Lull {
        match self.proof.as_ref().filter(|_| self.health() == Health::Working).map(|proof| proof.lull) {
            Some(Lull::Came(at)) if self.now().since(at) > LASTS => Lull::Unasked,
            Some(lull) => lull,
            None => Lull::Came(self.now()),
        }
    }
}

/// Returns at once if kube-proxy is at rest, else when its next sync has ended.
pub async fn wait(order: &ScrapeOrder) {
    let next_sync = async {
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        scrape::sample(order).await.filter(|sample| sample.is_busy(now))?;
        let before = last_sync(order).await?;
        while last_sync(order).await? == before {
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        Some(())
    };
    let _ = tokio::time::timeout(LONGEST_WAIT, next_sync).await;
}

/// From the health port, which costs kube-proxy a tenth of what its metrics do. Before 1.33 it does not say.
async fn last_sync(order: &ScrapeOrder) -> Option<String> {
    let health: Value = serde_json::from_str(&scrape::get(order.health_address?, "/livez").await?).ok()?;
    let family = Family::or_ipv4(&order.families)[0];
    health["status"][family.label()]["lastUpdated"].as_str().map(Into::into)
}

//! Slow work, done off the owning task.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kproxy_gate::{BootTime, PodId};
use kproxy_node::{PullFailure, Room, Sample, ScrapeOrder};
use serde_json::Value;
use tokio::task::{AbortHandle, JoinSet};

use crate::{
    cluster::{Api, logins, room},
    host::{Host, Signs},
};

/// A registry then sees some twenty nodes a second begin to pull.
const SPREAD_PER_NODE: Duration = Duration::from_millis(50);
const WIDEST_SPREAD: Duration = Duration::from_secs(120);

pub enum Outcome {
    Pulled { image: String, secrets: Vec<String>, outcome: Result<(), PullFailure> },
    ProviderPulled { image: String, outcome: Result<(), PullFailure> },
    Counted(PodId, Result<Room, String>),
    Probed(Result<(), String>),
    Scraped { order: ScrapeOrder, sample: Option<Sample>, took: Duration },
    Lulled(ScrapeOrder),
    Looked { signs: Signs, began: BootTime },
}

pub struct Errands<H> {
    api: Api,
    node: String,
    host: Arc<H>,
    running: JoinSet<Outcome>,
    /// The last pull, with its image.
    pull: Option<(String, AbortHandle)>,
}

impl<H: Host> Errands<H> {
    pub fn new(api: Api, node: String, host: Arc<H>) -> Self {
        Self { api, node, host, running: JoinSet::new(), pull: None }
    }

    /// Cancel safe, and never ready while no errand runs.
    pub async fn next(&mut self) -> Outcome {
        loop {
            match self.running.join_next().await {
                Some(Ok(outcome)) => return outcome,
                Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Some(Err(_)) => {}
                None => std::future::pending().await,
            }
        }
    }

    /// Ends the pull before it. One that is not `urgent` first waits its share of the fleet's spread.
    pub fn pull(&mut self, image: String, secrets: Vec<String>, urgent: bool) {
        let is_retry = self.pull.take().is_some_and(|(last, pull)| {
            pull.abort();
            last == image
        });
        let (api, host, name) = (self.api.clone(), self.host.clone(), image.clone());
        let handle = self.running.spawn(async move {
            let outcome = pull(&api, &*host, &image, &secrets, !urgent && !is_retry).await;
            Outcome::Pulled { image, secrets, outcome }
        });
        self.pull = Some((name, handle));
    }

    pub fn pull_providers(&mut self, image: String, secrets: Vec<String>) {
        let (api, host) = (self.api.clone(), self.host.clone());
        self.running.spawn(async move {
            let outcome = pull(&api, &*host, &image, &secrets, false).await;
            Outcome::ProviderPulled { image, outcome }
        });
    }

    pub fn count_room(&mut self, pod: PodId, allocatable: Value, ours: Vec<Value>, new: Value) {
        let (api, node) = (self.api.clone(), self.node.clone());
        self.running.spawn(async move {
            let counted = room::count(&api, &node, &allocatable, &ours, &new).await;
            Outcome::Counted(pod, counted.map_err(|error| error.to_string()))
        });
    }

    /// Reads the Node, since `/version` answers even when etcd does not.
    pub fn probe(&mut self) {
        let (api, path) = (self.api.clone(), format!("/api/v1/nodes/{}", self.node));
        self.running.spawn(async move {
            Outcome::Probed(api.get::<serde::de::IgnoredAny>(&path).await.map(drop).map_err(|error| error.to_string()))
        });
    }

    pub fn scrape(&mut self, order: ScrapeOrder) {
        let host = self.host.clone();
        self.running.spawn(async move {
            let began = Instant::now();
            let sample = host.scrape(&order).await;
            Outcome::Scraped { order, sample, took: began.elapsed() }
        });
    }

    pub fn await_lull(&mut self, order: ScrapeOrder) {
        let host = self.host.clone();
        self.running.spawn(async move {
            host.lull(&order).await;
            Outcome::Lulled(order)
        });
    }

    pub fn look(&mut self, last: Signs) {
        let (host, began) = (self.host.clone(), BootTime::now());
        self.running.spawn(async move { Outcome::Looked { signs: host.signs(last).await, began } });
    }
}

async fn pull(api: &Api, host: &impl Host, image: &str, secrets: &[String], spread: bool) -> Result<(), PullFailure> {
    if host.has_image(image).await {
        return Ok(());
    }
    if spread {
        let list = api.get::<Value>("/api/v1/nodes?limit=1").await.unwrap_or_default();
        let others = list["metadata"]["remainingItemCount"].as_f64().unwrap_or_default();
        tokio::time::sleep(SPREAD_PER_NODE.mul_f64(others).min(WIDEST_SPREAD).mul_f64(fastrand::f64())).await;
    }
    let (mut logins, mut remarks) = (Vec::new(), String::new());
    for secret in secrets {
        match logins::read(api, secret, image).await {
            Ok(found) if found.is_empty() => {
                remarks += &format!("; pull secret {secret} has no login for that registry")
            }
            Ok(found) => logins.extend(found),
            Err(error) => remarks += &format!("; pull secret {secret}: {error}"),
        }
    }
    let mut outcome = host.pull(image, logins.first()).await;
    for login in logins.iter().skip(1) {
        if outcome.is_err() {
            outcome = host.pull(image, Some(login)).await;
        }
    }
    outcome.map_err(|failure| PullFailure { cause: failure.cause + &remarks, ..failure })
}

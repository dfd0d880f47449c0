//! The reconciler's slow work, done off the driver.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kproxy_fleet::history;
use kproxy_policy::Logins;
use kproxy_reconciler::{Event, FleetRecord, Probe, Pull, PullFailure, Task};
use kube::api::ListParams;
use tokio::task::{AbortHandle, JoinSet};

use crate::{
    capacity,
    cluster::{Api, call, logins, node, probe, replacements, slots, token},
    host::Host,
    settings::Settings,
};

/// A registry then sees some twenty nodes a second begin to pull.
const SPREAD_PER_NODE: Duration = Duration::from_millis(50);
const WIDEST_SPREAD: Duration = Duration::from_secs(120);

pub struct Tasks<H> {
    context: Arc<(Api, Settings, Arc<H>)>,
    running: JoinSet<Event>,
    /// The last pull of an image of ours.
    pull: Option<AbortHandle>,
}

impl<H: Host> Tasks<H> {
    pub fn new(api: Api, settings: Settings, host: Arc<H>) -> Self {
        Self { context: Arc::new((api, settings, host)), running: JoinSet::new(), pull: None }
    }

    /// Cancel safe, and never ready while no task runs.
    pub async fn next(&mut self) -> Event {
        loop {
            match self.running.join_next().await {
                Some(Ok(event)) => return event,
                Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Some(Err(_)) => {}
                None => std::future::pending().await,
            }
        }
    }

    pub fn start(&mut self, task: Task) {
        let (is_our_pull, context) =
            (matches!(&task, Task::Pull { pull, .. } if !pull.for_release), self.context.clone());
        let handle = self.running.spawn(async move { run(task, &context.0, &context.1, &*context.2).await });
        if is_our_pull {
            self.pull.replace(handle).inspect(|earlier| earlier.abort());
        }
    }
}

async fn run(task: Task, api: &Api, settings: &Settings, host: &impl Host) -> Event {
    let text = |error: anyhow::Error| error.to_string();
    match task {
        Task::Pull { pull: wanted, spread } => {
            let outcome = match pull(api, host, &wanted, spread).await {
                Ok(()) => Ok(host.access_to(&wanted).await),
                Err(failure) => Err(failure),
            };
            Event::Pulled(wanted, outcome)
        }
        Task::Count { pod, allocatable, ours, new } => {
            let capacity = host.load().await.map(|load| capacity::count(load, &allocatable, &ours, &new));
            Event::Counted(pod, capacity.map_err(|error| error.to_string()))
        }
        Task::ProbeService => Event::ServiceProbed(host.connects(settings.service).await),
        Task::EditNode(edit) => {
            let outcome = node::edit(api, &settings.node, &edit).await;
            Event::NodeEdited(edit, outcome.map_err(text))
        }
        Task::Probe(token) => {
            let (api, service) = tokio::join!(probe::api(api, &settings.node, token), host.connects(settings.service));
            Event::Probed(Probe { api, service })
        }
        Task::ReadFleet => {
            let read = tokio::try_join!(kproxy_fleet::halts(api.client()), history::completed(api.client()));
            Event::FleetRead(read.map(|(halts, ran_well)| FleetRecord { halts, ran_well }).map_err(|it| it.to_string()))
        }
        Task::Scrape(process) => Event::Scraped(process.clone(), host.scrape(&process).await),
        Task::AwaitSync(process) => {
            host.next_sync(&process).await;
            Event::Synced(process)
        }
        Task::Scan(last) => Event::Scanned(host.scan(last).await),
        Task::FindReplacements { known } => {
            Event::ReplacementsFound(replacements::find(api, known).await.map_err(text))
        }
        Task::SetSlotImages(images) => {
            Event::SlotImagesSet(images.clone(), slots::set_images(api, &images).await.map_err(text))
        }
        Task::RequestToken { node_uid } => {
            Event::TokenIssued(token::request(api, settings, node_uid).await.map_err(text))
        }
    }
}

async fn pull(
    api: &Api,
    host: &impl Host,
    Pull { image, secrets, .. }: &Pull,
    spread: bool,
) -> Result<(), PullFailure> {
    if host.has_image(image).await {
        return Ok(());
    }
    if spread {
        let list = call(kube::Api::<Node>::all(api.client()).list_metadata(&ListParams::default().limit(1))).await;
        let others = list.ok().and_then(|list| list.metadata.remaining_item_count).unwrap_or_default().max(0) as f64;
        tokio::time::sleep(SPREAD_PER_NODE.mul_f64(others).min(WIDEST_SPREAD).mul_f64(fastrand::f64())).await;
    }
    pull_with(api, host, image, secrets).await
}

/// Asks the registry, even for an image that the node has.
pub async fn pull_with(api: &Api, host: &impl Host, image: &str, secrets: &[String]) -> Result<(), PullFailure> {
    let mut logins = Logins::default();
    for secret in secrets {
        logins.add(secret, logins::read(api, secret, image).await);
    }
    let mut outcome = host.pull(image, logins.found.first()).await;
    for login in logins.found.iter().skip(1) {
        if outcome.is_err() {
            outcome = host.pull(image, Some(login)).await;
        }
    }
    outcome.map_err(|failure| PullFailure { cause: failure.cause + &logins.remarks, ..failure })
}

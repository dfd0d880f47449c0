//! Shows Prometheus one kube-proxy pod on each node.
//!
//! A parked pod has the labels, annotations and address of the one that serves, so each would be a target. A static
//! pod's labels cannot change, but its mirror's can: while it is the second on its node, their values end in `.twin`.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kproxy_policy::names::{KUBE_SYSTEM, PART_OF_LABEL, REVISION_LABEL};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::watcher::{self, Event, watcher},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::call;

const SUFFIX: &str = ".twin";
const LONGEST_LABEL: usize = 63;
const PAGE: u32 = 200;
const PATCHES_AT_ONCE: usize = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A kube-proxy pod that Prometheus would find.
struct Proxy {
    is_ours: bool,
    created: Option<jiff::Timestamp>,
    /// Those that a scrape can select it by.
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Proxy {
    fn of(pod: &DynamicObject) -> Option<Self> {
        let (is_ours, phase) = (pod.labels().contains_key(REVISION_LABEL), pod.data["status"]["phase"].as_str());
        let is_found = match is_ours {
            true => !matches!(phase, Some("Succeeded" | "Failed")),
            false => phase == Some("Running") && kproxy_policy::runs_kube_proxy(&pod.data["spec"]),
        };
        let (mut labels, mut annotations) = (pod.labels().clone(), pod.annotations().clone());
        labels.retain(|key, value| {
            let has_room = (1..=LONGEST_LABEL - SUFFIX.len()).contains(&unmarked(value).len());
            has_room && ![REVISION_LABEL, PART_OF_LABEL].contains(&key.as_str())
        });
        annotations.retain(|key, _| key.starts_with("prometheus.io/scrape"));
        let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
        (is_found && pod.metadata.deletion_timestamp.is_none()).then_some(Self {
            is_ours,
            created,
            labels,
            annotations,
        })
    }

    /// `None` if it is as it should be.
    fn patch(&self, is_twin: bool) -> Option<Value> {
        let suffix = if is_twin { SUFFIX } else { "" };
        let marked = |values: &BTreeMap<String, String>| -> BTreeMap<_, _> {
            values.iter().map(|(key, value)| (key.clone(), format!("{}{suffix}", unmarked(value)))).collect()
        };
        let (labels, annotations) = (marked(&self.labels), marked(&self.annotations));
        (labels != self.labels || annotations != self.annotations)
            .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
    }
}

fn unmarked(value: &str) -> &str {
    value.strip_suffix(SUFFIX).unwrap_or(value)
}

/// The provider's pod is shown while there is one, else our oldest. Whichever serves, it answers at that address.
fn patches(pods: &BTreeMap<String, Proxy>) -> impl Iterator<Item = (String, Value)> {
    let shown = pods.iter().min_by_key(|(_, pod)| (pod.is_ours, pod.created)).map(|(name, _)| name);
    let ours = pods.iter().filter(|(_, pod)| pod.is_ours);
    ours.filter_map(move |(name, pod)| Some((name.clone(), pod.patch(Some(name) != shown)?)))
}

pub async fn keep_hidden(client: Client) {
    let pods = Api::namespaced_with(client, KUBE_SYSTEM, &ApiResource::erase::<Pod>(&()));
    let mut wait = kproxy_fleet::backoff(LONGEST_WAIT);
    loop {
        let began = Instant::now();
        let Err(error) = follow(&pods).await;
        tracing::warn!("cannot hide parked pods from Prometheus; trying again: {error:#}");
        if began.elapsed() > LONGEST_WAIT {
            wait = kproxy_fleet::backoff(LONGEST_WAIT);
        }
        sleep(wait()).await;
    }
}

async fn follow(api: &Api<DynamicObject>) -> Result<Infallible> {
    let config = watcher::Config::default().page_size(PAGE);
    let mut batches = pin!(watcher(api.clone(), config).ready_chunks(PAGE as usize));
    let mut nodes = BTreeMap::<String, BTreeMap<String, Proxy>>::new();
    let (mut changed, mut is_listed) = (BTreeSet::new(), false);
    loop {
        for event in batches.next().await.context("the watch has ended")? {
            let (proxy, pod) = match event? {
                Event::Apply(pod) | Event::InitApply(pod) => (Proxy::of(&pod), pod),
                Event::Delete(pod) => (None, pod),
                Event::InitDone => {
                    is_listed = true;
                    continue;
                }
                Event::Init => continue,
            };
            let Some(node) = pod.data["spec"]["nodeName"].as_str() else { continue };
            let pods = nodes.entry(node.into()).or_default();
            pods.remove(&pod.name_any());
            pods.extend(proxy.map(|proxy| (pod.name_any(), proxy)));
            if pods.is_empty() {
                nodes.remove(node);
            }
            changed.insert(node.to_owned());
        }
        if is_listed {
            let mut due = Vec::new();
            for node in std::mem::take(&mut changed) {
                due.extend(
                    nodes.get(&node).into_iter().flat_map(patches).map(|(name, it)| patch(api.clone(), name, it)),
                );
            }
            let outcomes: Vec<_> = stream::iter(due).buffer_unordered(PATCHES_AT_ONCE).collect().await;
            outcomes.into_iter().collect::<Result<()>>()?;
        }
    }
}

async fn patch(api: Api<DynamicObject>, name: String, patch: Value) -> Result<()> {
    let write = async {
        match api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            written => written.map(drop),
        }
    };
    call(write).await.with_context(|| format!("pod {name}"))
}
